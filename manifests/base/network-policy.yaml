apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: reconciler
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: reconciler
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: http
  # Open, also under a default-deny policy: where the API server, DNS and the collector are, and on
  # which ports, differs by cluster. Narrow it in an overlay.
  egress:
    - {}
