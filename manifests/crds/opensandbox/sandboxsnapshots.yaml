# For clusters without OpenSandbox's own definition. Applied over that one, this would weaken it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxsnapshots.sandbox.opensandbox.io
  # Deleting a CRD deletes all of its objects, so no tool may prune it.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: sandbox.opensandbox.io
  scope: Namespaced
  names: {kind: SandboxSnapshot, plural: sandboxsnapshots, singular: sandboxsnapshot, shortNames: [sbxsnap]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Sandbox, type: string, jsonPath: .spec.sandboxName}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            The root filesystems of a sandbox's pod, saved as images. To delete it leaves the images in the
            registry.
          type: object
          properties:
            spec:
              description: What to save.
              type: object
              required: [sandboxName]
              properties:
                sandboxName:
                  description: A BatchSandbox in this namespace. Its first running pod is saved.
                  type: string
            status:
              description: What the controller last saw.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                phase:
                  description: Pending, Committing, Succeed or Failed.
                  type: string
                observedGeneration:
                  description: The generation of the spec that this status describes.
                  type: integer
                sourcePodName:
                  description: The pod that is saved.
                  type: string
                sourceNodeName:
                  description: That pod's node, where the Job runs.
                  type: string
                containers:
                  description: An image for each container.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [containerName, imageUri]
                    properties:
                      containerName:
                        description: The container's name in the pod.
                        type: string
                      imageUri:
                        description: Where its image is pushed.
                        type: string
                      imageDigest:
                        description: The image's digest, once it is pushed.
                        type: string
                conditions:
                  description: Whether the images are ready, or why they are not.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [type, status]
                    properties:
                      type:
                        description: What the condition is about.
                        type: string
                      status:
                        description: True, False or Unknown.
                        type: string
                      reason:
                        description: The cause as one word, for programs.
                        type: string
                      message:
                        description: The cause, for people.
                        type: string
                      lastTransitionTime:
                        description: When the status last changed.
                        type: string
                        format: date-time
