import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from reconciler.features.teardown import bundle, inventory, views
from reconciler.features.teardown.controller import MoveReconciler
from reconciler.features.teardown.decisions import MOVE_SETTINGS, STOP_OPERATOR
from reconciler.features.teardown.settings import BUNDLE, TeardownSettings
from reconciler.features.teardown.snapshot import operator_warning
from reconciler.features.teardown.status import REMOVED_CONDITION, UNSUPPORTED, unsupported
from reconciler.features.teardown.views import (
    HIVE,
    HIVE_CONFIGS,
    HiveConfig,
)
from reconciler.kube import conditions, errors
from reconciler.kube.client import Client
from reconciler.kube.kinds import DEPLOYMENTS, NAMESPACES, PODS, REPLICA_SETS
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import Meta, Ref, metadata_view
from reconciler.kube.owners import owned_view, without_owners
from reconciler.kube.selectors import Selector
from reconciler.loop.context import Context
from reconciler.loop.feature import READ, Check, Feature, Mark, Right
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.prerequisites import first_blocker
from reconciler.words import counted

_BUNDLED = Selector.of(views.BUNDLE_LABEL)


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
        self._move = MoveReconciler(settings, ctx)

    def rights(self) -> Iterator[Right]:
        yield Right(HIVE_CONFIGS, READ)
        yield Right(HIVE_CONFIGS, ("patch",), "status")
        yield Right(NAMESPACES, (*READ, "create"))
        targets = [each.target for each in self._move.configs] or [views.DEFAULT_TARGET]
        for name in sorted({*targets, *(each.name for each in self._move.labelled)}):
            yield Right(NAMESPACES, ("patch",), name=name)
        yield Right(DEPLOYMENTS, ("list", "watch"))
        yield Right(REPLICA_SETS, ("list", "watch"))
        yield Right(PODS, ("list", "watch"))
        for entry in inventory.HIVE:
            yield Right(entry.resource, ("get", "delete"), name=entry.name)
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
        for config in self._move.configs:
            former = sum(each.name != config.target for each in self._move.labelled)
            return f"target {config.target}, {counted(former, 'former namespace')}"
        return f"no HiveConfig named {HIVE.name}"

    async def preview(self) -> Iterable[Finding]:
        """Adds the bundle's objects that go with a deleted HiveConfig, since no store has them."""
        found = list(await super().preview())
        deleted = self.ctx.unedited.get(Ref(HIVE_CONFIGS, HIVE))
        if not (isinstance(deleted, HiveConfig) and self._move.stored() is None):
            return found
        message = f"goes with {deleted.ref}"
        for resource in bundle.KINDS if self.settings.bundle else ():
            try:
                applied = await self.ctx.api.list(metadata_view(resource), labels=_BUNDLED)
            except errors.Forbidden:
                unseen = f"any {resource.kind} of the bundle {message}, but you may not list those"
                found.append(Finding(deleted.ref, State.WAITING, "OwnerDeleted", unseen))
                continue
            found += (
                Finding(each.ref, State.WAITING, "OwnerDeleted", message, Effect.DELETE)
                for each in applied
                if any(owner.uid == deleted.uid for owner in each.metadata.owner_references)
            )
        return found

    async def lead(self) -> None:
        # No store shows the bundle's files, or a hand edit to what it applied.
        while self.settings.bundle:
            await asyncio.sleep(self.settings.bundle_poll)
            self._move.controller.wake(HIVE)

    async def check(self) -> Iterable[Check]:
        if blocker := first_blocker(self.ctx.stores):
            return [Check(views.OPERATOR, "unknown", blocker)]
        if warning := operator_warning(self._move.operators):
            checks = [Check(views.OPERATOR, "failed", warning, STOP_OPERATOR)]
        else:
            checks = [Check(views.OPERATOR, "ok", "it does not run")]
        for ignored in filter(None, map(unsupported, self._move.configs)):
            checks.append(Check("HiveConfig settings", "warning", ignored.message, MOVE_SETTINGS))
        if directory := self.settings.bundle:
            checks.append(await asyncio.to_thread(self._check_bundle, directory))
        return checks

    def _check_bundle(self, directory: Path) -> Check:
        if not directory.exists():
            advice = f"set {BUNDLE} to a local copy"
            return Check("bundle", "unknown", f"{directory} does not exist here", advice)
        try:
            items = bundle.load(
                directory, self._move.configs.get(HIVE) or HiveConfig(Meta(HIVE.name))
            )
        except BadManifest as error:
            return Check("bundle", "failed", str(error), "correct the file")
        return Check("bundle", "ok", f"{len(items)} objects")

    @classmethod
    async def marks(cls, api: Client) -> Iterable[Mark]:
        with suppress(errors.KindAbsent):
            config = await api.get(HiveConfig, HIVE)
            stored = config.status.conditions if config else ()
            ours = [
                each for each in (REMOVED_CONDITION, UNSUPPORTED) if conditions.find(stored, each)
            ]
            if config and ours:
                undo = {"status": {"conditions": conditions.without(stored, *ours)}}
                return [Mark(config, f"condition {' and '.join(ours)}", undo, "status")]
        return ()

    @classmethod
    async def ties(cls, api: Client) -> Iterable[Mark]:
        """The HiveConfig owns what a bundle applied, so deleting its CRD would remove Hive."""
        if not (owners := {config.uid for config in await api.list_if_served(HiveConfig)}):
            return ()
        return [
            Mark(obj, "owner reference", patch)
            for resource in bundle.KINDS
            for obj in await api.list(owned_view(resource), labels=_BUNDLED)
            if (patch := without_owners(obj, owners))
        ]


FEATURE = Teardown
