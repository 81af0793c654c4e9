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
          description: How the compute Node of the same name is set up in OpenStack Nova.
          type: object
          properties:
            spec:
              description: A field follows its label or annotation on the Node while the Node has that key.
              type: object
              properties:
                aggregates:
                  description: >-
                    Host aggregates, from the Node's annotation nova.openstack.cloud.sap/aggregates and its
                    zone.
                  type: array
                  items: {type: string}
                  default: []
                customTraits:
                  description: Traits, from the Node's annotation nova.openstack.cloud.sap/custom-traits.
                  type: array
                  items: {type: string}
                  default: []
                lifecycleEnabled:
                  description: True if the Node has the label cobaltcore.cloud.sap/node-hypervisor-lifecycle.
                  type: boolean
                  default: true
                evacuateOnReboot:
                  description: Not acted on.
                  type: boolean
                  default: true
                skipTests:
                  description: True if that label's value is skip-tests.
                  type: boolean
                  default: false
                maintenance:
                  description: While this is termination, the rest of the spec no longer follows the Node.
                  type: string
                # Upstream's other fields, which are stored as they come.
                allowedProjects: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                createCertManagerCertificate: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                groups: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                highAvailability: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                installCertificate: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                maintenanceReason: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                overcommit: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                reboot: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                version: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
            status:
              description: What the controller last saw.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                internalIp:
                  description: The Node's InternalIP address.
                  type: string
                conditions:
                  description: >-
                    Terminating follows the Node. AgentPodsEvicted says that no agent pod runs there any more.
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
