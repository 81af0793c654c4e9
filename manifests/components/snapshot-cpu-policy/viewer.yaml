# What this component adds to the ClusterRole reconciler-viewer.
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [reconciler-snapshot-cpu-params]
    verbs: [get, list, watch]
