# What this component adds to the ClusterRole reconciler-viewer.
- op: add
  path: /rules/-
  value:
    apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch]
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [get, list, watch]
- op: add
  path: /rules/-
  value:
    apiGroups: [apps]
    resources: [daemonsets, replicasets, statefulsets]
    verbs: [get]
- op: add
  path: /rules/-
  value:
    apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
