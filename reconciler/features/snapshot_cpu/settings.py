from collections.abc import Iterator
from pathlib import Path

from reconciler.features.snapshot_cpu.views import VALID_CLASS
from reconciler.kube.selectors import is_label_value
from reconciler.settings import (
    Address,
    Settings,
    address,
    duration,
    object_name,
    setting,
    settings_class,
)

WEBHOOK_ADDRESS = "RECONCILER_SNAPSHOT_CPU_WEBHOOK_ADDRESS"
WEBHOOK_CERT_DIR = "RECONCILER_SNAPSHOT_CPU_WEBHOOK_CERT_DIR"
# The virtual kubelet's own default.
DEFAULT_NODE = "cocoon-pool"


def _cpu_class(text: str) -> str:
    if not is_label_value(text):
        raise ValueError(VALID_CLASS)
    return text


@settings_class
class SnapshotSettings(Settings):
    node: str | None = setting("VK_NODE_NAME", object_name)
    cpu_class: str | None = setting("VK_SNAPSHOT_CPU_CLASS", _cpu_class)
    config_map: str = setting(
        "RECONCILER_SNAPSHOT_CPU_CONFIGMAP", object_name, "snapshot-cpu-classes"
    )
    rules_config_map: str = setting(
        "RECONCILER_SNAPSHOT_CPU_RULES_CONFIGMAP", object_name, "snapshot-cpu-rules"
    )
    policy_params: str | None = setting("RECONCILER_SNAPSHOT_CPU_POLICY_PARAMS", object_name)
    reassert: float = setting("RECONCILER_SNAPSHOT_CPU_REASSERT", duration, "30s")
    webhook_address: Address | None = setting(WEBHOOK_ADDRESS, address)
    webhook_cert_dir: Path | None = setting(WEBHOOK_CERT_DIR, Path)

    @property
    def by_variable(self) -> dict[str, str]:
        """The class of at most one node. A name without a class clears the label."""
        if self.node or self.cpu_class:
            return {self.node or DEFAULT_NODE: self.cpu_class or ""}
        return {}

    def problems(self, *, serving: bool) -> Iterator[str]:
        if serving and self.webhook_address and not self.webhook_cert_dir:
            yield (
                f"{WEBHOOK_CERT_DIR}: expected a directory with tls.crt and tls.key,"
                f" since {WEBHOOK_ADDRESS} is set"
            )
