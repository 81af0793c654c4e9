"""The decisions for one Node, put into words."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from reconciler.features.hypervisors import decisions
from reconciler.features.hypervisors.views import AGENT_PODS_EVICTED, HYPERVISORS, Hypervisor, Node
from reconciler.kube import conditions
from reconciler.kube.objects import JSON, Key, Ref
from reconciler.loop.findings import Effect, Finding, State


def _changes(prefix: str, old: JSON, new: JSON) -> list[str]:
    return [
        f"{prefix}{field}: {json.dumps(old.get(field))} -> {json.dumps(value)}"
        for field, value in new.items()
    ]


def missing(node: Node, label_keys: Iterable[str]) -> Iterator[Finding]:
    if body := decisions.creation(node, label_keys):
        spec = body["spec"]
        shown = ("aggregates", "customTraits", "lifecycleEnabled", "skipTests", "maintenance")
        fields = ", ".join(f"{name} {json.dumps(spec[name])}" for name in shown if name in spec)
        ref = Ref(HYPERVISORS, node.key)
        yield Finding(ref, State.PENDING, "Missing", f"created with {fields}", Effect.CREATE)


def existing(
    node: Node,
    hypervisor: Hypervisor,
    label_keys: Iterable[str],
    agents: Sequence[Key] | None,
    now: datetime,
) -> Iterator[Finding]:
    ref, stored = hypervisor.ref, hypervisor.status.conditions
    patch = decisions.update(node, hypervisor, label_keys)
    status = decisions.status_update(node, hypervisor, agents, now)
    if patch or status:
        changes = [
            *_changes("spec.", decisions.stored_spec(hypervisor), patch.get("spec", {})),
            *_changes("label ", hypervisor.labels, patch.get("metadata", {}).get("labels", {})),
        ]
        if "internalIp" in status:
            address = {"internalIp": hypervisor.status.internal_ip}
            changes += _changes("status.", address, {"internalIp": status["internalIp"]})
        changes += [
            f"condition {entry['type']}={entry['status']}"
            for entry in status.get("conditions", ())
            if entry not in stored
        ]
        yield Finding(ref, State.PENDING, "OutOfSync", "; ".join(changes), Effect.UPDATE)
    if decisions.spec_is_frozen(hypervisor) and (spec := decisions.spec_changes(node, hypervisor)):
        skipped = "; ".join(_changes("spec.", decisions.stored_spec(hypervisor), spec))
        yield Finding(
            ref,
            State.HELD,
            "SpecFrozen",
            f"maintenance is termination, so this is skipped: {skipped}",
            advice="nothing, unless the node is to stay: then set spec.maintenance to ha",
        )
    if agents:
        yield Finding(
            ref,
            State.WAITING,
            "AgentPodsRunning",
            decisions.agents_message(agents),
            advice="the offboarding taint evicts them; look at any that stays",
            since=conditions.since(stored, AGENT_PODS_EVICTED),
        )
