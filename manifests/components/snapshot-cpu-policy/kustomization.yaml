# Beside the snapshot-cpu component, on Kubernetes 1.30 or later.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
  - rbac.yaml
configurations:
  - references.yaml
patches:
  - target: {kind: ClusterRole, name: reconciler-viewer}
    path: viewer.yaml
  # By label, so that the exclusion follows an overlay that moves our namespace.
  - patch: |-
      apiVersion: v1
      kind: Namespace
      metadata:
        name: reconciler-system
        labels:
          reconciler.internal/snapshot-cpu-exempt: "true"
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: reconciler
        namespace: reconciler-system
      spec:
        template:
          spec:
            containers:
              - name: reconciler
                env:
                  - name: RECONCILER_SNAPSHOT_CPU_POLICY_PARAMS
                    value: reconciler-snapshot-cpu-params
