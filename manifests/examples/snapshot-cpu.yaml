# The fleet's classes: node name to class. An empty class removes the node's label.
apiVersion: v1
kind: ConfigMap
metadata:
  name: snapshot-cpu-classes
  namespace: reconciler-system
data:
  cocoon-pool-1: n2-cascade-lake-v1
  cocoon-pool-2: n2-ice-lake-v1
  cocoon-pool-3: ""
---
# For every other node, the first rule that matches. These labels are Node Feature Discovery's.
apiVersion: v1
kind: ConfigMap
metadata:
  name: snapshot-cpu-rules
  namespace: reconciler-system
data:
  rules: |
    - selector: feature.node.kubernetes.io/cpu-model.family=6,feature.node.kubernetes.io/cpu-model.id=85
      class: n2-cascade-lake-v1
    - selector: feature.node.kubernetes.io/cpu-model.family=6,feature.node.kubernetes.io/cpu-model.id=106
      class: n2-ice-lake-v1
