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
          description: Keeps pods started, so that a BatchSandbox gets one at once.
          type: object
          properties:
            spec:
              description: What the pods look like, and how many there are.
              type: object
              required: [capacitySpec]
              properties:
                template:
                  description: A pod template. An edit replaces idle pods only.
                  x-kubernetes-preserve-unknown-fields: true
                capacitySpec:
                  description: The Pool's size.
                  type: object
                  required: [bufferMin, bufferMax, poolMin, poolMax]
                  properties:
                    bufferMin:
                      description: The fewest idle pods.
                      type: integer
                      format: int32
                      minimum: 0
                    bufferMax:
                      description: The most idle pods.
                      type: integer
                      format: int32
                      minimum: 0
                    poolMin:
                      description: The fewest pods in all.
                      type: integer
                      format: int32
                      minimum: 0
                    poolMax:
                      description: The most pods in all, terminating ones included.
                      type: integer
                      format: int32
                      minimum: 0
                scaleStrategy:
                  description: How fast the Pool grows and shrinks.
                  type: object
                  properties:
                    maxUnavailable:
                      description: >-
                        How many pods may be unready, or be deleted at once. A count or a percentage, by
                        default 25%.
                      x-kubernetes-int-or-string: true
                updateStrategy:
                  description: How fast idle pods follow a new template.
                  type: object
                  properties:
                    maxUnavailable:
                      description: >-
                        How many may be unavailable meanwhile. A count or a percentage, by default 25%.
                      x-kubernetes-int-or-string: true
                recycleStrategy:
                  description: What becomes of a pod that a sandbox gives back.
                  type: object
                  properties:
                    type:
                      description: >-
                        Delete deletes it. Restart hands it on with new containers but the same volumes. Noop
                        hands it on as it is.
                      type: string
                      enum: [Delete, Restart, Noop]
                      default: Delete
            status:
              description: What the controller last saw.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [total, allocated, available, revision]
              properties:
                total:
                  description: All of the Pool's pods.
                  type: integer
                allocated:
                  description: Those that sandboxes hold.
                  type: integer
                available:
                  description: Those that are idle and ready.
                  type: integer
                updated:
                  description: Those of the present template.
                  type: integer
                revision:
                  description: A digest of the present template.
                  type: string
                observedGeneration:
                  description: The generation of the spec that this status describes.
                  type: integer
