# What this component adds to the ClusterRole reconciler-viewer.
# A bundle can hold any of these, under any name.
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [configmaps, serviceaccounts, services]
    verbs: [get, list]
- op: add
  path: /rules/-
  value:
    apiGroups: [apps]
    resources: [daemonsets, statefulsets]
    verbs: [get, list]
- op: add
  path: /rules/-
  value:
    apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list]
- op: add
  path: /rules/-
  value:
    apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, clusterroles, rolebindings, roles]
    verbs: [get, list]
- op: add
  path: /rules/-
  value:
    apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [get, list]
- op: add
  path: /rules/-
  value:
    apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get, list]
