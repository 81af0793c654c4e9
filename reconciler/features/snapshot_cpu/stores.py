"""The stores that the controllers and the webhook share."""

from reconciler.features.snapshot_cpu import rules, views
from reconciler.features.snapshot_cpu.classes import Classes
from reconciler.features.snapshot_cpu.settings import SnapshotSettings
from reconciler.features.snapshot_cpu.views import Node, Pod
from reconciler.kube.objects import Key
from reconciler.kube.selectors import named
from reconciler.kube.views import ConfigMap
from reconciler.loop.context import Context


class Stores:
    def __init__(self, settings: SnapshotSettings, ctx: Context) -> None:
        self._by_variable = settings.by_variable
        self.class_map_key = Key(ctx.namespace, settings.config_map)
        self.rule_map_key = Key(ctx.namespace, settings.rules_config_map)
        self.nodes = ctx.watch(Node, trim=views.trim_node)
        self.pods = ctx.watch(Pod, keep=lambda pod: bool(pod.cpu_class), trim=views.trim_pod)
        self.class_maps, self.rule_maps = (
            ctx.watch(
                ConfigMap,
                namespaces=[ctx.namespace],
                fields=[named(name)],
                trim=views.trim_config_map,
            )
            for name in (settings.config_map, settings.rules_config_map)
        )
        self.bound_to = self.pods.index(lambda pod: [pod.spec.node_name])

    @property
    def class_map(self) -> ConfigMap | None:
        return self.class_maps.get(self.class_map_key)

    @property
    def rule_map(self) -> ConfigMap | None:
        return self.rule_maps.get(self.rule_map_key)

    @property
    def classes(self) -> Classes:
        return self.classes_by(self.class_map, self.rule_map)

    def classes_by(self, class_map: ConfigMap | None, rule_map: ConfigMap | None) -> Classes:
        return Classes(self._by_variable, class_map.data if class_map else {}, rules.of(rule_map))
