"""The stores, and the questions that the controllers, the webhook and `explain` put to them."""

from reconciler.features.snapshot_cpu import decisions, views
from reconciler.features.snapshot_cpu.decisions import Classes, NodeStep
from reconciler.features.snapshot_cpu.settings import SnapshotSettings
from reconciler.features.snapshot_cpu.views import Node, Pod
from reconciler.kube.objects import Key, Object
from reconciler.kube.selectors import Field, named
from reconciler.kube.views import ConfigMap
from reconciler.loop.context import Context


class Fleet:
    def __init__(self, settings: SnapshotSettings, ctx: Context) -> None:
        self._api = ctx.api
        self._by_variable = settings.by_variable
        self.class_map_key = Key(ctx.namespace, settings.config_map)
        self.nodes = ctx.watch(Node, trim=views.trim)
        self.pods = ctx.watch(Pod, keep=lambda pod: bool(pod.cpu_class), trim=views.trim_pod)
        self.class_maps = ctx.watch(
            ConfigMap,
            namespaces=[ctx.namespace],
            fields=[named(settings.config_map)],
            trim=views.trim,
        )
        self.bound_to = self.pods.index(lambda pod: [pod.spec.node_name])

    @property
    def class_map(self) -> ConfigMap | None:
        return self.class_maps.get(self.class_map_key)

    @property
    def classes(self) -> Classes:
        class_map = self.class_map
        return Classes(self._by_variable, class_map.data if class_map else {})

    def paused_by(self, node: Node) -> Object | None:
        """A paused ConfigMap pauses the nodes whose class it sets."""
        if node.paused:
            return node
        class_map = self.class_map
        if class_map and class_map.paused and node.name not in self._by_variable:
            return class_map if node.name in class_map.data else None
        return None

    def refusal(self, pod: Pod) -> str | None:
        if not (name := pod.spec.node_name):
            return None
        return decisions.refusal(pod, name, self.classes.of(name, self.nodes.get(Key("", name))))

    def step(self, node: Node) -> NodeStep:
        return decisions.node_step(node, self.classes, self.bound_to[node.name])

    async def confirmed_step(self, node: Node) -> NodeStep:
        step = self.step(node)
        if step.relabels and node.labels.get(views.CLASS):
            # The scheduler may just have bound a pod by the old label, and once the label has
            # changed no hold can follow.
            bound = await self._api.list(Pod, fields=[Field("spec.nodeName", node.name)])
            return decisions.node_step(node, self.classes, bound)
        return step
