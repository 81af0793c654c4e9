"""What a Node asks of its Hypervisor.

A key that is present on the Node wins. One that is absent leaves its field to another owner.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

from reconciler.features.hypervisors.views import (
    AGENT_PODS_EVICTED,
    AGGREGATES,
    CUSTOM_TRAITS,
    EVICTING,
    LIFECYCLE,
    OFFBOARDING,
    TERMINATING,
    TERMINATION,
    ZONE,
    Hypervisor,
    Node,
    Pod,
)
from reconciler.kube.conditions import Condition, status_of, updated
from reconciler.kube.kinds import FINISHED_PHASES
from reconciler.kube.objects import JSON, Key, only
from reconciler.kube.taints import has_taint

# The false ones are sent too: left out, the CRD would default two of them to true.
_INITIAL_SPEC: JSON = {
    "highAvailability": True,
    "installCertificate": True,
    "lifecycleEnabled": False,
    "evacuateOnReboot": False,
    "skipTests": False,
    "reboot": False,
    "createCertManagerCertificate": False,
    "aggregates": [],
    "customTraits": [],
    "allowedProjects": [],
}


def _distinct(items: Iterable[str]) -> list[str]:
    return [item for item in dict.fromkeys(items) if item]


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def _wanted_spec(node: Node) -> JSON:
    spec: JSON = {}
    labels, annotations = node.labels, node.annotations
    if AGGREGATES in annotations:
        spec["aggregates"] = _distinct([*_items(annotations[AGGREGATES]), labels.get(ZONE, "")])
    if CUSTOM_TRAITS in annotations:
        spec["customTraits"] = _distinct(_items(annotations[CUSTOM_TRAITS]))
    if LIFECYCLE in labels:
        spec |= {"lifecycleEnabled": True, "skipTests": labels[LIFECYCLE] == "skip-tests"}
    return spec


def creation(node: Node, label_keys: Iterable[str]) -> JSON | None:
    """The Hypervisor to create, or None while the Node waits for its dependents to go."""
    if "foregroundDeletion" in node.metadata.finalizers:
        return None
    spec = _INITIAL_SPEC | _wanted_spec(node)
    if node.terminating:
        spec["maintenance"] = TERMINATION
    metadata = {
        "name": node.name,
        "labels": only(node.labels, label_keys),
        "ownerReferences": [node.as_owner()],
    }
    return {"metadata": metadata, "spec": spec}


def stored_spec(hypervisor: Hypervisor) -> JSON:
    """The fields that we copy. Upstream keeps repeats and empty items; those are no difference."""
    spec = hypervisor.spec
    return {
        "aggregates": _distinct(spec.aggregates),
        "customTraits": _distinct(spec.custom_traits),
        "lifecycleEnabled": spec.lifecycle_enabled,
        "skipTests": spec.skip_tests,
    }


def spec_changes(node: Node, hypervisor: Hypervisor) -> JSON:
    stored = stored_spec(hypervisor)
    return {field: value for field, value in _wanted_spec(node).items() if stored[field] != value}


def spec_is_frozen(hypervisor: Hypervisor) -> bool:
    """The CRD refuses spec changes in this state."""
    return hypervisor.spec.maintenance == TERMINATION


def update(node: Node, hypervisor: Hypervisor, label_keys: Iterable[str]) -> JSON:
    """The merge patch for labels and spec; empty if there is nothing to change."""
    patch: JSON = {}
    present = hypervisor.labels
    wanted = only(node.labels, label_keys)
    if labels := {key: value for key, value in wanted.items() if present.get(key) != value}:
        patch["metadata"] = {"labels": labels}
    if not spec_is_frozen(hypervisor) and (spec := spec_changes(node, hypervisor)):
        patch["spec"] = spec
    return patch


def is_offboarding(node: Node, hypervisor: Hypervisor) -> bool:
    return (
        hypervisor.spec.maintenance == TERMINATION
        and status_of(hypervisor.status.conditions, EVICTING) == "False"
        and has_taint(node.spec.taints, OFFBOARDING)
    )


def running_agents(pods: Iterable[Pod]) -> list[Key]:
    """The pods that the offboarding taint has yet to remove."""
    return sorted(
        (
            pod.key
            for pod in pods
            if pod.status.phase not in FINISHED_PHASES
            and not any(
                toleration.toleration_seconds is None and toleration.tolerates(OFFBOARDING)
                for toleration in pod.spec.tolerations
            )
        ),
        key=str,
    )


def agents_message(agents: Sequence[Key]) -> str:
    return f"{len(agents)} agent pod(s) still running on node: {', '.join(map(str, agents))}"


def status_update(
    node: Node, hypervisor: Hypervisor, agents: Sequence[Key] | None, now: datetime
) -> JSON:
    """The status fields to change. `agents` is None unless they are being waited for."""
    changes: JSON = {}
    status = hypervisor.status
    addresses = [each.address for each in node.status.addresses if each.type == "InternalIP"]
    if addresses and status.internal_ip not in addresses:
        changes["internalIp"] = addresses[0]

    wanted = []
    # A `True` that upstream wrote has its own wording, and rewording it would start a fight.
    if node.terminating and status_of(status.conditions, TERMINATING) != "True":
        wanted.append(Condition(TERMINATING, "True", TERMINATING, "Node is terminating"))
    if agents:
        message = agents_message(agents)
        wanted.append(Condition(AGENT_PODS_EVICTED, "False", "AgentPodsRunning", message))
    elif agents is not None:
        message = "No agent pods are running on this node"
        wanted.append(Condition(AGENT_PODS_EVICTED, "True", "NoAgentPods", message))
    if (conditions := updated(status.conditions, *wanted, now=now)) != status.conditions:
        changes["conditions"] = conditions
    return changes
