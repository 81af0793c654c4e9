"""The plan for the policy's parameter. manifests/components/snapshot-cpu-policy reads it."""

from collections import defaultdict
from collections.abc import Mapping

import attrs

from reconciler.features.snapshot_cpu.views import Params
from reconciler.kube.objects import PREFIX
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Update

NODES_OF = "class." + PREFIX
"""With a class after it, the annotation that names that class's nodes, with spaces between."""
COMPLETE = PREFIX + "all-classes-listed"
"""If it is "true", a node that is not listed is unclassified. Otherwise such a node passes."""

# An object's annotations may take 256 KiB in all.
_MOST_BYTES = 250 * 2**10


@attrs.frozen(kw_only=True)
class Snapshot:
    params: Params
    classes: Mapping[str, str]
    """The class that each classified node has now."""


def decide(snapshot: Snapshot) -> Plan:
    params, wanted = snapshot.params, _annotations(snapshot.classes)
    ours = {key: None for key in params.annotations if key.startswith(NODES_OF)}
    changes = {k: v for k, v in (ours | wanted).items() if params.annotations.get(k) != v}
    publish = Update(
        target=params,
        changes={"metadata": {"annotations": changes}},
        reason="ClassesChanged",
        message="the admission policy is given the nodes' classes",
        minor=True,
    )
    return Plan(subjects=[params], steps=[publish] if changes else [])


def _annotations(classes: Mapping[str, str]) -> dict[str, str]:
    """As many of the nodes as there is room for."""
    members: defaultdict[str, list[str]] = defaultdict(list)
    room = _MOST_BYTES
    for name, cpu_class in sorted(classes.items()):
        key = NODES_OF + cpu_class
        if (room := room - len(name) - 1 - (0 if key in members else len(key))) < 0:
            break
        members[key].append(name)
    listed = {key: " ".join(names) for key, names in members.items()}
    return listed | {COMPLETE: "true" if room >= 0 else "false"}


def listed_nodes(params: Params) -> set[str] | None:
    """The nodes that the policy judges. None for all."""
    if params.annotations.get(COMPLETE) == "true":
        return None
    lists = (names for key, names in params.annotations.items() if key.startswith(NODES_OF))
    return {name for names in lists for name in names.split()}
