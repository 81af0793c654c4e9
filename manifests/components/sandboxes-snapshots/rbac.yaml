apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler-sandboxes-snapshots
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: reconciler-sandboxes-snapshots
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: reconciler-sandboxes-snapshots
subjects:
  - kind: ServiceAccount
    name: reconciler
    namespace: reconciler-system
