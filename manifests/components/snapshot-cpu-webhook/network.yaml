apiVersion: v1
kind: Service
metadata:
  name: reconciler-webhook
  namespace: reconciler-system
spec:
  selector:
    app.kubernetes.io/name: reconciler
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: reconciler-webhook
  namespace: reconciler-system
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: reconciler
  policyTypes: [Ingress]
  # From anywhere: no selector can name the API server.
  ingress:
    - ports:
        - port: webhook
