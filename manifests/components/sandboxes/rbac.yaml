apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler-sandboxes
rules:
  - apiGroups: [sandbox.opensandbox.io]
    resources: [pools]
    verbs: [get, list, watch]
  - apiGroups: [sandbox.opensandbox.io]
    resources: [batchsandboxes]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [sandbox.opensandbox.io]
    resources: [sandboxsnapshots]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [sandbox.opensandbox.io]
    resources: [pools/status, batchsandboxes/status, sandboxsnapshots/status]
    verbs: [patch]
  # For `blockOwnerDeletion`, where OwnerReferencesPermissionEnforcement is on.
  - apiGroups: [sandbox.opensandbox.io]
    resources: [pools/finalizers, batchsandboxes/finalizers, sandboxsnapshots/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: reconciler-sandboxes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: reconciler-sandboxes
subjects:
  - kind: ServiceAccount
    name: reconciler
    namespace: reconciler-system
---
# What it reads cluster-wide, even if the role above is bound only in the sandboxes' namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconciler-sandboxes-cluster
rules:
  # The Lease of OpenSandbox's own controller, in whichever namespace it runs.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [2fa1c467.opensandbox.io]
    verbs: [list]
  # To hand out pods on cordoned nodes last.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: reconciler-sandboxes-cluster
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: reconciler-sandboxes-cluster
subjects:
  - kind: ServiceAccount
    name: reconciler
    namespace: reconciler-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: reconciler-sandboxes
  namespace: reconciler-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [pool-assign-profiles]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: reconciler-sandboxes
  namespace: reconciler-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: reconciler-sandboxes
subjects:
  - kind: ServiceAccount
    name: reconciler
    namespace: reconciler-system
