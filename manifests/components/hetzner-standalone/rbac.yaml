apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler-hetzner-standalone
rules:
  - apiGroups: [karpenter.hetzner.cloud]
    resources: [hcloudnodeclasses]
    verbs: [get, list, watch]
  - apiGroups: [karpenter.hetzner.cloud]
    resources: [hcloudnodeclasses/status]
    verbs: [patch]
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [karpenter.sh]
    resources: [nodepools/status, nodeclaims/status]
    verbs: [patch]
  # For blockOwnerDeletion, where the OwnerReferencesPermissionEnforcement plugin is on.
  - apiGroups: [karpenter.sh]
    resources: [nodepools/finalizers, nodeclaims/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  # Pods are deleted only once a claim's terminationGracePeriod runs out, or if they are broken
  # on a node that a revert takes away.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  # To see that a node's pods have somewhere to go, and that they come back.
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
  # To wait for volumes to detach before a server is deleted.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
  # Karpenter's Lease, whose name and namespace differ by installation.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: reconciler-hetzner-standalone
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: reconciler-hetzner-standalone
subjects:
  - kind: ServiceAccount
    name: reconciler
    namespace: reconciler-system
---
# For userDataSecretRef. A Secret in another namespace needs a Role like this one there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: reconciler-hetzner-standalone
  namespace: reconciler-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: reconciler-hetzner-standalone
  namespace: reconciler-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: reconciler-hetzner-standalone
subjects:
  - kind: ServiceAccount
    name: reconciler
    namespace: reconciler-system
