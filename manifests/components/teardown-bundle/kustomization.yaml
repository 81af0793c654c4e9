# Beside the teardown component. The overlay supplies the ConfigMap hive-bundle.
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
                  - name: RECONCILER_TEARDOWN_BUNDLE
                    value: /etc/reconciler/bundle
                volumeMounts:
                  - name: bundle
                    mountPath: /etc/reconciler/bundle
                    readOnly: true
            volumes:
              - name: bundle
                configMap:
                  name: hive-bundle
                  # Its absence then shows as an invalid bundle, and stops no other feature.
                  optional: true
