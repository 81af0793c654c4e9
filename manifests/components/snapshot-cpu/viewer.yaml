# What this component adds to the ClusterRole reconciler-viewer.
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch]
# Under other names, these need a rule of your own. The chart follows its values.
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [configmaps]
    resourceNames: [snapshot-cpu-classes, snapshot-cpu-rules]
    verbs: [get, list, watch]
- op: add
  path: /rules/-
  value:
    apiGroups: [admissionregistration.k8s.io]
    resources:
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
      - validatingwebhookconfigurations
    verbs: [list]
