"""Gathers each compute Node with its Hypervisor."""

from collections.abc import Iterable

from msgspec.structs import replace

from reconciler.features.hypervisors import agents, changes, decisions, views
from reconciler.features.hypervisors.decisions import Snapshot
from reconciler.features.hypervisors.settings import HypervisorSettings
from reconciler.features.hypervisors.views import Hypervisor, Node, Pod
from reconciler.kube.managed_fields import managed_view
from reconciler.kube.objects import Key, V, now, trimmed
from reconciler.kube.selectors import Field, Selector
from reconciler.loop.context import Context
from reconciler.loop.reconciler import Reconciler

_ANNOTATIONS = (views.AGGREGATES, views.CUSTOM_TRAITS)


class HypervisorReconciler(Reconciler[Snapshot]):
    decide = staticmethod(decisions.decide)

    def __init__(self, settings: HypervisorSettings, ctx: Context) -> None:
        super().__init__(ctx, "hypervisors", "Node", one_pass=True)
        self._agent_namespaces = settings.agent_namespaces
        selected = (term.key for term in settings.selector.requirements)
        self._label_keys = (*views.COPIED_LABELS, *selected)
        self._read_labels = (*self._label_keys, views.LIFECYCLE)
        compute = Selector.parse(views.VIRT_DRIVER) & settings.selector
        self.nodes = ctx.watch(Node, labels=compute, trim=self._trim_node)
        self.hypervisors = ctx.watch(Hypervisor, trim=self._trim)
        self.controller.watch(self.nodes)
        self.controller.watch(self.hypervisors)

    def _trim(self, obj: V) -> V:
        return trimmed(obj, labels=self._read_labels, annotations=_ANNOTATIONS, owner_references=())

    def _trim_node(self, node: Node) -> Node:
        status = views.NodeStatus(
            tuple([each for each in node.status.addresses if each.type == "InternalIP"]),
            tuple([each for each in node.status.conditions if each.type == views.TERMINATING]),
        )
        return replace(self._trim(node), status=status)

    def keys(self) -> Iterable[Key]:
        return self.nodes.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        if (node := self.nodes.get(key)) is None:
            return None
        hypervisor, running, managed = self.hypervisors.get(key), None, None
        if self._agent_namespaces and hypervisor and changes.is_offboarding(node, hypervisor):
            api, here = self.ctx.api, [Field("spec.nodeName", node.name)]
            pods = [
                p for ns in self._agent_namespaces for p in await api.list(Pod, ns, fields=here)
            ]
            running = changes.running_agents(pods)
            managed = await api.get(managed_view(views.HYPERVISORS), key)
        return Snapshot(
            node=node,
            hypervisor=hypervisor,
            label_keys=self._label_keys,
            agents=running,
            agent_namespaces=self._agent_namespaces,
            condition_managers=agents.managers(managed) if managed else (),
            now=now(),
        )
