apiVersion: v1
kind: Service
metadata:
  name: reconciler-metrics
spec:
  # A replica that is not ready is the one whose metrics say why.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: reconciler
  ports:
    - name: http
      port: 8080
      targetPort: http
