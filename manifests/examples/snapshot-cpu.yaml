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
