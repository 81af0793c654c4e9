"""Gathers a sandbox's `Snapshot` from the stores and a ledger."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import TypeVar

from reconciler.features.sandboxes import limits, templates, views
from reconciler.features.sandboxes.allocation import binding, recycling
from reconciler.features.sandboxes.allocation.ledger import Ledger
from reconciler.features.sandboxes.sandbox import pause
from reconciler.features.sandboxes.sandbox.snapshot import Snapshot
from reconciler.features.sandboxes.status_writer import StatusSchema
from reconciler.features.sandboxes.stores import Stores
from reconciler.features.sandboxes.tasks import results
from reconciler.features.sandboxes.tasks.executors import ExecutorState
from reconciler.features.sandboxes.tasks.processes import Processes
from reconciler.features.sandboxes.views import InvalidSpec, Sandbox
from reconciler.kube.objects import now
from reconciler.loop.plan import MAX_STEPS

T = TypeVar("T")

# Each pod that seems gone is read live first, and a pass must end within its timeout.
_GONE_PER_PASS = 500


def observe(
    stores: Stores,
    ledger: Ledger,
    sandbox: Sandbox,
    schema: StatusSchema,
    answers: Mapping[str, ExecutorState],
) -> Snapshot:
    ledger.settle()
    moment, found, bound = now(), ledger.record(sandbox), ledger.binding(sandbox)
    pool = ledger.pool(sandbox.sibling(bound.pool))
    # Without the CRD, a Pool in the store is only a memory.
    pool = None if pool is None or pool.deleting or stores.pools.absent else pool
    pool_left_alone = bool(pool and ledger.left_alone(pool))
    pool = None if pool_left_alone else pool
    unsupported = stores.unsupported.problem(sandbox)
    invalid = stores.sandbox_problems[sandbox]
    needs_template = not bound.pool and sandbox.spec.replicas > 0
    problems = [invalid.replicas, invalid.tasks, invalid.template if needs_template else ""]
    problems = list(filter(None, problems))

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

    def recycled() -> Iterator[str]:
        gone = 0
        for name in returning:
            if (pod := ledger.pool_pod(sandbox.sibling(name))) is None:
                if (gone := gone + 1) <= _GONE_PER_PASS:
                    yield name
            elif (
                ledger.other_holder(sandbox, name)
                or recycling.judge(ledger, pod, moment).action is recycling.Action.DONE
            ):
                yield name

    ended = parsed(results.read)
    choice = None
    if bound.pool == views.ANY_POOL and binding.may_ask(sandbox, found) and not invalid.replicas:
        choice = parsed(lambda each: stores.choose_pool(ledger, each))
    (slots, conflict), lost = ledger.pods_in_use(sandbox, bound), ledger.lost(sandbox)
    free = (
        index
        for index in range(sandbox.spec.replicas if needs_template else 0)
        if index not in slots
        and not ledger.has_pod(sandbox.sibling(templates.replica_name(sandbox, index)))
    )
    returning = [name for name, back in binding.holds(sandbox, found).items() if back]
    presumed_held = filter(is_its_own, ledger.held_by(sandbox) if found.error else ())
    has_tasks = sandbox.spec.task_template is not None and not invalid.tasks
    served = not stores.snapshots.absent
    granted = ledger.granted(sandbox)
    granted_pods = (ledger.pool_pod(sandbox.sibling(name)) for name in granted)
    snapshot = Snapshot(
        sandbox=sandbox,
        now=moment,
        settings=stores.settings,
        schema=schema,
        problems=problems,
        unsupported=unsupported,
        left_alone=bool(unsupported and ledger.left_alone(sandbox)),
        record=found,
        binding=bound,
        pool=pool,
        pool_left_alone=pool_left_alone,
        choice=choice,
        granted=granted,
        granted_restarts={pod.name: pod.restarts for pod in granted_pods if pod and pod.restarts},
        short=ledger.short(sandbox),
        room=ledger.room(pool) if pool else 0,
        slots=slots,
        lost=lost,
        replaceable=ledger.replaceable(sandbox) if lost else (),
        conflict=conflict,
        returning=returning,
        recycled=list(recycled()),
        # Any more would leave the rewritten record unreadable. They are recycled as orphans.
        presumed_held=list(islice(presumed_held, limits.REPLICAS)),
        template_problem=invalid.replicas or invalid.template,
        creatable=list(islice(free, MAX_STEPS)),
        processes=Processes(sandbox.spec) if has_tasks else None,
        results=ended or {},
        answers=answers,
        # A snapshot that cannot be read must not hold up the sandbox's deletion.
        pause_snapshot=stores.snapshots.get(pause.snapshot_key(sandbox))
        if served and not sandbox.deleting
        else None,
        snapshots_served=served,
    )
    if not snapshot.set_aside:
        stores.require_complete(sandbox.namespace)
    return snapshot
