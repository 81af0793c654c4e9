# Only for a cluster without upstream's CRD: applied over it, this one would weaken it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hiveconfigs.hive.openshift.io
spec:
  group: hive.openshift.io
  scope: Cluster
  names: {kind: HiveConfig, plural: hiveconfigs, singular: hiveconfig}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Target, type: string, jsonPath: .spec.targetNamespace}
        - name: Move
          type: string
          jsonPath: .status.conditions[?(@.type=="FormerNamespacesRemoved")].reason
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                targetNamespace: {type: string}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                observedGeneration: {type: integer, format: int64}
                configApplied: {type: boolean}
                conditions:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
