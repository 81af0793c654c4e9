apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: reconciler-snapshot-cpu
  labels:
    reconciler.internal/gate: snapshot-cpu
spec:
  failurePolicy: Fail
  # The service keeps each node's class in the annotations of this kind's one object; see rbac.yaml.
  paramKind:
    apiVersion: v1
    kind: ServiceAccount
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: reconciler.internal/snapshot-cpu-exempt, operator: NotIn, values: ["true"]}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods]
  matchConditions:
    - name: classified-and-bound
      expression: >-
        object.spec.?nodeName.orValue('') != '' &&
        object.spec.?nodeSelector[?'cocoonstack.io/snapshot-cpu-class'].orValue('') != ''
    - name: create-or-wake
      expression: >-
        request.operation == 'CREATE' ||
        oldObject.metadata.?annotations[?'vm.cocoonstack.io/hibernate'].orValue('') == 'true' &&
        object.metadata.?annotations[?'vm.cocoonstack.io/hibernate'].orValue('') != 'true'
    - name: not-finished
      expression: "!(object.?status.?phase.orValue('') in ['Succeeded', 'Failed'])"
  variables:
    - name: required
      expression: object.spec.nodeSelector['cocoonstack.io/snapshot-cpu-class']
    - name: published
      expression: params.metadata.?annotations.orValue({})
    - name: classes
      expression: >-
        variables.published.filter(key,
        key.startsWith('class.reconciler.internal/') &&
        object.spec.nodeName in variables.published[key].split(' ')).map(key, key.split('/')[1])
    # Until the service has listed every classified node, one that is not listed passes.
    - name: provided
      expression: >-
        size(variables.classes) > 0 ? variables.classes[0] :
        variables.published[?'reconciler.internal/all-classes-listed'].orValue('') == 'true' ? '' :
        variables.required
  validations:
    - expression: variables.provided == variables.required
      reason: Forbidden
      messageExpression: >-
        'pod ' + request.namespace + '/' + object.metadata.name +
        ' requires snapshot compatibility class "' + variables.required +
        '" but node ' + object.spec.nodeName +
        (variables.provided == '' ? ' is unclassified' : ' provides "' + variables.provided + '"')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: reconciler-snapshot-cpu
  labels:
    reconciler.internal/gate: snapshot-cpu
spec:
  policyName: reconciler-snapshot-cpu
  validationActions: [Deny]
  paramRef:
    selector:
      matchLabels:
        reconciler.internal/gate: snapshot-cpu
    namespace: reconciler-system
    parameterNotFoundAction: Allow
