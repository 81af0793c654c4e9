# Set image.repository and enable at least one feature. A key that is commented out shows an
# example or the service's default. docs/settings.md and each feature's page explain them all.

image:
  # Required. Build it from the Dockerfile and push it to your registry.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # Such as sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Report what would be done, and write nothing. Set it to false once `reconciler status` lists
# only what you expect.
dryRun: true

# In a feature, the key someName sets the variable RECONCILER_<FEATURE>_SOME_NAME.

# docs/hetzner.md
hetzner:
  enabled: false
  # Required: companion beside Karpenter, or standalone in its place.
  mode: ""
  # Required: the value of the label karpenter.sh/cluster on the servers.
  clusterName: ""
  # Required: a Secret in the release's namespace that holds a Hetzner API token.
  existingSecret: ""
  existingSecretKey: token
  # Required in standalone mode: namespace/name of Karpenter's Lease, or none.
  rivalLease: ""
  # endpoint: https://api.hetzner.cloud/v1
  # ignoreLeases: [other/karpenter-leader-election]
  # poll: 5m
  # skipChecks: [UserDataDrift]
  # cataloguePeriod: 1h
  # typeCheckAge: 1h
  # launchTimeout: 5m
  # launchRetry: 1m
  # actionPoll: 10s
  # soldOutPeriod: 5m
  # registrationTimeout: 15m
  # replacementTimeout: 20m
  # poolBackoff: 10m
  # shortestDrain: 5s
  # stuckPodAge: 1m
  # jobWait: 1h
  # orphanAge: 15m
  # deleteOrphans: false

# docs/hypervisors.md
hypervisors:
  enabled: false
  # selector: role=hypervisor
  # agentNamespaces: [monitoring]

# docs/policy-hold.md
policyHold:
  enabled: false
  # namespaceSelector: reconciler.internal/hold-until-drained!=false
  # settle: 10s
  # overdue: 30s
  # cap: 10m

# docs/sandboxes.md
sandboxes:
  enabled: false
  # For the recycle strategy Restart. It lets the service exec into pods.
  allowExec: false
  # Switches on pause and snapshots, and lets the service create Jobs.
  snapshotRegistry: ""
  # The service gets its rights only in these, which must exist.
  # namespaces: [agents]
  # rivalLease: "*/2fa1c467.opensandbox.io"
  # taskPoll: 3s
  # taskStopTimeout: 30s
  # startTimeout: 5m
  # ownerlessTimeout: 1h
  # conditionRetry: 10m
  # snapshotRegistryInsecure: false
  # snapshotPushSecret: registry-push
  # resumePullSecret: registry-pull
  # committerImage: opensandbox/image-committer:v0.1.1
  # committerPullSecret: registry-pull
  # containerdSocket: /var/run/containerd/containerd.sock
  # commitTimeout: 10m

# docs/snapshot-cpu.md and docs/snapshot-cpu-admission.md
snapshotCpu:
  enabled: false
  configMap: snapshot-cpu-classes
  # rulesConfigMap: snapshot-cpu-rules
  # reassert: 30s
  # VK_NODE_NAME and VK_SNAPSHOT_CPU_CLASS:
  # nodeName: cocoon-pool
  # cpuClass: ice-lake
  policy:
    # A ValidatingAdmissionPolicy. It needs Kubernetes 1.30. A dry run gives it no classes.
    enabled: false
  webhook:
    # Before Kubernetes 1.28, it admits every pod while the service is down.
    enabled: false
    # Required: a TLS Secret for the name <the Deployment's name>-webhook.<namespace>.svc.
    existingSecret: ""
    # One is required: its CA as PEM, or the name of the cert-manager Certificate that issues it.
    caBundle: ""
    certificate: ""

# docs/teardown.md and docs/teardown-bundle.md
teardown:
  enabled: false
  # The service may label only these: list Hive's former, present and next namespace.
  # namespaces: [hive]
  # A ConfigMap of manifests to deploy. It gives the service rights that amount to cluster admin.
  bundleConfigMap: ""
  # retry: 10s
  # bundlePoll: 1m

# Our own CRDs for a feature, for a cluster that does not have the upstream project's.
# `helm uninstall` keeps them, since deleting a CRD deletes all of its objects.
crds:
  hetzner: false
  hypervisors: false
  sandboxes: false
  teardown: false

# The key someName sets the variable RECONCILER_SOME_NAME.
settings: {}
  # logLevel: info
  # logFormat: json
  # workers: 8
  # leaseDuration: 15s
  # resync: 1h
  # watchTimeout: 60s
  # requestTimeout: 60s
  # reconcileTimeout: 5m
  # maxBackoff: 5m
  # drainTimeout: 20s
  # findingsPeriod: 30s

# Traces are exported once there is an endpoint.
otlp:
  endpoint: ""
  # Or grpc.
  protocol: http/protobuf
  # The share of traces to keep.
  # sampleRatio: 0.1

# These two need the Prometheus Operator. Give them the labels that your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

uninstall:
  # Run `reconciler release` for the enabled features, once the service has stopped.
  release: true

replicaCount: 2
# No CPU limit: a throttled leader can miss the renewal of its Lease.
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 512Mi
# Keep it 10 s above settings.drainTimeout.
terminationGracePeriodSeconds: 30

nodeSelector: {}
tolerations: []
priorityClassName: ""
# By default the replicas prefer different nodes and zones.
affinity: {}
topologySpreadConstraints: []

podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

networkPolicy:
  # It admits only the service's own ports, and leaves egress open.
  enabled: true

# For what has no key above, such as HTTPS_PROXY or OTEL_EXPORTER_OTLP_HEADERS from a Secret.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
