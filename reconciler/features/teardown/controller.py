"""One pass of a move. It remembers nothing: the namespaces' labels say what is left to do."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from reconciler.features.teardown import applying, bundle, decisions
from reconciler.features.teardown.bundle import Item
from reconciler.features.teardown.decisions import (
    CANNOT_CREATE,
    CANNOT_DEPLOY,
    CANNOT_LIST,
    CANNOT_SCRUB,
    TARGET_NOT_READY,
    Halt,
    Outcome,
)
from reconciler.features.teardown.inventory import Entry, Inventory, Step
from reconciler.features.teardown.views import (
    CONTROLLERS,
    HIVE,
    LABELLED,
    OPERATOR,
    TARGET_LABEL,
    Deployment,
    HiveConfig,
)
from reconciler.kube import errors
from reconciler.kube.objects import Key, Object, metadata_view
from reconciler.kube.selectors import named
from reconciler.kube.views import Namespace
from reconciler.loop.context import Context
from reconciler.telemetry.logs import log


class Superseded(Exception):
    """What the pass set out from no longer holds."""


@contextmanager
def _failing_as(reason: str, where: str = "") -> Iterator[None]:
    try:
        yield
    except (errors.Conflict, errors.AlreadyExists, errors.WriteRefused):
        raise
    except errors.Failure as error:
        causes = error.causes if isinstance(error, errors.ApiError) else ()
        if any(cause.reason == "NamespaceTerminating" for cause in causes):
            reason = TARGET_NOT_READY
        raise Halt(reason, f"{where}: {error}" if where else str(error)) from error


def _names(objects: Sequence[Object]) -> list[str]:
    return [f"{'paused ' * obj.paused}{obj.resource.kind} {obj.name}" for obj in objects]


class Pass:
    def __init__(self, ctx: Context, config: HiveConfig, directory: Path | None) -> None:
        self._ctx = ctx
        self._api = ctx.api
        self._config = config
        self._directory = directory
        self._inventory = Inventory(ctx.api, bundled=directory is not None)
        self._waiting: dict[str, list[str]] = {}
        self._failures: dict[str, Outcome] = {}

    async def run(self) -> Outcome:
        try:
            return await self._run()
        except Halt as halt:
            return halt.outcome

    async def _run(self) -> Outcome:
        config = self._config
        decisions.require_valid_target(config)
        items = []
        if self._directory:
            items = await asyncio.to_thread(bundle.load, self._directory, config)
        with _failing_as(CANNOT_CREATE):
            await self._claim_target()
        deferred = await self._prepare(items)
        with _failing_as(CANNOT_LIST):
            former = decisions.former(config, await self._api.list(Namespace, labels=LABELLED))
        if former and not self._directory:
            with _failing_as(CANNOT_DEPLOY):
                successor = await self._api.get(Deployment, Key(config.target, CONTROLLERS))
            decisions.require_successor(config, successor)

        # Nothing has been deleted up to here.
        stopped = [namespace for namespace in former if await self._stop(namespace)]
        drained = [namespace for namespace in stopped if await self._scrub(namespace)]
        if deferred and len(drained) == len(former):
            await self._confirm()
            for item, stamp in deferred:
                await self._apply(item, stamp)
        return decisions.outcome(config.target, self._waiting, list(self._failures.values()))

    async def _claim_target(self) -> None:
        name, labelled = self._config.target, {"labels": {TARGET_LABEL: "true"}}
        if (target := await self._api.get(Namespace, Key("", name))) is None:
            await self._api.create(Namespace, {"metadata": {"name": name, **labelled}})
        elif decisions.needs_label(target):
            await self._api.patch(target, {"metadata": labelled}, unchanged=False)
        decisions.require_usable(target)

    async def _prepare(self, items: Sequence[Item]) -> list[tuple[Item, str]]:
        """Lay the groundwork in the target. Returns the rest, rehearsed, with its stamps."""
        deferred = []
        for item in items:
            with _failing_as(CANNOT_DEPLOY, item.where):
                live = await applying.read(self._api, item)
                decisions.require_usable(live)
                if not applying.is_due(item, live):
                    continue
                stamp = await applying.rehearse(self._api, item)
            if item.ref.resource in bundle.GROUNDWORK:
                await self._apply(item, stamp)
            else:
                deferred.append((item, stamp))
        for need, item in bundle.outside_needs(items).items():
            with _failing_as(CANNOT_DEPLOY, item.where):
                found = await self._api.get(metadata_view(need.resource), need.key)
            decisions.require_present(item.ref, need, found)
        return deferred

    async def _apply(self, item: Item, stamp: str) -> None:
        with _failing_as(CANNOT_DEPLOY, item.where):
            await applying.apply(self._api, item, stamp)
        log.info("applied", object=str(item.ref))

    async def _confirm(self) -> None:
        """Before a step that cannot be undone: the spec may have changed while we worked."""
        with _failing_as(CANNOT_DEPLOY):
            live = await self._api.get(HiveConfig, HIVE)
            operators = await self._api.list(Deployment, fields=[named(OPERATOR)])
        if (
            live is None
            or (live.uid, live.target) != (self._config.uid, self._config.target)
            or live.paused
            or live.deleting
            or decisions.operator_warning(operators)
        ):
            raise Superseded

    @contextmanager
    def _on_its_own(self, namespace: Namespace, reason: str) -> Iterator[None]:
        """An error in one namespace does not stop the others."""
        try:
            with _failing_as(reason):
                yield
        except Halt as halt:
            self._failures.setdefault(namespace.name, halt.outcome)

    def _wait_for(self, namespace: Namespace, blockers: Sequence[Object]) -> bool:
        """Whether there is anything to wait for."""
        if blockers:
            self._waiting.setdefault(namespace.name, []).extend(_names(blockers))
        return bool(blockers)

    async def _stop(self, namespace: Namespace) -> bool:
        """Phase 1, and whether the namespace is drained."""
        await self._confirm()
        if namespace.paused:
            self._wait_for(namespace, [namespace])
        else:
            with self._on_its_own(namespace, CANNOT_DEPLOY):
                await self._delete(namespace, Step.WORKLOADS)
                self._wait_for(namespace, await self._delete(namespace, Step.SUPPORT))
        with self._on_its_own(namespace, CANNOT_SCRUB):
            return not self._wait_for(namespace, await self._inventory.blockers(namespace.name))
        return False

    async def _scrub(self, namespace: Namespace) -> bool:
        """Phase 2, and whether the namespace is still drained.

        What cannot be deleted keeps the label on, but does not keep the new workloads waiting.
        """
        if namespace.name in self._waiting or namespace.name in self._failures:
            return True
        await self._confirm()
        drained = True
        with self._on_its_own(namespace, CANNOT_SCRUB):
            spared = await self._delete(namespace, Step.ACCOUNTS)
            # A pod can have slipped in since the drain test; without its account no more can.
            drained = False
            if self._wait_for(namespace, await self._inventory.pods(namespace.name)):
                return False
            drained = True
            spared += await self._delete(namespace, Step.CREDENTIALS)
            spared += await self._delete(namespace, Step.POLICIES)
            if not self._wait_for(namespace, spared):
                await self._forget(namespace)
        return drained

    async def _forget(self, namespace: Namespace) -> None:
        with suppress(errors.NotFound):
            unlabelled = {"metadata": {"labels": {TARGET_LABEL: None}}}
            await self._api.patch(namespace, unlabelled, unchanged=False)
            log.info("a former namespace is clean", former=namespace.name)
            message = f"Hive is gone from the namespace {namespace.name}"
            self._ctx.events.normal(self._config, "FormerNamespaceRemoved", message)

    async def _delete(self, namespace: Namespace, step: Step) -> list[Object]:
        """Returns what was spared for being paused."""
        spared: dict[str, Object] = {}
        for entry in self._inventory.of(step):
            with suppress(errors.ApiError) if entry.best_effort else nullcontext():
                spared |= await self._delete_entry(namespace, entry)
        return list(spared.values())

    async def _delete_entry(self, namespace: Namespace, entry: Entry) -> dict[str, Object]:
        found = [obj for obj in await entry.find(self._api, namespace.name) if not obj.deleting]
        for obj in found:
            if not obj.paused:
                await self._api.delete(obj)
                log.info("deleted", object=str(obj.ref), phase=entry.step.phase)
        return {obj.uid: obj for obj in found if obj.paused}
