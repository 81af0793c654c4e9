"""Pods and their PodDisruptionBudgets, and which of them keep a node from being drained."""

from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from reconciler.features.hetzner import keys
from reconciler.features.hetzner.views import period
from reconciler.kube.kinds import FINISHED_PHASES, PODS
from reconciler.kube.objects import JSON, PAUSED, Object, Owner, Resource, View, only, with_metadata
from reconciler.kube.selectors import Field, Selector
from reconciler.kube.taints import Toleration
from reconciler.kube.views import IS_READY, Flag

T = TypeVar("T")

PDBS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
UNFINISHED = tuple(Field("status.phase", phase, equal=False) for phase in FINISHED_PHASES)


class PodSpec(View, frozen=True):
    node_name: str = ""
    priority_class_name: str = ""
    termination_grace_period_seconds: int = 30
    tolerations: tuple[Toleration, ...] = ()


class PodStatus(View, frozen=True):
    start_time: datetime | None = None
    conditions: tuple[Flag, ...] = ()


class Pod(Object, frozen=True):
    resource = PODS
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    def owned_by(self, kind: str) -> bool:
        return any(owner.kind == kind for owner in self.metadata.owner_references)

    @property
    def stays(self) -> bool:
        """A static pod cannot be evicted, and one that tolerates our taint would come back."""
        tolerates = any(each.tolerates(keys.DISRUPTED) for each in self.spec.tolerations)
        return tolerates or self.owned_by("Node")


class PdbSpec(View, frozen=True):
    selector: JSON | None = None
    unhealthy_pod_eviction_policy: str = ""


class PdbStatus(View, frozen=True):
    disruptions_allowed: int = 0


class Pdb(Object, frozen=True):
    resource = PDBS
    spec: PdbSpec = PdbSpec()
    status: PdbStatus = PdbStatus()


@lru_cache(maxsize=4096)
def _shared(value: T) -> T:
    return value


@lru_cache(maxsize=4096)
def _shared_map(items: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return dict(items)


def trim_pod(pod: Pod) -> Pod:
    """Any pod may turn out to be on a node of ours, so all are kept, with equal parts shared."""
    annotations = only(pod.annotations, (keys.DO_NOT_DISRUPT, PAUSED))
    tolerations = tuple(each for each in pod.spec.tolerations if each.tolerates(keys.DISRUPTED))
    started = pod.status.start_time if annotations else None
    status = PodStatus(started, (IS_READY,) * (IS_READY in pod.status.conditions))
    spec = replace(pod.spec, tolerations=tolerations)
    return with_metadata(
        Pod(pod.metadata, _shared(spec), _shared(status)),
        namespace=_shared(pod.namespace),
        creation_timestamp=None,
        labels=_shared_map(tuple(pod.labels.items())),
        annotations=_shared_map(tuple(annotations.items())),
        owner_references=_shared(tuple(Owner(kind=o.kind) for o in pod.metadata.owner_references)),
    )


def trim_pdb(pdb: Pdb) -> Pdb:
    status = PdbStatus(min(1, pdb.status.disruptions_allowed))
    return with_metadata(replace(pdb, status=status), labels={}, annotations={})


def protection_ends(pod: Pod) -> datetime | None:
    """When a do-not-disrupt that was given as a duration runs out."""
    length = period(pod.annotations.get(keys.DO_NOT_DISRUPT, ""))
    return pod.status.start_time + length if length and pod.status.start_time else None


def is_protected(pod: Pod, now: datetime) -> bool:
    value = "true" if pod.paused else pod.annotations.get(keys.DO_NOT_DISRUPT)
    if value is None or pod.deleting:
        return False
    ends = protection_ends(pod)
    return value == "true" or (bool(period(value)) and (ends is None or now < ends))


class Obstacle(NamedTuple):
    reason: str
    message: str
    advice: str


class Guards:
    """The PodDisruptionBudgets, with their selectors built once."""

    def __init__(self, pdbs: Iterable[Pdb]) -> None:
        self._by_namespace: dict[str, list[tuple[Selector, Pdb]]] = {}
        for pdb in sorted(pdbs, key=lambda each: each.key):
            if pdb.spec.selector is None:
                continue
            try:
                selector = Selector.from_spec(pdb.spec.selector)
            except ValueError:
                continue  # Older servers admit it, and it matches nothing in an eviction either.
            self._by_namespace.setdefault(pdb.namespace, []).append((selector, pdb))

    def obstacle(self, pods: Iterable[Pod], now: datetime) -> Obstacle | None:
        """The first thing that would keep these pods from being evicted."""
        for pod in sorted(pods, key=lambda each: each.key):
            if is_protected(pod, now):
                message = f"pod {pod.key} has {PAUSED if pod.paused else keys.DO_NOT_DISRUPT}"
                return Obstacle("DoNotDisrupt", message, "wait for it, or remove the annotation")
            if not (pod.stays or pod.deleting) and (why := self._refusal(pod)):
                advice = "give the workload a spare replica, or loosen the PodDisruptionBudget"
                return Obstacle("PodDisruptionBudget", why, advice)
        return None

    def _refusal(self, pod: Pod) -> str | None:
        near = self._by_namespace.get(pod.namespace, ())
        match [pdb for selector, pdb in near if selector.matches(pod.labels)]:
            case [one, other, *_]:
                both = f"{one.name} and {other.name}"
                return f"pod {pod.key} is under two PodDisruptionBudgets, {both}"
            case [pdb] if pdb.status.disruptions_allowed <= 0:
                lenient = pdb.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
                if not lenient or IS_READY in pod.status.conditions:
                    return f"{pdb.ref} allows no disruption"
        return None
