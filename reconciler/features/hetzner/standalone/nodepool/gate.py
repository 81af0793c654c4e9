"""How far a replacement has come since its drain began. It lives in the new claim's annotation."""

from typing import Literal

import msgspec

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Claim, Time
from reconciler.kube.events import Event
from reconciler.kube.objects import Key, View
from reconciler.loop.steps import Step, Update


class Workload(View, frozen=True):
    """A ReplicaSet or StatefulSet that had pods on the old node."""

    kind: str
    namespace: str
    name: str
    uid: str
    ready: int
    """How many ready pods it is to have again."""

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)


class Gate(View, frozen=True, omit_defaults=True):
    phase: Literal["Draining", "Recovering", "Soaking", "Passed", "Failed"]
    workloads: tuple[Workload, ...] = ()
    node: str = ""
    """The old node."""
    pods_left: int = 0
    """On the old node, at `since`. A drain that still evicts pods has not timed out."""
    since: Time | None = None
    """When the timeout began."""
    soaking_since: Time | None = None

    @property
    def open(self) -> bool:
        return self.phase not in ("Passed", "Failed")


def read(claim: Claim) -> Gate | None:
    if keys.GATE not in claim.annotations:
        return None
    try:
        return msgspec.json.decode(claim.annotations[keys.GATE], type=Gate)
    except msgspec.DecodeError:
        return Gate("Failed")  # It proves nothing, so the next replacement is a canary again.


def write(claim: Claim, gate: Gate, event: Event | None = None) -> Step:
    return Update(
        target=claim,
        changes={"metadata": {"annotations": {keys.GATE: msgspec.json.encode(gate).decode()}}},
        reason="GateOutdated",
        message=f"its health gate is recorded as {gate.phase}",
        minor=True,
        event=event,
    )
