apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - target: {kind: ClusterRole, name: reconciler-viewer}
    path: viewer.yaml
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
                  - name: RECONCILER_HYPERVISORS
                    value: "true"
