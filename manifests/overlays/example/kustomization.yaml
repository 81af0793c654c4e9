# A first install: one feature, as a dry run. Copy this folder and edit it:
#   cp -RL manifests/overlays/example YOUR-REPOSITORY/reconciler
# base, components and crds are links. -L copies what they point to, so the copy needs no clone.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
  # Only on a cluster that does not have the Hypervisor CRD:
  # - crds/hypervisor
components:
  # Take this out before Kubernetes 1.29.
  - components/lease-priority
  - components/hypervisors
images:
  - name: reconciler
    newName: registry.example.com/reconciler
    newTag: 0.3.0
patches:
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
                  - name: RECONCILER_DRY_RUN
                    value: "true"
