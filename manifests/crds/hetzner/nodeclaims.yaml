# For clusters without Karpenter's own definition. Applied over that one, this would weaken it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeclaims.karpenter.sh
  # Deleting a CRD deletes all of its objects, so no tool may prune it.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodeClaim, plural: nodeclaims, singular: nodeclaim}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Type, type: string, jsonPath: .metadata.labels.node\.kubernetes\.io/instance-type}
        - {name: Zone, type: string, jsonPath: .metadata.labels.topology\.kubernetes\.io/zone}
        - {name: Node, type: string, jsonPath: .status.nodeName}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Drifted, type: string, jsonPath: '.status.conditions[?(@.type=="Drifted")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [nodeClassRef, requirements]
              properties:
                nodeClassRef:
                  type: object
                  required: [group, kind, name]
                  properties:
                    group: {type: string}
                    kind: {type: string}
                    name: {type: string}
                requirements:
                  type: array
                  items:
                    type: object
                    required: [key, operator]
                    properties:
                      key: {type: string}
                      operator: {type: string}
                      minValues: {type: integer}
                      values:
                        type: array
                        items: {type: string}
                taints:
                  type: array
                  items:
                    type: object
                    required: [key, effect]
                    properties:
                      key: {type: string}
                      value: {type: string}
                      effect: {type: string}
                      timeAdded: {type: string, format: date-time}
                startupTaints:
                  type: array
                  items:
                    type: object
                    required: [key, effect]
                    properties:
                      key: {type: string}
                      value: {type: string}
                      effect: {type: string}
                      timeAdded: {type: string, format: date-time}
                expireAfter: {type: string, default: 720h}
                terminationGracePeriod: {type: string}
                resources:
                  type: object
                  properties:
                    requests:
                      type: object
                      additionalProperties: {x-kubernetes-int-or-string: true}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                conditions:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status:
                        type: string
                        enum: ['True', 'False', Unknown]
                providerID: {type: string}
                imageID: {type: string}
                nodeName: {type: string}
                capacity:
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                allocatable:
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
