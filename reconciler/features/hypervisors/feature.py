from collections.abc import Iterable, Iterator
from typing import ClassVar

from msgspec.structs import replace

from reconciler.features.hypervisors import decisions, explain, views
from reconciler.features.hypervisors.settings import HypervisorSettings
from reconciler.features.hypervisors.views import HYPERVISORS, Hypervisor, Node, Pod
from reconciler.kube.kinds import NODES, PODS
from reconciler.kube.objects import Key, V, now, trimmed
from reconciler.kube.selectors import Field, Selector
from reconciler.loop.context import Context
from reconciler.loop.feature import READ, Feature, Right
from reconciler.loop.findings import Finding, paused
from reconciler.words import counted

# Upstream's name. One that starts with `kubectl` would get the Hypervisor marked as tainted.
_MANAGER = "hypervisor"
_AGENT_POLL_SECONDS = 10
_ANNOTATIONS = (views.AGGREGATES, views.CUSTOM_TRAITS)


class Hypervisors(Feature[HypervisorSettings]):
    settings_class = HypervisorSettings
    crd_fields: ClassVar = {
        HYPERVISORS: (
            "spec.aggregates",
            "spec.customTraits",
            "spec.lifecycleEnabled",
            "spec.skipTests",
            "spec.maintenance",
            "status.internalIp",
            "status.conditions",
        )
    }

    def __init__(self, settings: HypervisorSettings, ctx: Context) -> None:
        super().__init__(settings, ctx)
        selected = (term.key for term in settings.selector.requirements)
        self._label_keys = (*views.COPIED_LABELS, *selected)
        self._read_labels = (*self._label_keys, views.LIFECYCLE)
        compute = Selector.parse(views.VIRT_DRIVER) & settings.selector
        self._nodes = ctx.watch(Node, labels=compute, trim=self._trim_node)
        self._hypervisors = ctx.watch(Hypervisor, trim=self._trim)
        controller = ctx.controller("hypervisors", "Node", self._reconcile, one_pass=True)
        controller.watch(self._nodes)
        controller.watch(self._hypervisors)

    def _trim(self, obj: V) -> V:
        return trimmed(obj, labels=self._read_labels, annotations=_ANNOTATIONS, owner_references=())

    def _trim_node(self, node: Node) -> Node:
        status = views.NodeStatus(
            tuple([each for each in node.status.addresses if each.type == "InternalIP"]),
            tuple([each for each in node.status.conditions if each.type == views.TERMINATING]),
        )
        return replace(self._trim(node), status=status)

    def rights(self) -> Iterator[Right]:
        yield Right(NODES, READ)
        yield Right(HYPERVISORS, (*READ, "create", "patch"))
        yield Right(HYPERVISORS, ("patch",), "status")
        for namespace in self.settings.agent_namespaces:
            yield Right(PODS, ("list",), namespace=namespace)

    def scope(self) -> str:
        return str(self.settings.selector)

    def summary(self) -> str:
        nodes, hypervisors = len(self._nodes), len(self._hypervisors)
        return f"{counted(nodes, 'Node')}, {counted(hypervisors, 'Hypervisor')}"

    async def _reconcile(self, key: Key) -> float | None:
        api = self.ctx.api
        node, hypervisor = self._nodes.get(key), self._hypervisors.get(key)
        if node is None or node.paused or (hypervisor and hypervisor.paused):
            return None
        if hypervisor is None:
            if (body := decisions.creation(node, self._label_keys)) is None:
                return None
            # Without our field manager, so that it does not come to own the defaults.
            hypervisor = await api.create(Hypervisor, body)
        if patch := decisions.update(node, hypervisor, self._label_keys):
            hypervisor = await api.patch(hypervisor, patch, manager=_MANAGER)
        agents = await self._agents(node, hypervisor)
        if status := decisions.status_update(node, hypervisor, agents, now()):
            await api.patch_status(hypervisor, status, manager=_MANAGER)
        return _AGENT_POLL_SECONDS if agents else None

    async def _agents(self, node: Node, hypervisor: Hypervisor) -> list[Key] | None:
        namespaces = self.settings.agent_namespaces
        if not namespaces or not decisions.is_offboarding(node, hypervisor):
            return None
        here = [Field("spec.nodeName", node.name)]
        pods = [p for each in namespaces for p in await self.ctx.api.list(Pod, each, fields=here)]
        return decisions.running_agents(pods)

    async def explain(self) -> Iterable[Finding]:
        found: list[Finding] = []
        at = now()
        async for node in self._nodes.unhurried():
            if (key := node.key) in self._hypervisors.broken:
                continue
            hypervisor = self._hypervisors.get(key)
            if node.paused or (hypervisor and hypervisor.paused):
                found += [paused(obj) for obj in (node, hypervisor) if obj and obj.paused]
            elif hypervisor is None:
                found += explain.missing(node, self._label_keys)
            else:
                agents = await self._agents(node, hypervisor)
                found += explain.existing(node, hypervisor, self._label_keys, agents, at)
        return found


FEATURE = Hypervisors
