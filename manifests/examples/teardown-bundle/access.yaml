apiVersion: v1
kind: ServiceAccount
metadata:
  name: hive-controllers
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hive-controllers
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hive-controllers
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hive-controllers
subjects:
  # It names one of the bundle's ServiceAccounts, so it follows the target.
  - kind: ServiceAccount
    name: hive-controllers
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hive-controllers
spec:
  podSelector:
    matchLabels:
      app: hive-controllers
  policyTypes: [Ingress, Egress]
  ingress:
    - {}
  egress:
    - {}
