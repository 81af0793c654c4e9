from reconciler.kube.selectors import Selector
from reconciler.settings import Settings, list_of, namespace_name, setting, settings_class


@settings_class
class HypervisorSettings(Settings):
    selector: Selector = setting("RECONCILER_HYPERVISORS_SELECTOR", Selector.parse, "")
    agent_namespaces: tuple[str, ...] = setting(
        "RECONCILER_HYPERVISORS_AGENT_NAMESPACES", list_of(namespace_name), ""
    )
