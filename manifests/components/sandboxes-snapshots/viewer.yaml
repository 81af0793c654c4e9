# What this component adds to the ClusterRole reconciler-viewer.
- op: add
  path: /rules/-
  value:
    apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
