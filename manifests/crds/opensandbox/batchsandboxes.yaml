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
          description: A sandbox, which takes pods from a Pool or makes its own from a template.
          type: object
          properties:
            spec:
              description: Which pods the sandbox gets, and what runs in them.
              type: object
              properties:
                replicas:
                  description: How many pods it gets, at most 5,000. Lowering it takes no pool pod away.
                  type: integer
                  format: int32
                  minimum: 0
                  default: 1
                poolRef:
                  description: >-
                    The Pool to take pods from, or * for the best match. A change to another Pool is rejected
                    once the sandbox has pods.
                  type: string
                template:
                  description: A pod template, used when poolRef is empty.
                  x-kubernetes-preserve-unknown-fields: true
                shardPatches:
                  description: A strategic merge patch of the template for each replica, in order.
                  x-kubernetes-preserve-unknown-fields: true
                taskTemplate:
                  description: A command that the task executor in each pod runs.
                  x-kubernetes-preserve-unknown-fields: true
                shardTaskPatches:
                  description: A patch of the taskTemplate for each replica, in order.
                  x-kubernetes-preserve-unknown-fields: true
                taskResourcePolicyWhenCompleted:
                  description: Retain keeps a pool pod when its task ends, and Release gives it back.
                  type: string
                  default: Retain
                expireTime:
                  description: When the sandbox is deleted. If unset, it stays, and so do its pods' nodes.
                  type: string
                  format: date-time
                pause:
                  description: >-
                    True saves the root filesystems as images and gives up the pod. False resumes from them.
                    Memory and emptyDir volumes are lost.
                  type: boolean
            status:
              description: What the controller last saw.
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
                replicas:
                  description: How many pods the sandbox has.
                  type: integer
                allocated:
                  description: How many of them have a node.
                  type: integer
                ready:
                  description: How many of them are ready.
                  type: integer
                taskPending:
                  description: Tasks that have not started.
                  type: integer
                taskRunning:
                  description: Tasks that are running.
                  type: integer
                taskSucceed:
                  description: Tasks that have succeeded.
                  type: integer
                taskFailed:
                  description: Tasks that have failed.
                  type: integer
                taskUnknown:
                  description: Tasks whose state is not known.
                  type: integer
                taskLastErrorMessage:
                  description: Why a task last failed.
                  type: string
                phase:
                  description: Pending, Succeed (it is running), Pausing, Paused, Resuming or Failed.
                  type: string
                observedGeneration:
                  description: The generation of the spec that this status describes.
                  type: integer
                pauseObservedGeneration:
                  description: The generation whose pause or resume was last taken up.
                  type: integer
                conditions:
                  description: Whether it is ready, and what was refused or has failed.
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
