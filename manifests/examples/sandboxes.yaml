# A Pool that keeps two to four pods warm, and a sandbox that takes two of them.
apiVersion: sandbox.opensandbox.io/v1alpha1
kind: Pool
metadata:
  name: shells
  namespace: default
spec:
  capacitySpec: {bufferMin: 2, bufferMax: 4, poolMin: 0, poolMax: 10}
  recycleStrategy: {type: Delete}
  template:
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: sandbox
          image: busybox:1.37
          command: [sleep, infinity]
---
apiVersion: sandbox.opensandbox.io/v1alpha1
kind: BatchSandbox
metadata:
  name: experiment
  namespace: default
spec:
  poolRef: shells
  replicas: 2
