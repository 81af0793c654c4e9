# The shape of a bundle, not a working Hive: put your own manifests in its place.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hive-controllers-config
data:
  HIVE_NS: ${TARGET_NAMESPACE}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hive-controllers
spec:
  selector:
    matchLabels:
      app: hive-controllers
  template:
    metadata:
      labels:
        app: hive-controllers
    spec:
      serviceAccountName: hive-controllers
      containers:
        - name: manager
          image: hive
          envFrom:
            - configMapRef:
                name: hive-controllers-config
          resources:
            requests:
              cpu: "0.05"
