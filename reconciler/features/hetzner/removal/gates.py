"""How far a removal has come. It is stored on the successor, or without one on the claim itself."""

from typing import Literal

import attrs
import msgspec

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Claim, Time
from reconciler.features.hetzner.removal.workloads import Workload
from reconciler.kube.events import Event
from reconciler.kube.objects import View
from reconciler.loop.steps import Step, Update


class Gate(View, frozen=True, omit_defaults=True):
    phase: Literal["Waiting", "Draining", "Recovering", "Soaking", "Passed", "Failed"]
    """`Waiting`: we have deleted the claim, but it is not its turn yet."""
    workloads: tuple[Workload, ...] = ()
    node: str = ""
    """The old node."""
    pods_left: int = 0
    """On the old node, at `since`. A drain that still evicts pods has not timed out."""
    since: Time | None = None
    """When the timeout began."""
    soaking_since: Time | None = None
    began: Time | None = None
    """When the drain did."""
    alone: bool = False
    """No other node may go meanwhile."""
    proved: bool = False
    """When it passed, one of its workloads had a ready pod on a new node."""

    @property
    def open(self) -> bool:
        return self.phase in ("Draining", "Recovering", "Soaking")


def of_successor(claim: Claim) -> Gate | None:
    """The gate of the node that this claim replaces. An unreadable one proves nothing."""
    return _read(claim, keys.GATE, Gate("Failed"))


def of_removal(claim: Claim) -> Gate | None:
    """The gate of a claim that goes without a successor. An unreadable one gives no turn."""
    return _read(claim, keys.REMOVAL, Gate("Waiting"))


def _read(claim: Claim, key: str, unreadable: Gate) -> Gate | None:
    if key not in claim.annotations:
        return None
    try:
        return msgspec.json.decode(claim.annotations[key], type=Gate)
    except msgspec.DecodeError:
        return unreadable


@attrs.frozen(kw_only=True, eq=False)
class WriteGate(Update):
    gate: Gate | None
    """Companion mode takes it from here, and stores it on the pool."""


def write(claim: Claim, key: str, gate: Gate | None, event: Event | None = None) -> Step:
    return WriteGate(
        target=claim,
        gate=gate,
        changes={"metadata": {"annotations": {key: gate and msgspec.json.encode(gate).decode()}}},
        reason="GateOutdated",
        message=f"its health gate is {f'recorded as {gate.phase}' if gate else 'removed'}",
        minor=True,
        event=event,
    )
