# In place of snapshot-cpu-webhook before Kubernetes 1.28. Those servers drop matchConditions
# without a word, and failing closed would then block every pod while the service is down.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - ../snapshot-cpu-webhook
patches:
  - target:
      kind: ValidatingWebhookConfiguration
      name: reconciler-snapshot-cpu
    patch: |-
      - {op: replace, path: /webhooks/0/failurePolicy, value: Ignore}
      - {op: remove, path: /webhooks/0/matchConditions}
