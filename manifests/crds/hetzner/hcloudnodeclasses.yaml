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
          type: object
          properties:
            spec:
              type: object
              required: [locations, networkID, imageSelector]
              properties:
                locations:
                  type: array
                  minItems: 1
                  items: {type: string}
                networkID: {type: integer, format: int64}
                imageSelector:
                  type: object
                  required: [family]
                  properties:
                    family: {type: string}
                    version: {type: string}
                    selector:
                      type: object
                      additionalProperties: {type: string}
                firewallIDs:
                  type: array
                  items: {type: integer, format: int64}
                sshKeyIDs:
                  type: array
                  items: {type: integer, format: int64}
                labels:
                  type: object
                  additionalProperties: {type: string}
                placementGroupStrategy:
                  type: string
                  enum: [spread, none]
                enablePublicIPv4: {type: boolean, default: true}
                enablePublicIPv6: {type: boolean, default: true}
                userData: {type: string}
                userDataSecretRef:
                  type: object
                  required: [namespace, name, key]
                  properties:
                    namespace: {type: string}
                    name: {type: string}
                    key: {type: string}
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
                resolvedImages:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [architecture, imageID]
                    properties:
                      architecture: {type: string}
                      imageID: {type: integer, format: int64}
