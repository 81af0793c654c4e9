# What this component adds to the ClusterRole reconciler-viewer.
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
- op: add
  path: /rules/-
  value:
    apiGroups: [kvm.cloud.sap]
    resources: [hypervisors]
    verbs: [get, list, watch]
