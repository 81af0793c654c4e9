# For clusters without OpenSandbox's own definition. Applied over that one, this would weaken it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: batchsandboxes.sandbox.opensandbox.io
  # Deleting a CRD deletes all of its objects, so no tool may prune it.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: sandbox.opensandbox.io
  scope: Namespaced
  names: {kind: BatchSandbox, plural: batchsandboxes, singular: batchsandbox, shortNames: [bsbx]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Pool, type: string, jsonPath: .spec.poolRef}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Desired, type: integer, jsonPath: .spec.replicas}
        - {name: Ready, type: integer, jsonPath: .status.ready}
        - {name: Expires, type: string, jsonPath: .spec.expireTime}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                replicas: {type: integer, format: int32, minimum: 0, default: 1}
                poolRef: {type: string}
                template: {x-kubernetes-preserve-unknown-fields: true}
                shardPatches: {x-kubernetes-preserve-unknown-fields: true}
                taskTemplate: {x-kubernetes-preserve-unknown-fields: true}
                shardTaskPatches: {x-kubernetes-preserve-unknown-fields: true}
                taskResourcePolicyWhenCompleted: {type: string, default: Retain}
                expireTime: {type: string, format: date-time}
                pause: {type: boolean}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required:
                - replicas
                - allocated
                - ready
                - taskPending
                - taskRunning
                - taskSucceed
                - taskFailed
                - taskUnknown
              properties:
                replicas: {type: integer}
                allocated: {type: integer}
                ready: {type: integer}
                taskPending: {type: integer}
                taskRunning: {type: integer}
                taskSucceed: {type: integer}
                taskFailed: {type: integer}
                taskUnknown: {type: integer}
                taskLastErrorMessage: {type: string}
                phase: {type: string}
                observedGeneration: {type: integer}
                pauseObservedGeneration: {type: integer}
                conditions:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
