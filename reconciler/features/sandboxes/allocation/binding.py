"""Which Pool a sandbox belongs to, whatever `spec.poolRef` says now, and what it asks of it."""

from collections.abc import Iterable
from typing import NamedTuple

from reconciler.features.sandboxes import limits, views
from reconciler.features.sandboxes.allocation.record import Record
from reconciler.features.sandboxes.views import PAUSE_PHASES, Pod, Pool, Sandbox
from reconciler.words import quoted


class Binding(NamedTuple):
    pool: str = ""
    """The effective Pool: empty in template mode, `*` until one is chosen."""
    rejection: str = ""
    """Why `spec.poolRef` is not followed."""


def detaching(sandbox: Sandbox) -> bool:
    """Whether it is leaving its Pool. That is stored before any pod goes, and always finishes."""
    if views.DETACHING in sandbox.annotations:
        return True
    # OpenSandbox's controller drops the finalizer instead, and leaves the record for ever.
    spec, finalizers = sandbox.spec, sandbox.metadata.finalizers
    left = not spec.pool_ref and spec.template is not None
    return left and views.POOL_ALLOCATION not in finalizers


def bind(sandbox: Sandbox, record: Record, listed: Iterable[Pod], *, owns_pods: bool) -> Binding:
    """`listed` are the pool pods that it has; they stand in for a record that names no Pool."""
    if detaching(sandbox):
        return Binding()
    requested = sandbox.spec.pool_ref
    recorded = record.pool or next((pod.pool.name for pod in listed if pod.pool), "")
    refusal = f"spec.poolRef {quoted(requested)} cannot replace"
    if recorded and recorded != requested:
        mend = "restore spec.poolRef to the allocated Pool"
        mend += "" if requested else ", or give a valid spec.template to go on from"
        return Binding(recorded, f"{refusal} allocated Pool {quoted(recorded)}; {mend}")
    if requested and not recorded and owns_pods:
        return Binding("", f"{refusal} the pods made from spec.template; clear spec.poolRef")
    return Binding(requested)


def holds(sandbox: Sandbox, record: Record) -> dict[str, bool]:
    """The pods that it holds, and whether it is giving each back."""
    if record.error or sandbox.paused or not record.pods:
        return dict.fromkeys(record.held, False)
    ended = sandbox.deleting and views.TASK_CLEANUP not in sandbox.metadata.finalizers
    everything = ended or detaching(sandbox)
    return {name: everything or name in record.release for name in record.held}


def may_ask(sandbox: Sandbox, record: Record) -> bool:
    return not (sandbox.deleting or sandbox.paused or record.error or sandbox.phase in PAUSE_PHASES)


def replaces_lost_pods(sandbox: Sandbox, pool: Pool | None) -> bool:
    return any(
        obj and obj.annotations.get(views.REPLACE_LOST_PODS) == "true" for obj in (sandbox, pool)
    )


def need(sandbox: Sandbox, record: Record, binding: Binding, replaced: int) -> int:
    if binding.pool in ("", views.ANY_POOL) or not may_ask(sandbox, record):
        return 0
    if sandbox.spec.replicas > limits.REPLICAS:
        return 0
    return max(0, sandbox.spec.replicas - len(record.pods)) + replaced
