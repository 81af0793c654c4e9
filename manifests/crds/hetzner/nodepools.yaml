# For clusters without Karpenter's own definition. Applied over that one, this would weaken it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodepools.karpenter.sh}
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
              x-kubernetes-preserve-unknown-fields: true
              required: [template]
              properties:
                replicas: {type: integer, format: int64, minimum: 0}
                limits:
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                template:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  required: [spec]
                  properties:
                    metadata:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        labels:
                          type: object
                          additionalProperties: {type: string}
                        annotations:
                          type: object
                          additionalProperties: {type: string}
                    spec:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      required: [nodeClassRef, requirements]
                      properties:
                        nodeClassRef:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          required: [group, kind, name]
                          properties:
                            group: {type: string}
                            kind: {type: string}
                            name: {type: string}
                        requirements:
                          type: array
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            required: [key, operator]
                            properties:
                              key: {type: string}
                              operator: {type: string}
                              values:
                                type: array
                                items: {type: string}
                        taints:
                          type: array
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            required: [key, effect]
                            properties:
                              key: {type: string}
                              value: {type: string}
                              effect: {type: string}
                        startupTaints:
                          type: array
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            required: [key, effect]
                            properties:
                              key: {type: string}
                              value: {type: string}
                              effect: {type: string}
                        expireAfter: {type: string, default: 720h}
                        terminationGracePeriod: {type: string}
                disruption:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  default: {consolidateAfter: 0s}
                  properties:
                    consolidateAfter: {type: string}
                    budgets:
                      type: array
                      default:
                        - {nodes: 10%}
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        required: [nodes]
                        properties:
                          nodes: {type: string, default: 10%}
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
