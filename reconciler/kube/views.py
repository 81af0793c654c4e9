"""The views that several features would otherwise each declare alike."""

import msgspec

from reconciler.kube.kinds import CONFIG_MAPS, NAMESPACES
from reconciler.kube.objects import Object, View


class ConfigMap(Object, frozen=True):
    resource = CONFIG_MAPS
    data: dict[str, str] = msgspec.field(default_factory=dict)


class Namespace(Object, frozen=True):
    resource = NAMESPACES


class Flag(View, frozen=True):
    """A condition without its timestamps, so that a heartbeat is no change."""

    type: str = ""
    status: str = ""


IS_READY = Flag("Ready", "True")
