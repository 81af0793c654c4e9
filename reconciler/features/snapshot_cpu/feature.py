from collections.abc import Awaitable, Callable, Iterable, Iterator

from reconciler.features.snapshot_cpu import gates, last_nodes, marks
from reconciler.features.snapshot_cpu.admission import Judge
from reconciler.features.snapshot_cpu.classmap.controller import (
    ClassMapReconciler,
    RuleMapReconciler,
)
from reconciler.features.snapshot_cpu.gates import Enforcement, EnforcementWatch
from reconciler.features.snapshot_cpu.node.controller import NodeReconciler
from reconciler.features.snapshot_cpu.params.controller import ParamsReconciler
from reconciler.features.snapshot_cpu.pod.controller import PodReconciler
from reconciler.features.snapshot_cpu.settings import DEFAULT_NODE, SnapshotSettings
from reconciler.features.snapshot_cpu.stores import Stores
from reconciler.features.snapshot_cpu.views import Node, Params
from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.kinds import CONFIG_MAPS, NODES, PODS, VALIDATING_WEBHOOKS
from reconciler.loop.context import Context
from reconciler.loop.feature import READ, Check, Feature, Mark, Right
from reconciler.loop.findings import Finding, State
from reconciler.loop.prerequisites import first_blocker
from reconciler.telemetry.logs import log
from reconciler.turns import in_turns
from reconciler.words import counted, some


class SnapshotCpu(Feature[SnapshotSettings]):
    settings_class = SnapshotSettings
    _stop_webhook: Callable[[], Awaitable[None]] | None = None

    def __init__(self, settings: SnapshotSettings, ctx: Context) -> None:
        super().__init__(settings, ctx)
        self._stores = Stores(settings, ctx)
        self._enforcement = EnforcementWatch(ctx)
        self._class_map = ClassMapReconciler(self._stores, ctx)
        RuleMapReconciler(self._stores, ctx)
        name = settings.policy_params
        self._params = ParamsReconciler(self._stores, ctx, name) if name else None
        NodeReconciler(self._stores, ctx)
        PodReconciler(self._stores, ctx, settings.reassert)

    def rights(self) -> Iterator[Right]:
        yield Right(NODES, (*READ, "patch"))
        yield Right(PODS, READ)
        yield Right(PODS, ("patch",), "status")
        yield Right(CONFIG_MAPS, READ, namespace=self.ctx.namespace)
        if name := self.settings.policy_params:
            yield Right(Params.resource, (*READ, "patch"), namespace=self.ctx.namespace, name=name)
        for resource in (VALIDATING_WEBHOOKS, gates.POLICIES, gates.BINDINGS):
            yield Right(resource, ("list", "watch"))

    def scope(self) -> str:
        named = (f"{node}={value}" for node, value in self.settings.by_variable.items())
        return ", ".join([*named, f"ConfigMap {self.settings.config_map}"])

    def summary(self) -> str:
        classes = self._stores.classes
        nodes = sum(bool(classes.eventual(node)) for node in self._stores.nodes)
        pods = len(self._stores.pods)
        return f"{counted(nodes, 'classified Node')}, {counted(pods, 'classified Pod')}"

    async def _classified(self) -> list[Node]:
        classes = self._stores.classes
        return [node async for node in in_turns(self._stores.nodes) if classes.eventual(node)]

    def _left_open(self, found: Enforcement, nodes: list[Node]) -> list[Node]:
        covered = found.covered(self._params.params if self._params else None)
        return [] if covered is None else [node for node in nodes if node.name not in covered]

    async def notices(self) -> Iterable[Finding]:
        return [*await self._unenforced(), *last_nodes.lost_classes(self._stores, self.ctx)]

    async def lead(self) -> None:
        if self.settings.by_variable:  # No event tells of a Node that a variable names in vain.
            self._class_map.controller.wake(self._stores.class_map_key)

    async def _unenforced(self) -> list[Finding]:
        if not (classified := await self._classified()):
            return []
        try:
            left_open = self._left_open(await self._enforcement.read(), classified)
        except errors.Failure as error:
            advice = "run `reconciler check`"
            return [Finding(None, State.UNKNOWN, "GatesUnknown", str(error), advice=advice)]
        return [
            Finding(
                node.ref, State.WARNING, "NotEnforced", gates.NOT_ENFORCED, advice=gates.ENFORCE
            )
            for node in left_open
        ]

    async def check(self) -> Iterable[Check]:
        subject = "snapshot admission"
        try:
            found = await self._enforcement.read()
        except errors.Failure as error:
            return [Check(subject, "unknown", str(error))]
        if blocker := first_blocker(self.ctx.stores):
            coverage = Check(subject, "unknown", blocker)
        elif left_open := self._left_open(found, await self._classified()):
            message = f"{some(node.name for node in left_open)}: {gates.NOT_ENFORCED}"
            coverage = Check(subject, "warning", message, gates.ENFORCE)
        else:
            coverage = Check(subject, "ok", "a gate covers every classified node")
        return [*found.hazards(), coverage]

    @classmethod
    async def marks(cls, api: Client) -> Iterable[Mark]:
        return await marks.marks(api)

    async def serve(self) -> None:
        settings, ctx = self.settings, self.ctx
        if settings.cpu_class and not settings.node:
            log.warning("VK_NODE_NAME is not set; using the default node", node=DEFAULT_NODE)
        if settings.webhook_address and settings.webhook_cert_dir:
            from reconciler.features.snapshot_cpu.webhook import Webhook

            webhook = Webhook(Judge(self._stores, ctx.api, ctx.namespace), ctx)
            self._stop_webhook = webhook.stop
            await webhook.serve(settings.webhook_address, settings.webhook_cert_dir)

    async def stop_serving(self) -> None:
        if self._stop_webhook:
            await self._stop_webhook()


FEATURE = SnapshotCpu
