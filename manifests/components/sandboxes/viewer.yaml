# What this component adds to the ClusterRole reconciler-viewer.
- op: add
  path: /rules/-
  value:
    apiGroups: [sandbox.opensandbox.io]
    resources: [batchsandboxes, pools, sandboxsnapshots]
    verbs: [get, list, watch]
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch]
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [configmaps]
    resourceNames: [pool-assign-profiles]
    verbs: [get, list, watch]
