from collections.abc import Sequence
from datetime import datetime

import attrs

from reconciler.features.hetzner.drift import classes
from reconciler.features.hetzner.kinds.views import ROLLED_OUT, NodeClass, Pool
from reconciler.features.hetzner.standalone import progress
from reconciler.features.hetzner.standalone.progress import Rollout
from reconciler.kube import conditions
from reconciler.loop.plan import Plan
from reconciler.loop.steps import UpdateStatus


@attrs.frozen(kw_only=True)
class Snapshot:
    node_class: NodeClass
    pools: Sequence[Pool]
    """Those that use it."""
    unreadable: Sequence[str] = ()
    """The names of the pools that may use it, but cannot be decoded."""
    now: datetime


def decide(snapshot: Snapshot) -> Plan:
    node_class = snapshot.node_class
    # Its validation comes first, or the two controllers would race for each new generation.
    if node_class.deleting or node_class.paused or node_class.readiness in (None, "Stale"):
        return Plan()
    stored, generation = node_class.status.conditions, node_class.metadata.generation
    changes = _rollout(snapshot).conditions()
    wanted = conditions.updated(stored, *changes, now=snapshot.now, generation=generation)
    if wanted == stored:
        return Plan()
    step = UpdateStatus(target=node_class, status={"conditions": wanted})
    return Plan(subjects=[node_class], steps=[step])


def _rollout(snapshot: Snapshot) -> Rollout:
    node_class = snapshot.node_class
    each = {pool.name: progress.recorded(pool, node_class) for pool in snapshot.pools}
    each |= dict.fromkeys(snapshot.unreadable, Rollout(0, 0, "Undecodable", "it cannot be read"))
    done, total = sum(r.done for r in each.values()), sum(r.total for r in each.values())
    stored = conditions.find(node_class.status.conditions, ROLLED_OUT) or {}
    on_record = (stored.get("status"), stored.get("observedGeneration")) == (
        "True",
        node_class.metadata.generation,
    )
    if not (node_class.ready or on_record):
        return Rollout(done, total, "NodeClassNotReady", classes.why_unready(node_class))
    unfinished = [(name, rollout) for name, rollout in sorted(each.items()) if rollout.reason]
    if not unfinished:
        return Rollout(done, total)
    name, leading = min(unfinished, key=lambda pair: not pair[1].stalled)
    stalled = leading.stalled and f"NodePool {name}: {leading.stalled}"
    return Rollout(done, total, leading.reason, stalled)
