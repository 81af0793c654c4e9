apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: reconciler
spec:
  # Not minAvailable, which would block every drain once the Deployment is scaled to one.
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: reconciler
