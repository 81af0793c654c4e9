apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler-hetzner-companion
rules:
  - apiGroups: [karpenter.hetzner.cloud]
    resources: [hcloudnodeclasses]
    verbs: [get, list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [get, list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list, watch, patch]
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
