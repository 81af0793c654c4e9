"""Reading and writing the conditions and requirements of Karpenter's objects."""

import operator
from collections.abc import Iterable, Mapping

from fakes.cluster.kube import Object
from fakes.kubelet.statuses import timestamp

POOL = "karpenter.sh/nodepool"
CLASS = "karpenter.hetzner.cloud/hcloudnodeclass"
FAMILY = "karpenter.hetzner.cloud/server-family"
TYPE = "node.kubernetes.io/instance-type"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
CSI_LOCATION = "csi.hetzner.cloud/location"
ARCH = "kubernetes.io/arch"
HASH = "karpenter.sh/nodepool-hash"
HASH_VERSION = f"{HASH}-version"
FINALIZER = "karpenter.sh/termination"
DISRUPTED = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}

ALIASES = {
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
    "beta.kubernetes.io/arch": ARCH,
    "beta.kubernetes.io/os": "kubernetes.io/os",
    "beta.kubernetes.io/instance-type": TYPE,
}
_COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt, "Gte": operator.ge, "Lte": operator.le}


def name(obj: Object) -> str:
    return obj["metadata"]["name"]


def labels(obj: Object) -> dict[str, str]:
    return obj.get("metadata", {}).get("labels", {})


def annotations(obj: Object) -> dict[str, str]:
    return obj.get("metadata", {}).get("annotations", {})


def is_deleting(obj: Object) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def condition(obj: Object, kind: str) -> Object:
    return next((c for c in obj.get("status", {}).get("conditions", ()) if c["type"] == kind), {})


def has(obj: Object | None, kind: str) -> bool:
    return obj is not None and condition(obj, kind).get("status") == "True"


def with_conditions(obj: Object, **wanted: str | tuple[str, str] | None) -> list[Object]:
    """A string is the reason of a True, a pair is status and reason, and None removes it."""
    found = {each["type"]: each for each in obj.get("status", {}).get("conditions", ())}
    for kind, value in wanted.items():
        if value is None:
            found.pop(kind, None)
            continue
        status, reason = ("True", value) if isinstance(value, str) else value
        before = found.get(kind, {})
        same = before.get("status") == status
        found[kind] = {
            "type": kind,
            "status": status,
            "reason": reason,
            "message": "" if reason == kind else reason,
            "lastTransitionTime": before["lastTransitionTime"] if same else timestamp(),
            "observedGeneration": obj["metadata"]["generation"],
        }
    return list(found.values())


def meets(terms: Iterable[Object], tags: Mapping[str, str], aliases: Mapping[str, str]) -> bool:
    """An absent label meets only `NotIn` and `DoesNotExist`."""
    for term in terms:
        value, values = tags.get(aliases.get(term["key"], term["key"])), term.get("values", ())
        if compare := _COMPARISONS.get(term["operator"]):
            met = bool(value and value.isdigit() and compare(int(value), int(values[0])))
        else:
            met = {
                "In": value in values,
                "NotIn": value not in values,
                "Exists": value is not None,
                "DoesNotExist": value is None,
            }[term["operator"]]
        if not met:
            return False
    return True
