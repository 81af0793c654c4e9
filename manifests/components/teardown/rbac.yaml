apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler-teardown
rules:
  # To label them. It comes first, so that an overlay can add resourceNames at /rules/0.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [patch]
  - apiGroups: [hive.openshift.io]
    resources: [hiveconfigs]
    verbs: [get, list, watch]
  - apiGroups: [hive.openshift.io]
    resources: [hiveconfigs/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets]
    verbs: [list, watch]
  # The inventory of a former namespace, by name.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [hive-controllers, hiveadmission]
    verbs: [get, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    resourceNames: [hive-clustersync, hive-machinepool]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [hive-controllers, hiveadmission, hive-clustersync, hive-machinepool]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - hive-managed-domains
      - aws-private-link
      - private-link
      - hive-failed-provision-config
      - hive-metrics-config
      - hive-supported-contracts
      - hive-controllers-config
      - hive-feature-gates
      - install-log-regexes
      - hive-controllers-leader
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [hive-additional-ca, hiveadmission-sa-token]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [hive-controllers, hiveadmission, hive-frontend]
    verbs: [get, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [hive-controllers-leader]
    verbs: [get, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    resourceNames: [hive-controllers, hiveadmission]
    verbs: [get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: reconciler-teardown
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: reconciler-teardown
subjects:
  - kind: ServiceAccount
    name: reconciler
    namespace: reconciler-system
