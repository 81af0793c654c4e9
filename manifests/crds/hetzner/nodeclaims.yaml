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
          description: >-
            One server and its Node. A controller creates these from a NodePool. To delete one drains the Node
            and deletes the server.
          type: object
          required: [spec]
          properties:
            spec:
              description: The pool's template, as it was when the claim was made.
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
                    Conditions on the node's labels. They choose the server's type, architecture and location.
                  type: array
                  items:
                    type: object
                    required: [key, operator]
                    properties:
                      key:
                        description: >-
                          A label, such as node.kubernetes.io/instance-type or topology.kubernetes.io/zone.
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
                    The longest drain, after which pods are deleted despite their PodDisruptionBudgets. If
                    unset, a drain waits.
                  type: string
                resources:
                  description: The size of the server.
                  type: object
                  properties:
                    requests:
                      description: The least capacity that it must have, such as cpu and memory.
                      type: object
                      additionalProperties: {x-kubernetes-int-or-string: true}
            status:
              description: What the controller last saw.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                conditions:
                  description: >-
                    Launched, Registered and Initialized follow the node's start. Drifted says why it no
                    longer matches its specs.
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
                providerID:
                  description: The server, as hcloud:// and its ID.
                  type: string
                imageID:
                  description: The image that the server was launched from.
                  type: string
                nodeName:
                  description: The Node, once it has joined.
                  type: string
                capacity:
                  description: The resources of the server's type.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
                allocatable:
                  description: What is left of them for pods.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
