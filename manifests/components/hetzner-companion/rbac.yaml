apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler-hetzner-companion
rules:
  - apiGroups: [karpenter.hetzner.cloud]
    resources: [hcloudnodeclasses]
    verbs: [get, list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodepools, nodeclaims]
    verbs: [get, list, watch, patch]
  # To see what is on a node, that its pods have somewhere to go, and that they come back.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: reconciler-hetzner-companion
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: reconciler-hetzner-companion
subjects:
  - kind: ServiceAccount
    name: reconciler
    namespace: reconciler-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: reconciler-hetzner-companion
  namespace: reconciler-system
rules:
  # A create cannot be limited by name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [reconciler-hetzner]
    verbs: [get, list, watch, patch]
  # For a class with roll-on-user-data. A Secret in another namespace needs such a Role there.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: reconciler-hetzner-companion
  namespace: reconciler-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: reconciler-hetzner-companion
subjects:
  - kind: ServiceAccount
    name: reconciler
    namespace: reconciler-system
