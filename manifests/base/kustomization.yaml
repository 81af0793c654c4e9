# The service with no feature switched on. Add at least one of ../components in an overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: reconciler-system
resources:
  - namespace.yaml
  - rbac.yaml
  - viewer.yaml
  - deployment.yaml
  - disruption-budget.yaml
  - service.yaml
  - network-policy.yaml
labels:
  - pairs:
      app.kubernetes.io/name: reconciler
