"""Gathers what a move rests on. Only the stores' part is cached, and a write confirms that."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import attrs

from reconciler.features.teardown import applying, bundle, decisions, inventory, views
from reconciler.features.teardown.settings import TeardownSettings
from reconciler.features.teardown.snapshot import Snapshot, Stored
from reconciler.features.teardown.steps import ConfirmStores
from reconciler.features.teardown.views import HIVE, Deployment, HiveConfig, Pod, ReplicaSet
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import Key, Object, V, metadata_view, now, trimmed
from reconciler.kube.selectors import named
from reconciler.kube.views import Namespace
from reconciler.loop.applier import Applied, Outdated
from reconciler.loop.batch import or_failure, read_all
from reconciler.loop.context import Context
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler
from reconciler.loop.steps import Step
from reconciler.loop.store import Store

# A pass is dozens of requests, too many to repeat every few milliseconds.
_FIRST_RETRY_SECONDS = 0.5


def _bare(obj: V) -> V:
    return trimmed(obj, finalizers=(), owner_references=())


class MoveReconciler(Reconciler[Snapshot]):
    decide = staticmethod(decisions.decide)

    def __init__(self, settings: TeardownSettings, ctx: Context) -> None:
        super().__init__(ctx, "teardown", "HiveConfig", first_retry=_FIRST_RETRY_SECONDS)
        self._settings = settings
        self.configs = ctx.watch(HiveConfig, fields=[named(HIVE.name)])
        self.operators = ctx.watch(Deployment, fields=[named(views.OPERATOR)], trim=_bare)
        self.labelled = ctx.watch(Namespace, labels=views.LABELLED)
        self._successors = ctx.watch(Deployment, fields=[named(views.CONTROLLERS)], trim=_bare)
        watch = self.controller.watch
        watch(self.configs)
        watch(self.operators, lambda _: [HIVE])
        watch(self.labelled, lambda _: [HIVE])
        watch(self._successors, lambda _: [HIVE])
        # These only wake us: the drain test reads live.
        watch(ctx.watch(Pod, labels=views.COMPONENTS, trim=_bare), self._if_former)
        watch(ctx.watch(ReplicaSet, labels=views.COMPONENTS, trim=_bare), self._if_former)

    def _if_former(self, obj: Object) -> list[Key]:
        labelled = Key("", obj.namespace) in self.labelled
        return [HIVE for config in self.configs if labelled and config.target != obj.namespace]

    def stored(self) -> Stored | None:
        if (config := self.configs.get(HIVE)) is None or config.deleting:
            return None
        return Stored(
            config=config,
            labelled=sorted(self.labelled, key=lambda each: each.name),
            operators=list(self.operators),
            successor=self._successors.get(Key(config.target, views.CONTROLLERS)),
        )

    def keys(self) -> Iterable[Key]:
        return self.configs.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        if (stored := self.stored()) is None:
            return None
        api, config, folder = self.ctx.api, stored.config, self._settings.bundle
        edited = config.ref in self.ctx.edited
        snapshot = Snapshot(stored=stored, settings=self._settings, now=now(), edited=edited)
        if not stored.may_move:
            return snapshot
        items: Sequence[bundle.Item] = ()
        absent = folder if folder and not await asyncio.to_thread(folder.exists) else None
        if folder and not absent:
            try:
                items = await asyncio.to_thread(bundle.load, folder, config)
            except BadManifest as error:
                return attrs.evolve(snapshot, items=error)
        name = Key("", config.target)
        return attrs.evolve(
            snapshot,
            items=items,
            bundle_absent=absent,
            target=self.labelled.get(name) or await or_failure(api.get(Namespace, name)),
            applied=await read_all(partial(applying.read, api), [item.ref for item in items]),
            needed=await read_all(
                lambda ref: api.get(metadata_view(ref.resource), ref.key),
                bundle.outside_needs(items),
            ),
            contents={
                each.name: await inventory.read(api, each.name, bundled=folder is not None)
                for each in stored.former
            },
            now=now(),
        )

    async def take(self, step: Step) -> Object | None:
        if not isinstance(step, ConfirmStores):
            return await super().take(step)
        api, target = self.ctx.api, step.stored.config.target
        await _catch_up(self.configs, await api.list(HiveConfig, fields=[named(HIVE.name)]))
        await _catch_up(self.operators, await api.list(Deployment, fields=[named(views.OPERATOR)]))
        await _catch_up(self.labelled, await api.list(Namespace, labels=views.LABELLED))
        if step.stored.may_move and step.stored.former and not self._settings.bundle:
            await self._successors.refresh(Key(target, views.CONTROLLERS))
        if (stored := self.stored()) is None or step.stored.outdated_by(stored):
            raise Outdated
        return None

    def follow_up(self, snapshot: Snapshot, plan: Plan, applied: Applied, /) -> Snapshot | None:
        return attrs.evolve(snapshot, failed=applied.failed, now=now()) if applied.failed else None


async def _catch_up(store: Store[Any], live: Sequence[Object]) -> None:
    versions = [{obj.key: obj.metadata.resource_version for obj in each} for each in (store, live)]
    for key in {key for key, _ in versions[0].items() ^ versions[1].items()}:
        await store.refresh(key)
