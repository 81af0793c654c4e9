# Beside `sandboxes`, for pause and snapshots, whose Jobs mount the node's containerd socket.
# Also set RECONCILER_SANDBOXES_SNAPSHOT_REGISTRY.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - target: {kind: ClusterRole, name: reconciler-viewer}
    path: viewer.yaml
