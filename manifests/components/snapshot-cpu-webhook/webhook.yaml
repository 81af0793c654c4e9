apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: reconciler-snapshot-cpu
  labels:
    reconciler.internal/gate: snapshot-cpu
  annotations:
    # Without cert-manager, set each clientConfig.caBundle instead.
    cert-manager.io/inject-ca-from: reconciler-system/reconciler-webhook
webhooks:
  - name: pods.snapshot-cpu.reconciler.internal
    failurePolicy: Fail
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods]
    # Only what we judge, so that an outage blocks nothing else. Kubernetes 1.28 has no `.?`.
    matchConditions:
      - name: classified-and-bound
        expression: >-
          has(object.spec.nodeName) && object.spec.nodeName != '' &&
          has(object.spec.nodeSelector) &&
          'cocoonstack.io/snapshot-cpu-class' in object.spec.nodeSelector &&
          object.spec.nodeSelector['cocoonstack.io/snapshot-cpu-class'] != ''
      - name: create-or-wake
        expression: >-
          request.operation == 'CREATE' ||
          [oldObject, object].map(pod,
          has(pod.metadata.annotations) &&
          'vm.cocoonstack.io/hibernate' in pod.metadata.annotations &&
          pod.metadata.annotations['vm.cocoonstack.io/hibernate'] == 'true') == [true, false]
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 10
    clientConfig:
      service:
        name: reconciler-webhook
        namespace: reconciler-system
        path: /validate-snapshot-cpu
    namespaceSelector:
      matchExpressions:
        - {key: reconciler.internal/snapshot-cpu-exempt, operator: NotIn, values: ["true"]}
  # A Binding does not show its pod's class, so failing closed would stop all scheduling.
  - name: bindings.snapshot-cpu.reconciler.internal
    failurePolicy: Ignore
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/binding, bindings]
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 10
    clientConfig:
      service:
        name: reconciler-webhook
        namespace: reconciler-system
        path: /validate-snapshot-cpu
    namespaceSelector:
      matchExpressions:
        - {key: reconciler.internal/snapshot-cpu-exempt, operator: NotIn, values: ["true"]}
