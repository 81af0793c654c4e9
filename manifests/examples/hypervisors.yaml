# What the hypervisors feature reads on a Node. Put your node's name here, and try:
#   reconciler plan -f manifests/examples/hypervisors.yaml
apiVersion: v1
kind: Node
metadata:
  name: compute-1
  labels:
    nova.openstack.cloud.sap/virt-driver: kvm
    topology.kubernetes.io/zone: z1
    cobaltcore.cloud.sap/node-hypervisor-lifecycle: "true"
  annotations:
    nova.openstack.cloud.sap/aggregates: gpu, fast
    nova.openstack.cloud.sap/custom-traits: CUSTOM_NVME
