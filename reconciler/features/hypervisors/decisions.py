"""The plan for one Node and its Hypervisor."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime

import attrs

from reconciler.features.hypervisors import changes
from reconciler.features.hypervisors.views import AGENT_PODS_EVICTED, Hypervisor, Node
from reconciler.kube import conditions
from reconciler.kube.objects import JSON, Key, Meta
from reconciler.loop.findings import Finding, State
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Create, Step, Update, UpdateStatus
from reconciler.words import clipped

# Upstream's name. One that starts with `kubectl` would get the Hypervisor marked as tainted.
_MANAGER = "hypervisor"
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
    now: datetime


def decide(seen: Snapshot) -> Plan:
    if (hypervisor := seen.hypervisor) is None:
        return Plan(subjects=[seen.node], steps=list(_create(seen)))
    return Plan(
        subjects=[hypervisor, seen.node],
        steps=[*_update(seen, hypervisor), *_update_status(seen, hypervisor)],
        findings=list(_held_back(seen, hypervisor)),
        recheck=_AGENT_POLL_SECONDS if seen.agents else None,
    )


def _create(seen: Snapshot) -> Iterator[Step]:
    if body := changes.creation(seen.node, seen.label_keys):
        spec = body["spec"]
        fields = ", ".join(f"{name} {_shown(spec[name])}" for name in _SHOWN if name in spec)
        # Without our field manager, so that it does not come to own the defaults.
        yield Create(view=Hypervisor, body=body, reason="Missing", message=f"created with {fields}")
        yield from _update_status(seen, Hypervisor(Meta(seen.node.name)), minor=True)


def _update(seen: Snapshot, hypervisor: Hypervisor) -> Iterator[Step]:
    if patch := changes.update(seen.node, hypervisor, seen.label_keys):
        words = [
            *_differences("spec.", changes.stored_spec(hypervisor), patch.get("spec", {})),
            *_differences("label ", hypervisor.labels, patch.get("metadata", {}).get("labels", {})),
        ]
        yield Update(
            target=hypervisor,
            changes=patch,
            manager=_MANAGER,
            reason="OutOfSync",
            message="; ".join(words),
        )


def _update_status(seen: Snapshot, hypervisor: Hypervisor, minor: bool = False) -> Iterator[Step]:
    if status := changes.status_update(seen.node, hypervisor, seen.agents, seen.now):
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
            manager=_MANAGER,
            reason="OutOfSync",
            message="; ".join(words),
            minor=minor,
        )


def _held_back(seen: Snapshot, hypervisor: Hypervisor) -> Iterator[Finding]:
    if changes.spec_is_frozen(hypervisor) and (spec := changes.spec_changes(seen.node, hypervisor)):
        skipped = "; ".join(_differences("spec.", changes.stored_spec(hypervisor), spec))
        yield Finding(
            hypervisor.ref,
            State.HELD,
            "SpecFrozen",
            f"maintenance is termination, so this is skipped: {skipped}",
            advice="nothing, unless the node is to stay: then set spec.maintenance to ha",
        )
    if seen.agents:
        yield Finding(
            hypervisor.ref,
            State.WAITING,
            "AgentPodsRunning",
            changes.agents_message(seen.agents),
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
