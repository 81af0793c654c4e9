# What this component adds to the ClusterRole reconciler-viewer.
- op: add
  path: /rules/-
  value:
    apiGroups: [hive.openshift.io]
    resources: [hiveconfigs]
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
    resources: [deployments, replicasets]
    verbs: [get, list, watch]
- op: add
  path: /rules/-
  value:
    apiGroups: [apps]
    resources: [statefulsets]
    resourceNames: [hive-clustersync, hive-machinepool]
    verbs: [get]
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [services]
    resourceNames: [hive-controllers, hiveadmission, hive-clustersync, hive-machinepool]
    verbs: [get]
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - hive-managed-domains
      - aws-private-link
      - private-link
      - hive-failed-provision-config
      - hive-metrics-config
      - hive-supported-contracts
      - hive-controllers-config
      - hive-feature-gates
      - install-log-regexes
      - hive-controllers-leader
    verbs: [get]
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [hive-controllers, hiveadmission, hive-frontend]
    verbs: [get]
- op: add
  path: /rules/-
  value:
    apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    resourceNames: [hive-controllers, hiveadmission]
    verbs: [get]
