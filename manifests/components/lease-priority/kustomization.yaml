# For every installation on Kubernetes 1.29 or later.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - flow-schema.yaml
configurations:
  - references.yaml
