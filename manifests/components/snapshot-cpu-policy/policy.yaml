apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: reconciler-snapshot-cpu
  labels:
    reconciler.internal/gate: snapshot-cpu
spec:
  failurePolicy: Fail
  paramKind:
    apiVersion: v1
    kind: ConfigMap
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
    # A node that is not listed passes, since a policy cannot see its label.
    - name: provided
      expression: params.?data[?object.spec.nodeName].orValue(variables.required)
  validations:
    # So does one whose entry is invalid.
    - expression: >-
        variables.provided == variables.required ||
        !variables.provided.matches('^(([A-Za-z0-9][-A-Za-z0-9_.]{0,61})?[A-Za-z0-9])?$')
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
    name: snapshot-cpu-classes
    namespace: reconciler-system
    parameterNotFoundAction: Allow
