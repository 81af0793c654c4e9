"""Gathers a sandbox's `Snapshot` from the stores and a ledger."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import TypeVar

from reconciler.features.sandboxes import templates, views
from reconciler.features.sandboxes.allocation import binding, record, recycling
from reconciler.features.sandboxes.allocation.ledger import Ledger
from reconciler.features.sandboxes.sandbox import pause
from reconciler.features.sandboxes.sandbox.snapshot import Snapshot
from reconciler.features.sandboxes.status_writer import StatusSchema
from reconciler.features.sandboxes.stores import Stores
from reconciler.features.sandboxes.tasks import processes, results
from reconciler.features.sandboxes.tasks.executors import ExecutorState
from reconciler.features.sandboxes.views import InvalidSpec, Sandbox
from reconciler.kube.objects import now
from reconciler.loop.plan import MAX_STEPS

T = TypeVar("T")


def observe(
    stores: Stores,
    ledger: Ledger,
    sandbox: Sandbox,
    schema: StatusSchema,
    answers: Mapping[str, ExecutorState],
) -> Snapshot:
    ledger.settle()
    at, found, bound = now(), record.read(sandbox), ledger.binding(sandbox)
    pool = ledger.pool(sandbox.sibling(bound.pool))
    pool = None if pool is None or pool.deleting else pool
    problems: list[str] = []

    def parsed(read: Callable[[Sandbox], T]) -> T | None:
        try:
            return read(sandbox)
        except InvalidSpec as error:
            problems.append(str(error))
            return None

    def is_its_own(name: str) -> bool:
        return bool(ledger.pool_pod(sandbox.sibling(name))) and not ledger.other_holder(
            sandbox, name
        )

    def is_recycled(name: str) -> bool:
        pod = ledger.pool_pod(sandbox.sibling(name))
        if pod is None or ledger.other_holder(sandbox, name):
            return True
        return recycling.judge(ledger, pod, at).action is recycling.Action.DONE

    tasks, ended = parsed(processes.read), parsed(results.read)
    needs_template = not bound.pool and sandbox.spec.replicas > 0
    template_is_valid = not needs_template or parsed(templates.shards) is not None
    choice = None
    if bound.pool == views.ANY_POOL and binding.may_ask(sandbox, found):
        choice = parsed(lambda each: stores.choose_pool(ledger, each))
    conflicts = (
        f"pod {name} in its record belongs to BatchSandbox {other.name}"
        for name in filter(found.in_use, found.pods if bound.pool else ())
        if (other := ledger.other_holder(sandbox, name))
    )
    slots, lost = ledger.slots(sandbox), ledger.lost(sandbox)
    free = (
        index
        for index in range(sandbox.spec.replicas if needs_template else 0)
        if index not in slots
        and not ledger.has_pod(sandbox.sibling(templates.replica_name(sandbox, index)))
    )
    returning = [name for name, back in binding.holds(sandbox, found).items() if back]
    served = not stores.snapshots.absent
    seen = Snapshot(
        sandbox=sandbox,
        now=at,
        settings=stores.settings,
        schema=schema,
        problems=problems,
        record=found,
        binding=bound,
        pool=pool,
        choice=choice,
        granted=ledger.granted(sandbox),
        short=ledger.short(sandbox),
        room=ledger.room(pool) if pool else 0,
        slots=slots,
        lost=lost,
        replaceable=ledger.replaceable(sandbox) if lost else (),
        conflict=next(conflicts, ""),
        returning=returning,
        recycled=list(filter(is_recycled, returning)),
        presumed_held=list(filter(is_its_own, ledger.held_by(sandbox))) if found.error else (),
        template_is_valid=template_is_valid,
        creatable=list(islice(free, MAX_STEPS)),
        processes=tasks,
        results=ended or {},
        answers=answers,
        # A snapshot that cannot be read must not hold up the sandbox's deletion.
        pause_snapshot=stores.snapshots.get(pause.snapshot_key(sandbox))
        if served and not sandbox.deleting
        else None,
        snapshots_served=served,
    )
    if not seen.set_aside:
        stores.require_complete(sandbox.namespace)
    return seen
