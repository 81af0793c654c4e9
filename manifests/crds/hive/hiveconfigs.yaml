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
          type: object
          properties:
            spec:
              type: object
              properties:
                targetNamespace: {type: string}
                # Hive's other settings, which are stored as they come.
                additionalCertificateAuthoritiesSecretRef: {x-kubernetes-preserve-unknown-fields: true}
                argoCDConfig: {x-kubernetes-preserve-unknown-fields: true}
                awsPrivateLink: {x-kubernetes-preserve-unknown-fields: true}
                backup: {x-kubernetes-preserve-unknown-fields: true}
                clusterVersionPollInterval: {x-kubernetes-preserve-unknown-fields: true}
                controllersConfig: {x-kubernetes-preserve-unknown-fields: true}
                deleteProtection: {x-kubernetes-preserve-unknown-fields: true}
                deploymentConfig: {x-kubernetes-preserve-unknown-fields: true}
                deprovisionsDisabled: {x-kubernetes-preserve-unknown-fields: true}
                disabledControllers: {x-kubernetes-preserve-unknown-fields: true}
                exportMetrics: {x-kubernetes-preserve-unknown-fields: true}
                failedProvisionConfig: {x-kubernetes-preserve-unknown-fields: true}
                featureGates: {x-kubernetes-preserve-unknown-fields: true}
                globalPullSecretRef: {x-kubernetes-preserve-unknown-fields: true}
                hiveImagePullSecretRef: {x-kubernetes-preserve-unknown-fields: true}
                logLevel: {x-kubernetes-preserve-unknown-fields: true}
                machinePoolPollInterval: {x-kubernetes-preserve-unknown-fields: true}
                maintenanceMode: {x-kubernetes-preserve-unknown-fields: true}
                managedDomains: {x-kubernetes-preserve-unknown-fields: true}
                metricsConfig: {x-kubernetes-preserve-unknown-fields: true}
                privateLink: {x-kubernetes-preserve-unknown-fields: true}
                releaseImageVerificationConfigMapRef: {x-kubernetes-preserve-unknown-fields: true}
                serviceProviderCredentialsConfig: {x-kubernetes-preserve-unknown-fields: true}
                syncSetReapplyInterval: {x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                observedGeneration: {type: integer, format: int64}
                configApplied: {type: boolean}
                conditions:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
