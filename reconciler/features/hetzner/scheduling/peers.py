"""What a pod demands of the pods around it: pod affinity, anti-affinity and topology spread."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache

from msgspec import field

from reconciler.kube.objects import JSON, View
from reconciler.kube.selectors import Requirement, Selector


class AffinityTerm(View, frozen=True):
    topology_key: str = ""
    label_selector: JSON | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: JSON | None = None


class PodAffinity(View, frozen=True):
    required: tuple[AffinityTerm, ...] = field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class SpreadConstraint(View, frozen=True):
    topology_key: str = ""
    label_selector: JSON | None = None
    match_label_keys: tuple[str, ...] = ()
    when_unsatisfiable: str = ""
    max_skew: int = 1
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class Peers(View, frozen=True):
    """Some pods, counted in each domain of a topology key."""

    key: str
    requirements: tuple[Requirement, ...] | None
    """None selects no pod."""
    namespaces: tuple[str, ...]
    """Empty for all."""

    def selects(self, namespace: str, labels: Mapping[str, str]) -> bool:
        if self.requirements is None or (self.namespaces and namespace not in self.namespaces):
            return False
        return _selector(self.requirements).matches(labels)

    def __str__(self) -> str:
        return f"{','.join(map(str, self.requirements or ())) or 'any pod'} by {self.key}"


class Spread(View, frozen=True):
    peers: Peers
    max_skew: int
    min_domains: int
    honors_affinity: bool
    honors_taints: bool


class PeerRules(View, frozen=True):
    """A pod's required terms, in a form that equal pods can share."""

    affinity: tuple[Peers, ...] = ()
    anti_affinity: tuple[Peers, ...] = ()
    spreads: tuple[Spread, ...] = ()


NO_RULES = PeerRules()


def is_modelled(term: AffinityTerm) -> bool:
    """False if it selects namespaces by their labels, which we do not read."""
    return not any((term.namespace_selector or {}).values())


def terms(affinity: PodAffinity | None, namespace: str) -> tuple[Peers, ...]:
    return tuple(
        Peers(
            each.topology_key,
            _requirements(each.label_selector, {}),
            (each.namespaces or (namespace,)) if each.namespace_selector is None else (),
        )
        for each in filter(is_modelled, affinity.required if affinity else ())
    )


def spreads(
    constraints: Iterable[SpreadConstraint], namespace: str, labels: Mapping[str, str]
) -> tuple[Spread, ...]:
    def peers(each: SpreadConstraint) -> Peers:
        own = {key: labels[key] for key in each.match_label_keys if key in labels}
        return Peers(each.topology_key, _requirements(each.label_selector, own), (namespace,))

    return tuple(
        Spread(
            peers(each),
            each.max_skew,
            each.min_domains,
            honors_affinity=each.node_affinity_policy == "Honor",
            honors_taints=each.node_taints_policy == "Honor",
        )
        for each in constraints
        if each.when_unsatisfiable == "DoNotSchedule"
    )


def _requirements(spec: JSON | None, more: Mapping[str, str]) -> tuple[Requirement, ...] | None:
    with suppress(ValueError):  # Older servers admit a malformed selector.
        if spec is not None:
            return (Selector.from_spec(spec) & Selector.of(more)).requirements
    return None


_selector = lru_cache(maxsize=4096)(Selector)
