# What this component adds to the ClusterRole reconciler-viewer.
- op: add
  path: /rules/-
  value:
    apiGroups: [karpenter.hetzner.cloud]
    resources: [hcloudnodeclasses]
    verbs: [get, list, watch]
- op: add
  path: /rules/-
  value:
    apiGroups: [karpenter.sh]
    resources: [nodepools, nodeclaims]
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
    apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get, list]
- op: add
  path: /rules/-
  value:
    apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
- op: add
  path: /rules/-
  value:
    apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [get]
- op: add
  path: /rules/-
  value:
    apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list]
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [configmaps]
    resourceNames: [reconciler-hetzner]
    verbs: [get, list, watch]
