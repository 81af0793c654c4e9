# The class ConfigMap is in our namespace, wherever an overlay puts that.
namespace:
  - kind: ValidatingAdmissionPolicyBinding
    path: spec/paramRef/namespace
