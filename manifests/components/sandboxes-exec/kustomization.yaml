# Beside `sandboxes`, for the recycle strategy Restart. It allows exec into any pod.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
