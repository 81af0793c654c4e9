# Only for a cluster without upstream's CRD: applied over it, this one would weaken it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hiveconfigs.hive.openshift.io
  # Deleting a CRD deletes all of its objects, so no tool may prune it.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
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
          description: The settings of OpenShift Hive. Only the object named hive counts.
          type: object
          properties:
            spec:
              description: The service acts on targetNamespace alone.
              type: object
              properties:
                targetNamespace:
                  description: >-
                    Where Hive runs, by default hive. An edit clears Hive out of the former namespace.
                  type: string
                # Hive's other settings, which are stored as they come.
                additionalCertificateAuthoritiesSecretRef: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                argoCDConfig: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                awsPrivateLink: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                backup: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                clusterVersionPollInterval: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                controllersConfig: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                deleteProtection: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                deploymentConfig: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                deprovisionsDisabled: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                disabledControllers: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                exportMetrics: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                failedProvisionConfig: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                featureGates: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                globalPullSecretRef: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                hiveImagePullSecretRef: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                logLevel: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                machinePoolPollInterval: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                maintenanceMode: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                managedDomains: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                metricsConfig: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                privateLink: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                releaseImageVerificationConfigMapRef: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                serviceProviderCredentialsConfig: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
                syncSetReapplyInterval: {x-kubernetes-preserve-unknown-fields: true, description: Not acted on.}
            status:
              description: What the controller last saw.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                observedGeneration:
                  description: The generation of the spec that this status describes.
                  type: integer
                  format: int64
                configApplied:
                  description: Whether the bundle is deployed and no unsupported setting is in use.
                  type: boolean
                conditions:
                  description: >-
                    FormerNamespacesRemoved follows a move. UnsupportedSettings names what is not acted on.
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
