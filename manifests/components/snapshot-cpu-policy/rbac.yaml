# The policy's parameter. No pod runs as it, and it has no rights. It is not a ConfigMap because
# kube-apiserver stops following those once no policy takes one, as between two installs.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: reconciler-snapshot-cpu-params
  namespace: reconciler-system
  labels:
    reconciler.internal/gate: snapshot-cpu
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: reconciler-snapshot-cpu-params
  namespace: reconciler-system
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [reconciler-snapshot-cpu-params]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: reconciler-snapshot-cpu-params
  namespace: reconciler-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: reconciler-snapshot-cpu-params
subjects:
  - kind: ServiceAccount
    name: reconciler
    namespace: reconciler-system
