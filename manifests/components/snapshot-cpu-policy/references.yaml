# The policy's parameter is found wherever an overlay puts it, and whatever it calls it.
namespace:
  - kind: ValidatingAdmissionPolicyBinding
    path: spec/paramRef/namespace
nameReference:
  - kind: ServiceAccount
    fieldSpecs:
      - kind: Role
        path: rules/resourceNames
      - kind: Deployment
        path: spec/template/spec/containers/env/value
