"""Node selector requirements, as Karpenter reads them."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence

from reconciler.features.hetzner.kinds import keys, labels
from reconciler.features.hetzner.kinds.specs import Requirement

_COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt, "Gte": operator.ge, "Lte": operator.le}
_KUBERNETES_DOMAIN = re.compile(r"([^/]+\.)?(kubernetes|k8s)\.io/")
# Kubernetes leaves these domains to whoever runs the cluster, so they state no fact.
_ASSIGNABLE = re.compile(
    r"([^/]+\.)?((node|node-role|node-restriction)\.kubernetes|kops\.k8s)\.io/(?!windows-build$)"
)


def admits(requirement: Requirement, value: str | None) -> bool:
    """Whether a label's value, or None for its absence, meets the requirement."""
    match requirement.operator, requirement.values:
        case "In", values:
            return value in values
        case "NotIn", values:
            return value not in values
        case "Exists", _:
            return value is not None
        case "DoesNotExist", _:
            return value is None
        case name, [bound] if name in _COMPARISONS and value and _integers(value, bound):
            return bool(_COMPARISONS[name](int(value), int(bound)))
    return False


def unmet(requirements: Iterable[Requirement], tags: Mapping[str, str]) -> Requirement | None:
    return next((each for each in requirements if not admits(each, value_of(each.key, tags))), None)


def value_of(key: str, tags: Mapping[str, str]) -> str | None:
    """A label's value. Of two keys for one fact, the one that always came from the server wins."""
    return tags.get(keys.SAME_AS.get(key, key), tags.get(key))


def unknowable(requirement: Requirement, template_labels: Mapping[str, str]) -> str | None:
    """Why only an invented fact about the server could meet the requirement, if that is so."""
    key = requirement.key
    if key in keys.OFFERED or not _KUBERNETES_DOMAIN.match(key) or _ASSIGNABLE.match(key):
        return None
    if admits(requirement, template_labels.get(key)):
        return None
    return f"the requirement on {key} cannot be met: Hetzner tells no such fact about a server"


def malformed(requirement: Requirement) -> str | None:
    key, name, values = requirement.key, requirement.operator, requirement.values
    if name in _COMPARISONS:
        if len(values) != 1 or not _integers(*values) or int(values[0]) < 0:
            return f"{name} on {key!r} needs exactly one whole number"
    elif name not in ("In", "NotIn", "Exists", "DoesNotExist"):
        return f"{name!r} on {key!r} is not an operator"
    elif name == "In" and not values:
        return f"In on {key!r} needs a value"
    return next(filter(None, (labels.malformed(key, value) for value in ("", *values))), None)


def witness(requirements: Sequence[Requirement], key: str) -> str | None:
    """A value for a custom label that meets every requirement on it; None if it needs none."""
    on_key = [each for each in requirements if each.key == key]
    listed = [value for each in on_key for value in each.values]
    nearby = [
        str(int(v) + step) for v in listed if _integers(v) for step in (1, -1) if int(v) + step >= 0
    ]
    for value in (None, *listed, *nearby, "true"):
        if all(admits(each, value) for each in on_key):
            return value
    return None


def _integers(*texts: str) -> bool:
    return all(re.fullmatch(r"-?[0-9]{1,18}", text) for text in texts)
