# Needs the Secret hcloud-token (key: token), and CLUSTER_NAME and RECONCILER_HETZNER_RIVAL_LEASE
# from your overlay.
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
                  - name: RECONCILER_HETZNER
                    value: standalone
                  - name: HCLOUD_TOKEN_FILE
                    value: /var/run/secrets/hetzner/token
                volumeMounts:
                  # A file, so that a rotated token needs no restart.
                  - name: hetzner
                    mountPath: /var/run/secrets/hetzner
                    readOnly: true
            volumes:
              - name: hetzner
                secret:
                  secretName: hcloud-token
