from reconciler.kube.selectors import Selector
from reconciler.settings import Settings, duration, setting, settings_class


@settings_class
class HoldSettings(Settings):
    namespace_selector: Selector | None = setting(
        "RECONCILER_POLICY_HOLD_NAMESPACE_SELECTOR", Selector.parse
    )
    # Helm deletes a policy before the garbage collector has marked the release's pods.
    settle: float = setting("RECONCILER_POLICY_HOLD_SETTLE", duration, "10s")
    # A pod on a lost node stays terminating for ever.
    overdue: float = setting("RECONCILER_POLICY_HOLD_OVERDUE", duration, "30s")
    # Constant churn would otherwise keep revoked access open.
    cap: float = setting("RECONCILER_POLICY_HOLD_CAP", duration, "10m")
