apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler-hypervisors
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [kvm.cloud.sap]
    resources: [hypervisors]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [kvm.cloud.sap]
    resources: [hypervisors/status]
    verbs: [patch]
  # For the agent pods of a node that is being offboarded.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: reconciler-hypervisors
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: reconciler-hypervisors
subjects:
  - kind: ServiceAccount
    name: reconciler
    namespace: reconciler-system
