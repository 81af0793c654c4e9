# For clusters without OpenSandbox's own definition. Applied over that one, this would weaken it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pools.sandbox.opensandbox.io
  # Deleting a CRD deletes all of its objects, so no tool may prune it.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: sandbox.opensandbox.io
  scope: Namespaced
  names: {kind: Pool, plural: pools, singular: pool}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Total, type: integer, jsonPath: .status.total}
        - {name: Allocated, type: integer, jsonPath: .status.allocated}
        - {name: Available, type: integer, jsonPath: .status.available}
        - {name: Updated, type: integer, jsonPath: .status.updated}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [capacitySpec]
              properties:
                template: {x-kubernetes-preserve-unknown-fields: true}
                capacitySpec:
                  type: object
                  required: [bufferMin, bufferMax, poolMin, poolMax]
                  properties:
                    bufferMin: {type: integer, format: int32, minimum: 0}
                    bufferMax: {type: integer, format: int32, minimum: 0}
                    poolMin: {type: integer, format: int32, minimum: 0}
                    poolMax: {type: integer, format: int32, minimum: 0}
                scaleStrategy:
                  type: object
                  properties:
                    maxUnavailable: {x-kubernetes-int-or-string: true}
                updateStrategy:
                  type: object
                  properties:
                    maxUnavailable: {x-kubernetes-int-or-string: true}
                recycleStrategy:
                  type: object
                  properties:
                    type: {type: string, enum: [Delete, Restart, Noop], default: Delete}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [total, allocated, available, revision]
              properties:
                total: {type: integer}
                allocated: {type: integer}
                available: {type: integer}
                updated: {type: integer}
                revision: {type: string}
                observedGeneration: {type: integer}
