# Beside the snapshot-cpu component, on Kubernetes 1.30 or later.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
configurations:
  - references.yaml
patches:
  # By label, so that the exclusion follows an overlay that moves our namespace.
  - patch: |-
      apiVersion: v1
      kind: Namespace
      metadata:
        name: reconciler-system
        labels:
          reconciler.internal/snapshot-cpu-exempt: "true"
