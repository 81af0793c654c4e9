# For clusters without Karpenter's own definition. Applied over that one, this would weaken it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hcloudnodeclasses.karpenter.hetzner.cloud
  # Deleting a CRD deletes all of its objects, so no tool may prune it.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: karpenter.hetzner.cloud
  scope: Cluster
  names:
    kind: HCloudNodeClass
    plural: hcloudnodeclasses
    singular: hcloudnodeclass
    shortNames: [hcnodeclass]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Roll, type: string, jsonPath: '.status.conditions[?(@.type=="RolledOut")].reason'}
        - name: Progress
          type: string
          jsonPath: '.status.conditions[?(@.type=="RolledOut")].message'
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            What a node's server at Hetzner Cloud looks like. Nodes that no longer match it are replaced.
          type: object
          properties:
            spec:
              description: The image, network, locations and user data.
              type: object
              required: [locations, networkID, imageSelector]
              properties:
                locations:
                  description: Where servers may be, such as nbg1. Nodes elsewhere are replaced.
                  type: array
                  minItems: 1
                  items: {type: string}
                networkID:
                  description: The private network. Nodes outside it are replaced.
                  type: integer
                  format: int64
                imageSelector:
                  description: >-
                    Which snapshot servers boot from. Nodes whose image no longer matches are replaced.
                  type: object
                  required: [family]
                  properties:
                    family:
                      description: talos or ubuntu. The snapshot's description must contain it.
                      type: string
                    version:
                      description: Another part of the description. v1.1 matches v1.1.5, but not v1.10.
                      type: string
                    selector:
                      description: Labels that the snapshot must have.
                      type: object
                      additionalProperties: {type: string}
                firewallIDs:
                  description: Firewalls to attach at launch. Nodes that lack one are replaced.
                  type: array
                  items: {type: integer, format: int64}
                sshKeyIDs:
                  description: SSH keys to install at launch. An edit replaces no node.
                  type: array
                  items: {type: integer, format: int64}
                labels:
                  description: Labels for the server, not the Node. Nodes whose server lacks one are replaced.
                  type: object
                  additionalProperties: {type: string}
                placementGroupStrategy:
                  description: spread, the default, puts servers on different hosts. An edit replaces no node.
                  type: string
                  enum: [spread, none]
                enablePublicIPv4:
                  description: Whether servers have a public IPv4 address. Nodes that differ are replaced.
                  type: boolean
                  default: true
                enablePublicIPv6:
                  description: Whether servers have a public IPv6 address. Nodes that differ are replaced.
                  type: boolean
                  default: true
                userData:
                  description: >-
                    What a server reads at its first boot, at most 32 KiB. Whoever may read the class can read
                    it, so prefer userDataSecretRef.
                  type: string
                userDataSecretRef:
                  description: >-
                    The Secret with the user data. It wins over userData. An edit replaces nodes only if the
                    class is annotated reconciler.internal/roll-on-user-data=true.
                  type: object
                  required: [namespace, name, key]
                  properties:
                    namespace:
                      description: The Secret's namespace.
                      type: string
                    name:
                      description: The Secret's name.
                      type: string
                    key:
                      description: The key that holds the user data.
                      type: string
            status:
              description: What the controller last saw.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                conditions:
                  description: >-
                    Ready says whether servers can be launched. RolledOut, Reconciling and Stalled follow a
                    roll.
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
                resolvedImages:
                  description: The image that new servers get, for each architecture.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [architecture, imageID]
                    properties:
                      architecture:
                        description: The image's CPU architecture.
                        type: string
                      imageID:
                        description: The image's ID at Hetzner.
                        type: integer
                        format: int64
