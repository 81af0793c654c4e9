# Changing targetNamespace starts a move. teardown-bundle/ beside this file is a small bundle.
apiVersion: hive.openshift.io/v1
kind: HiveConfig
metadata:
  name: hive
spec:
  targetNamespace: hive
