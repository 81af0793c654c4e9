"""Whose `AgentPodsEvicted=False` it is.

Upstream's operator deletes the Nova service once the condition is True. It writes the condition
too, and may look in more namespaces than we do, so a False that is not ours must stand.
"""

import re
from collections.abc import Collection

from reconciler.features.hypervisors.views import AGENT_PODS_EVICTED, FIELD_MANAGER, Hypervisor
from reconciler.kube import conditions
from reconciler.kube.conditions import Condition
from reconciler.kube.managed_fields import Managed

_MESSAGE = re.compile(r"(\d{1,9}) agent pod\(s\) still running on node: (.*)")
_ENTRY = f'k:{{"type":"{AGENT_PODS_EVICTED}"}}'


def managers(managed: Managed) -> list[str]:
    """Who last changed the condition. Empty if the CRD keeps the list as one value."""
    return [
        entry.manager
        for entry in managed.metadata.managed_fields
        if {"f:status", "f:reason", "f:message"}
        & entry.fields_v1.get("f:status", {}).get("f:conditions", {}).get(_ENTRY, {}).keys()
    ]


def foreign_false(
    hypervisor: Hypervisor, written_by: Collection[str], namespaces: Collection[str]
) -> Condition | None:
    """The stored condition, if it is False and we cannot have written it."""
    stored = conditions.read(hypervisor.status.conditions, AGENT_PODS_EVICTED)
    if stored is None or stored.status != "False":
        return None
    # Upstream has our field manager and our wording. Its False can be told from ours only by the
    # pods that it names; if we see all of those, it would raise the condition when we do.
    parsed = _MESSAGE.fullmatch(stored.message)
    pods = parsed[2].split(", ") if parsed else []
    ours = (
        parsed is not None
        and int(parsed[1]) == len(pods)
        and all(pod.partition("/")[0] in namespaces for pod in pods)
        and all(manager == FIELD_MANAGER for manager in written_by)
    )
    return None if ours else stored
