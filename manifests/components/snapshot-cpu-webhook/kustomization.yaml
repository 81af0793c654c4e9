# Beside the snapshot-cpu component, on Kubernetes 1.28 or later. It needs the Secret
# reconciler-webhook-tls: see ../../examples/snapshot-cpu-certificate.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - webhook.yaml
  - network.yaml
patches:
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
                  - name: RECONCILER_SNAPSHOT_CPU_WEBHOOK_ADDRESS
                    value: ":9443"
                  - name: RECONCILER_SNAPSHOT_CPU_WEBHOOK_CERT_DIR
                    value: /etc/reconciler/webhook
                ports:
                  - name: webhook
                    containerPort: 9443
                volumeMounts:
                  - name: webhook-tls
                    mountPath: /etc/reconciler/webhook
                    readOnly: true
            volumes:
              - name: webhook-tls
                secret:
                  secretName: reconciler-webhook-tls
