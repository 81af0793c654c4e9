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
          description: >-
            A group of like nodes at Hetzner Cloud. To delete it removes them, once their pods have another
            place.
          type: object
          required: [spec]
          properties:
            spec:
              description: How many nodes there are, what they look like, and how fast they are replaced.
              type: object
              required: [template]
              properties:
                replicas:
                  description: The number of nodes. If unset, nodes are replaced but the pool is not scaled.
                  type: integer
                  format: int64
                  minimum: 0
                weight:
                  description: Only Karpenter reads this.
                  type: integer
                  format: int32
                limits:
                  description: >-
                    The most nodes, or without replicas also cpu, memory and so on. New and draining nodes
                    count, so keep nodes above replicas.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                template:
                  description: >-
                    What each node looks like. An edit of requirements replaces the nodes that fail them, and
                    any other edit, but for resources, replaces all.
                  type: object
                  required: [spec]
                  properties:
                    metadata:
                      description: For each NodeClaim and Node.
                      type: object
                      properties:
                        labels:
                          description: Their labels.
                          type: object
                          additionalProperties: {type: string}
                        annotations:
                          description: Their annotations.
                          type: object
                          additionalProperties: {type: string}
                    spec:
                      description: The spec of each NodeClaim.
                      type: object
                      required: [nodeClassRef, requirements]
                      properties:
                        nodeClassRef:
                          description: The HCloudNodeClass that describes the server.
                          type: object
                          required: [group, kind, name]
                          properties:
                            group:
                              description: Always karpenter.hetzner.cloud.
                              type: string
                            kind:
                              description: Always HCloudNodeClass.
                              type: string
                            name:
                              description: The class's name.
                              type: string
                        requirements:
                          description: >-
                            Conditions on the node's labels. They choose the server's type, architecture and
                            location.
                          type: array
                          items:
                            type: object
                            required: [key, operator]
                            properties:
                              key:
                                description: >-
                                  A label, such as node.kubernetes.io/instance-type or
                                  topology.kubernetes.io/zone.
                                type: string
                              operator:
                                description: In, NotIn, Exists, DoesNotExist, Gt, Lt, Gte or Lte.
                                type: string
                              minValues:
                                description: Only Karpenter reads this.
                                type: integer
                              values:
                                description: What the operator compares the label with.
                                type: array
                                items: {type: string}
                        taints:
                          description: Taints that the Node keeps.
                          type: array
                          items:
                            type: object
                            required: [key, effect]
                            properties:
                              key:
                                description: The taint's key.
                                type: string
                              value:
                                description: The taint's value.
                                type: string
                              effect:
                                description: NoSchedule, PreferNoSchedule or NoExecute.
                                type: string
                              timeAdded:
                                description: When the taint was added.
                                type: string
                                format: date-time
                        startupTaints:
                          description: >-
                            Taints that an agent on the Node removes. The node is not initialised until then.
                          type: array
                          items:
                            type: object
                            required: [key, effect]
                            properties:
                              key:
                                description: The taint's key.
                                type: string
                              value:
                                description: The taint's value.
                                type: string
                              effect:
                                description: NoSchedule, PreferNoSchedule or NoExecute.
                                type: string
                              timeAdded:
                                description: When the taint was added.
                                type: string
                                format: date-time
                        expireAfter:
                          description: The age at which a node is replaced, such as 720h, or Never.
                          type: string
                          default: 720h
                        terminationGracePeriod:
                          description: >-
                            The longest drain, after which pods are deleted despite their
                            PodDisruptionBudgets. If unset, a drain waits.
                          type: string
                        resources:
                          description: The size of the server.
                          type: object
                          properties:
                            requests:
                              description: The least capacity that it must have, such as cpu and memory.
                              type: object
                              additionalProperties: {x-kubernetes-int-or-string: true}
                disruption:
                  description: How fast nodes may go.
                  type: object
                  default: {consolidateAfter: 0s}
                  properties:
                    consolidateAfter:
                      description: Only Karpenter reads this.
                      type: string
                    consolidationPolicy:
                      description: Only Karpenter reads this.
                      type: string
                    budgets:
                      description: >-
                        How many nodes are replaced, or removed in a scale-down, at once. The smallest budget
                        in force wins.
                      type: array
                      default:
                        - {nodes: 10%}
                      items:
                        type: object
                        required: [nodes]
                        properties:
                          nodes:
                            description: A count, or a percentage of the pool, which is rounded up.
                            type: string
                            default: 10%
                            pattern: '^([0-9]+|[0-9]{1,2}%|100%)$'
                          schedule:
                            description: >-
                              A cron expression in UTC for when the budget begins to apply. If unset, it
                              always does.
                            type: string
                          duration:
                            description: How long it applies each time, such as 8h.
                            type: string
                          reasons:
                            description: >-
                              If set, the budget applies only if this has Drifted, and then to every
                              replacement.
                            type: array
                            items: {type: string}
            status:
              description: What the controller last saw.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                conditions:
                  description: >-
                    Ready says whether the pool and its class are valid. RolledOut, Reconciling and Stalled
                    follow a roll.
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
                        enum: ['True', 'False', Unknown]
                nodes:
                  description: How many nodes the pool has.
                  type: integer
                  format: int64
                  default: 0
                resources:
                  description: The sum of their capacity.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
