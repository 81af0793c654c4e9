# Gives the leader's renewals seats of their own, so that slow requests cannot cost it the Lease.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: reconciler-lease
spec:
  priorityLevelConfiguration:
    name: leader-election
  # After the control plane's own elections, and before all other ServiceAccounts.
  matchingPrecedence: 300
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: reconciler
            namespace: reconciler-system
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: ["*"]
          verbs: [get, create, update]
