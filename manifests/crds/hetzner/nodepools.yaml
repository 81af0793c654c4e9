# For clusters without Karpenter's own definition. Applied over that one, this would weaken it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.karpenter.sh
  # Deleting a CRD deletes all of its objects, so no tool may prune it.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodePool, plural: nodepools, singular: nodepool}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.nodes}
      additionalPrinterColumns:
        - {name: NodeClass, type: string, jsonPath: .spec.template.spec.nodeClassRef.name}
        - {name: Replicas, type: integer, jsonPath: .spec.replicas}
        - {name: Nodes, type: integer, jsonPath: .status.nodes}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Roll, type: string, jsonPath: '.status.conditions[?(@.type=="RolledOut")].reason'}
        - name: Progress
          type: string
          jsonPath: '.status.conditions[?(@.type=="RolledOut")].message'
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [template]
              properties:
                replicas: {type: integer, format: int64, minimum: 0}
                weight: {type: integer, format: int32}
                limits:
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                template:
                  type: object
                  required: [spec]
                  properties:
                    metadata:
                      type: object
                      properties:
                        labels:
                          type: object
                          additionalProperties: {type: string}
                        annotations:
                          type: object
                          additionalProperties: {type: string}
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
                disruption:
                  type: object
                  default: {consolidateAfter: 0s}
                  properties:
                    consolidateAfter: {type: string}
                    consolidationPolicy: {type: string}
                    budgets:
                      type: array
                      default:
                        - {nodes: 10%}
                      items:
                        type: object
                        required: [nodes]
                        properties:
                          nodes: {type: string, default: 10%, pattern: '^([0-9]+|[0-9]{1,2}%|100%)$'}
                          schedule: {type: string}
                          duration: {type: string}
                          reasons:
                            type: array
                            items: {type: string}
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
                nodes: {type: integer, format: int64, default: 0}
                resources:
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
