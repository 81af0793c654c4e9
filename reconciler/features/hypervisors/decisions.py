"""The plan for one Node and its Hypervisor."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime

import attrs

from reconciler.features.hypervisors import agents, changes
from reconciler.features.hypervisors.views import (
    AGENT_PODS_EVICTED,
    FIELD_MANAGER,
    Hypervisor,
    Node,
)
from reconciler.kube import conditions
from reconciler.kube.conditions import Condition
from reconciler.kube.objects import JSON, Key, Meta
from reconciler.loop.findings import Finding, State
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Create, Step, Update, UpdateStatus
from reconciler.words import clipped

_AGENT_POLL_SECONDS = 10
_SHOWN = ("aggregates", "customTraits", "lifecycleEnabled", "skipTests", "maintenance")


@attrs.frozen(kw_only=True)
class Snapshot:
    node: Node
    hypervisor: Hypervisor | None
    label_keys: Sequence[str]
    """The Node's labels that are copied."""
    agents: Sequence[Key] | None
    """The agent pods that still run; None unless the Node is being offboarded."""
    agent_namespaces: Sequence[str] = ()
    condition_managers: Sequence[str] = ()
    """Of `AgentPodsEvicted`; read only while the Node is being offboarded."""
    now: datetime

    @property
    def foreign_false(self) -> Condition | None:
        if self.hypervisor is None or self.agents is None:
            return None
        return agents.foreign_false(self.hypervisor, self.condition_managers, self.agent_namespaces)


def decide(snapshot: Snapshot) -> Plan:
    if (hypervisor := snapshot.hypervisor) is None:
        return Plan(subjects=[snapshot.node], steps=list(_create(snapshot)))
    return Plan(
        subjects=[hypervisor, snapshot.node],
        steps=[*_update(snapshot, hypervisor), *_update_status(snapshot, hypervisor)],
        findings=list(_held_back(snapshot, hypervisor)),
        recheck=_AGENT_POLL_SECONDS if snapshot.agents else None,
    )


def _create(snapshot: Snapshot) -> Iterator[Step]:
    if body := changes.creation(snapshot.node, snapshot.label_keys):
        spec = body["spec"]
        fields = ", ".join(f"{name} {_shown(spec[name])}" for name in _SHOWN if name in spec)
        # Without our field manager, so that it does not come to own the defaults.
        yield Create(view=Hypervisor, body=body, reason="Missing", message=f"created with {fields}")
        yield from _update_status(snapshot, Hypervisor(Meta(snapshot.node.name)), minor=True)


def _update(snapshot: Snapshot, hypervisor: Hypervisor) -> Iterator[Step]:
    if patch := changes.update(snapshot.node, hypervisor, snapshot.label_keys):
        words = [
            *_differences("spec.", changes.stored_spec(hypervisor), patch.get("spec", {})),
            *_differences("label ", hypervisor.labels, patch.get("metadata", {}).get("labels", {})),
        ]
        yield Update(
            target=hypervisor,
            changes=patch,
            manager=FIELD_MANAGER,
            reason="OutOfSync",
            message="; ".join(words),
        )


def _update_status(
    snapshot: Snapshot, hypervisor: Hypervisor, minor: bool = False
) -> Iterator[Step]:
    # Even our own False must not replace another's, since we would raise it later.
    running = None if snapshot.foreign_false else snapshot.agents
    if status := changes.status_update(snapshot.node, hypervisor, running, snapshot.now):
        stored = hypervisor.status
        address = {name: value for name, value in status.items() if name == "internalIp"}
        words = _differences("status.", {"internalIp": stored.internal_ip}, address) + [
            f"condition {entry['type']}={entry['status']}"
            for entry in status.get("conditions", ())
            if entry not in stored.conditions
        ]
        yield UpdateStatus(
            target=hypervisor,
            status=status,
            manager=FIELD_MANAGER,
            reason="OutOfSync",
            message="; ".join(words),
            minor=minor,
        )


def _held_back(snapshot: Snapshot, hypervisor: Hypervisor) -> Iterator[Finding]:
    if changes.spec_is_frozen(hypervisor) and (
        spec := changes.spec_changes(snapshot.node, hypervisor)
    ):
        skipped = "; ".join(_differences("spec.", changes.stored_spec(hypervisor), spec))
        yield Finding(
            hypervisor.ref,
            State.HELD,
            "SpecFrozen",
            f"maintenance is termination, so this is skipped: {skipped}",
            advice="nothing, unless the node is to stay: then set spec.maintenance to ha",
        )
    if theirs := snapshot.foreign_false:
        yield Finding(
            hypervisor.ref,
            State.WAITING,
            "AgentPodsReportedElsewhere",
            f"another controller set {AGENT_PODS_EVICTED}=False: {clipped(str(theirs))}",
            advice="that controller raises it; if it has gone for good, remove the condition",
            since=conditions.since(hypervisor.status.conditions, AGENT_PODS_EVICTED),
        )
    elif snapshot.agents:
        yield Finding(
            hypervisor.ref,
            State.WAITING,
            "AgentPodsRunning",
            changes.agents_message(snapshot.agents),
            advice="the offboarding taint evicts them; look at any that stays",
            since=conditions.since(hypervisor.status.conditions, AGENT_PODS_EVICTED),
        )


def _differences(prefix: str, old: JSON, new: JSON) -> list[str]:
    return [
        f"{prefix}{field}: {_shown(old.get(field))} -> {_shown(value)}"
        for field, value in new.items()
    ]


def _shown(value: object) -> str:
    return clipped(json.dumps(value))
