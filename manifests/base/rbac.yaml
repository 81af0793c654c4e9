apiVersion: v1
kind: ServiceAccount
metadata:
  name: reconciler
  # Spelled out, so that an overlay's `namespace` also reaches the subjects of every binding.
  namespace: reconciler-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: reconciler-leader-election
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: reconciler-leader-election
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: reconciler-leader-election
subjects:
  - kind: ServiceAccount
    name: reconciler
    namespace: reconciler-system
---
# Cluster-wide, because an Event lives in the namespace of the object it is about.
# `list` is for `reconciler status`, when it is run in the pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler-events
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: reconciler-events
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: reconciler-events
subjects:
  - kind: ServiceAccount
    name: reconciler
    namespace: reconciler-system
