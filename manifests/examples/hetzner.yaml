# Three workers that follow their class: change `version`, and they are replaced one at a time.
apiVersion: karpenter.hetzner.cloud/v1
kind: HCloudNodeClass
metadata:
  name: workers
spec:
  locations: [nbg1, fsn1]
  networkID: 4711
  imageSelector:
    family: talos
    version: v1.9.5
  # Without a public IPv4 address, nodes reach IPv4-only hosts, such as many registries, only
  # through a NAT gateway that you run in the network. Set this to true if you have none.
  enablePublicIPv4: false
  # What makes a server join the cluster, such as a Talos machine configuration. Have the kubelet
  # register with the taint karpenter.sh/unregistered:NoExecute.
  userDataSecretRef:
    namespace: reconciler-system
    name: worker-config
    key: userData
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: workers
spec:
  # Leave this out beside a Karpenter that autoscales.
  replicas: 3
  template:
    spec:
      nodeClassRef:
        group: karpenter.hetzner.cloud
        kind: HCloudNodeClass
        name: workers
      requirements:
        - key: node.kubernetes.io/instance-type
          operator: In
          values: [cx33, cpx32]
      expireAfter: Never
  disruption:
    consolidateAfter: Never
    budgets:
      - nodes: "1"
      # None at all on weekdays from 08:00 to 18:00 UTC.
      - nodes: "0"
        schedule: "0 8 * * mon-fri"
        duration: 10h
