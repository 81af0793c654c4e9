# Every NetworkPolicy in this namespace outlasts the pods that it selects.
apiVersion: v1
kind: Namespace
metadata:
  name: payments
  labels:
    reconciler.internal/hold-until-drained: "true"
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: api-egress
  namespace: payments
spec:
  podSelector:
    matchLabels:
      app: api
  policyTypes: [Egress]
  egress:
    - {}
