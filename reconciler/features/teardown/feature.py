import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from reconciler.features.teardown import bundle, decisions, inventory, views
from reconciler.features.teardown.decisions import (
    OPERATOR_RUNNING,
    REMOVED_CONDITION,
    Halt,
    Outcome,
)
from reconciler.features.teardown.explain import Preview
from reconciler.features.teardown.move import Pass, Superseded
from reconciler.features.teardown.settings import BUNDLE, TeardownSettings
from reconciler.features.teardown.views import (
    HIVE,
    HIVE_CONFIGS,
    Deployment,
    HiveConfig,
    Pod,
    ReplicaSet,
)
from reconciler.kube import conditions, errors
from reconciler.kube.client import Client
from reconciler.kube.kinds import DEPLOYMENTS, NAMESPACES, PODS, REPLICA_SETS
from reconciler.kube.objects import Key, Meta, Object, V, now, trimmed
from reconciler.kube.selectors import named
from reconciler.kube.views import Namespace
from reconciler.loop.context import Context
from reconciler.loop.feature import READ, Check, Feature, Mark, Right
from reconciler.loop.findings import Finding, State, paused
from reconciler.loop.gates import first_blocker
from reconciler.telemetry.logs import log
from reconciler.words import counted

# A pass is dozens of requests, too many to repeat every few milliseconds.
_FIRST_RETRY_SECONDS = 0.5
_STOP_OPERATOR = f"scale {views.OPERATOR} to zero, and stop whatever would scale it back"


def _bare(obj: V) -> V:
    return trimmed(obj, finalizers=(), owner_references=())


def _the_config(_obj: Object) -> list[Key]:
    return [HIVE]


class Teardown(Feature[TeardownSettings]):
    settings_class = TeardownSettings
    crd_fields: ClassVar = {
        HIVE_CONFIGS: (
            "spec.targetNamespace",
            "status.conditions",
            "status.configApplied",
            "status.observedGeneration",
        )
    }

    def __init__(self, settings: TeardownSettings, ctx: Context) -> None:
        super().__init__(settings, ctx)
        self._configs = ctx.watch(HiveConfig, fields=[named(HIVE.name)])
        self._labelled = ctx.watch(Namespace, labels=views.LABELLED)
        self._operators = ctx.watch(Deployment, fields=[named(views.OPERATOR)], trim=_bare)
        self._successors = ctx.watch(Deployment, fields=[named(views.CONTROLLERS)], trim=_bare)
        self._controller = controller = ctx.controller(
            "teardown", "HiveConfig", self._reconcile, first_retry=_FIRST_RETRY_SECONDS
        )
        controller.watch(self._configs)
        controller.watch(self._labelled, _the_config)
        controller.watch(self._operators, _the_config)
        controller.watch(self._successors, _the_config)
        # These only wake us: the drain test reads live.
        controller.watch(ctx.watch(Pod, labels=views.COMPONENTS, trim=_bare), self._if_former)
        controller.watch(
            ctx.watch(ReplicaSet, labels=views.COMPONENTS, trim=_bare), self._if_former
        )

    def _former(self) -> list[Namespace]:
        return [
            each for config in self._configs for each in decisions.former(config, self._labelled)
        ]

    def _if_former(self, obj: Object) -> list[Key]:
        return [HIVE] if any(each.name == obj.namespace for each in self._former()) else []

    def rights(self) -> Iterator[Right]:
        yield Right(HIVE_CONFIGS, READ)
        yield Right(HIVE_CONFIGS, ("patch",), "status")
        yield Right(NAMESPACES, (*READ, "create", "patch"))
        yield Right(DEPLOYMENTS, ("list", "watch"))
        yield Right(REPLICA_SETS, ("list", "watch"))
        yield Right(PODS, ("list", "watch"))
        for entry in inventory.HIVE:
            yield Right(
                entry.resource, ("get" if entry.name else "list", "delete"), name=entry.name
            )
        if self.settings.bundle:
            # Where OwnerReferencesPermissionEnforcement is on, as on OpenShift.
            yield Right(HIVE_CONFIGS, ("update",), "finalizers")
            for resource in bundle.KINDS:
                removal = ("list", "delete") if resource.namespaced else ()
                yield Right(resource, ("get", "create", "patch", *removal))
            for resource in (views.ROLES, views.CLUSTER_ROLES):
                yield Right(resource, ("bind", "escalate"))

    def scope(self) -> str:
        return f"bundle {self.settings.bundle}" if self.settings.bundle else ""

    def summary(self) -> str:
        for config in self._configs:
            return f"target {config.target}, {counted(len(self._former()), 'former namespace')}"
        return f"no HiveConfig named {HIVE.name}"

    async def lead(self) -> None:
        # No store shows the bundle's files, or a hand edit to what it applied.
        while self.settings.bundle:
            await asyncio.sleep(self.settings.bundle_poll)
            self._controller.wake(HIVE)

    async def _reconcile(self, key: Key) -> float | None:
        ctx = self.ctx
        # Live: by a stale target we would label and fill a namespace that we have just left.
        config = await ctx.api.get(HiveConfig, key)
        if config is None or config.deleting or config.paused:
            return None
        operators = await ctx.api.list(Deployment, fields=[named(views.OPERATOR)])
        if warning := decisions.operator_warning(operators):
            ctx.events.warning(config, OPERATOR_RUNNING, warning, once=True)
            return None
        try:
            outcome = await Pass(ctx, config, self.settings.bundle).run()
        except Superseded:
            return 0
        await self._record(config, outcome)
        if outcome.reason in decisions.ERRORS:
            raise errors.Failure(outcome.message)
        return None if outcome.reason == decisions.REMOVED else self.settings.retry

    async def _record(self, config: HiveConfig, outcome: Outcome) -> None:
        bundled = self.settings.bundle is not None
        if not (status := decisions.status_update(config, outcome, now(), bundled=bundled)):
            return
        await self.ctx.api.patch_status(config, status)
        log.info("the move's state changed", reason=outcome.reason, why=outcome.message)
        if outcome.reason not in (decisions.REMOVED, decisions.DRAINING):
            self.ctx.events.warning(config, *outcome, once=True)

    async def explain(self) -> Iterable[Finding]:
        config = self._configs.get(HIVE)
        if config is None or config.deleting:
            return ()
        if config.paused:
            return [paused(config)]
        if warning := decisions.operator_warning(self._operators):
            message = f"the target is {config.target}, but {warning}"
            return [
                Finding(config.ref, State.HELD, OPERATOR_RUNNING, message, None, _STOP_OPERATOR)
            ]
        successor = self._successors.get(Key(config.target, views.CONTROLLERS))
        preview = Preview(self.ctx, config, self.settings.bundle)
        return await preview.findings(list(self._labelled), successor)

    async def check(self) -> Iterable[Check]:
        if blocker := first_blocker(self.ctx.stores):
            return [Check(views.OPERATOR, "unknown", blocker)]
        if warning := decisions.operator_warning(self._operators):
            checks = [Check(views.OPERATOR, "failed", warning, _STOP_OPERATOR)]
        else:
            checks = [Check(views.OPERATOR, "ok", "it does not run")]
        if directory := self.settings.bundle:
            checks.append(await asyncio.to_thread(self._check_bundle, directory))
        return checks

    def _check_bundle(self, directory: Path) -> Check:
        if not directory.exists():
            advice = f"set {BUNDLE} to a local copy"
            return Check("bundle", "unknown", f"{directory} does not exist here", advice)
        try:
            items = bundle.load(directory, self._configs.get(HIVE) or HiveConfig(Meta(HIVE.name)))
        except Halt as halt:
            return Check("bundle", "failed", str(halt), "correct the file")
        return Check("bundle", "ok", f"{len(items)} objects")

    @classmethod
    async def marks(cls, api: Client) -> Iterable[Mark]:
        with suppress(errors.KindAbsent):
            config = await api.get(HiveConfig, HIVE)
            if config and conditions.find(stored := config.status.conditions, REMOVED_CONDITION):
                undo = {"status": {"conditions": conditions.without(stored, REMOVED_CONDITION)}}
                return [Mark(config, f"condition {REMOVED_CONDITION}", undo, "status")]
        return ()


FEATURE = Teardown
