# Only for a cluster without upstream's CRD: applied over it, this one would weaken it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hypervisors.kvm.cloud.sap
  # Deleting a CRD deletes all of its objects, so no tool may prune it.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: kvm.cloud.sap
  scope: Cluster
  names: {kind: Hypervisor, plural: hypervisors, singular: hypervisor}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Aggregates, type: string, jsonPath: .spec.aggregates}
        - {name: IP, type: string, jsonPath: .status.internalIp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                aggregates: {type: array, items: {type: string}, default: []}
                customTraits: {type: array, items: {type: string}, default: []}
                lifecycleEnabled: {type: boolean, default: true}
                evacuateOnReboot: {type: boolean, default: true}
                skipTests: {type: boolean, default: false}
                maintenance: {type: string}
                # Upstream's other fields, which are stored as they come.
                allowedProjects: {x-kubernetes-preserve-unknown-fields: true}
                createCertManagerCertificate: {x-kubernetes-preserve-unknown-fields: true}
                groups: {x-kubernetes-preserve-unknown-fields: true}
                highAvailability: {x-kubernetes-preserve-unknown-fields: true}
                installCertificate: {x-kubernetes-preserve-unknown-fields: true}
                maintenanceReason: {x-kubernetes-preserve-unknown-fields: true}
                overcommit: {x-kubernetes-preserve-unknown-fields: true}
                reboot: {x-kubernetes-preserve-unknown-fields: true}
                version: {x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                internalIp: {type: string}
                conditions:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
