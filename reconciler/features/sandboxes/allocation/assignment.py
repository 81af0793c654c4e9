"""Choosing a Pool for `poolRef: "*"`."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import msgspec

from reconciler.features.sandboxes import limits, templates
from reconciler.features.sandboxes.templates import Spec
from reconciler.features.sandboxes.views import InvalidSpec, Pool, Sandbox
from reconciler.kube import quantities
from reconciler.kube.objects import View
from reconciler.kube.selectors import Selector
from reconciler.words import MOST_NAMES, quoted, some

CONFIG_MAP = "pool-assign-profiles"
# To sort this many Pools that have a sandbox's image costs less than to look for them among all.
_FEW = 32


class Profile(NamedTuple):
    predicates: tuple[str, ...] = ("capacity", "image", "resource", "nodeselector")
    label_keys: tuple[str, ...] = ()
    weight: int = 100
    most_allocated: bool = False
    problem: str = ""
    """Why the ConfigMap's profile is not the one in use."""


class Supply(NamedTuple):
    """What a Pool's template offers."""

    images: frozenset[str]
    requests: dict[str, Decimal] | None
    """None if they cannot be read."""
    node_selector: dict[str, str]


class _Demand(NamedTuple):
    """What a sandbox's template asks for."""

    images: frozenset[str]
    requests: dict[str, Decimal]
    node_selector: dict[str, str]
    affinity: list[Selector]


class Candidate(NamedTuple):
    pool: Pool
    supply: Supply | None
    """None if it can make no pods."""
    allocated: int
    total: int


class Choice(NamedTuple):
    pool: str = ""
    full: bool = False
    """None was chosen, but one would be if it had room."""
    why_not: str = ""


class _Score(View, frozen=True):
    name: str
    weight: int = 100


class _Plugins(View, frozen=True):
    predicate: tuple[str, ...] | None = None
    score: tuple[_Score, ...] | None = None


class _Args(View, frozen=True):
    keys: tuple[str, ...] = ()
    strategy: str = "LeastAllocated"


class _Conf(View, frozen=True):
    name: str
    args: _Args = _Args()


class _Profile(View, frozen=True):
    name: str = ""
    plugins: _Plugins = _Plugins()
    plugin_conf: tuple[_Conf, ...] | None = None


@lru_cache(maxsize=1)
def profile(text: str) -> Profile:
    if problem := limits.excess("the length of profiles", len(text), limits.PROFILE_BYTES):
        return Profile(problem=problem)
    try:
        profiles = msgspec.json.decode(text or "[]", type=list[_Profile])
    except (msgspec.DecodeError, RecursionError) as error:
        return Profile(problem=f"profiles cannot be read: {error}")
    if (given := next((each for each in profiles if each.name == "default"), None)) is None:
        return Profile()
    predicates, scores = given.plugins.predicate or (), given.plugins.score or ()
    unknown = [name for name in predicates if name not in ("capacity", *_PREDICATES)]
    if unknown := unknown + [score.name for score in scores if score.name != "resbalance"]:
        return Profile(problem=f"there is no plugin {quoted(unknown[0])}")
    args = {conf.name: conf.args for conf in given.plugin_conf or ()}
    return Profile(
        tuple(dict.fromkeys(predicates)),
        tuple(dict.fromkeys(args.get("labelselector", _Args()).keys)),
        sum(score.weight for score in scores),
        args.get("resbalance", _Args()).strategy == "MostAllocated",
    )


def _images(spec: Spec) -> frozenset[str]:
    return frozenset(container.image for container in spec.containers if container.image)


def _requests(spec: Spec) -> dict[str, Decimal]:
    each = [c.resources.requests or {} for c in spec.containers if c.resources]
    limits.require("the number of its requests", sum(map(len, each)), limits.RESOURCE_REQUESTS)
    return quantities.total({name: str(amount) for name, amount in r.items()} for r in each)


def _affinity_terms(spec: Spec) -> list[Selector]:
    try:
        node = (spec.affinity or {}).get("nodeAffinity") or {}
        required = node.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
        terms = required.get("nodeSelectorTerms") or ()
        expressions = [each for term in terms for each in term.get("matchExpressions") or [{}]]
        count = len(expressions) + sum(len(term.get("matchLabels") or ()) for term in terms)
        limits.require("the number of its affinity expressions", count, limits.AFFINITY_EXPRESSIONS)
        values = sum(len(each.get("values") or ()) for each in expressions)
        limits.require("the number of its affinity values", values, limits.AFFINITY_VALUES)
        return [Selector.from_spec(term) for term in terms]
    except (AttributeError, KeyError, TypeError):
        raise ValueError("its required node affinity is malformed") from None


def supply(spec: Spec) -> Supply:
    try:
        requests = _requests(spec)
    except ValueError:
        requests = None
    return Supply(_images(spec), requests, spec.node_selector or {})


def _demand(sandbox: Sandbox) -> _Demand | None:
    if sandbox.spec.template is None:
        return None
    spec = templates.within_limits(sandbox.spec.template).spec
    try:
        requests = {name: amount for name, amount in _requests(spec).items() if amount > 0}
        return _Demand(_images(spec), requests, spec.node_selector or {}, _affinity_terms(spec))
    except ValueError as error:
        raise InvalidSpec(f"spec.template cannot be matched with a Pool: {error}") from None


class _Pair(NamedTuple):
    sandbox: Sandbox
    wanted: _Demand | None
    pool: Pool
    offered: Supply
    profile: Profile


def _image(pair: _Pair) -> bool:
    images = pair.wanted.images if pair.wanted else None
    return not images or not images.isdisjoint(pair.offered.images)


def _resource(pair: _Pair) -> bool:
    if pair.wanted is None:
        return True
    offered = pair.offered.requests
    return offered is not None and all(
        offered.get(name, 0) >= amount for name, amount in pair.wanted.requests.items()
    )


def _node_selector(pair: _Pair) -> bool:
    if (wanted := pair.wanted) is None or not (wanted.node_selector or wanted.affinity):
        return True
    labels = pair.pool.labels | pair.offered.node_selector
    return wanted.node_selector.items() <= labels.items() and (
        not wanted.affinity or any(term.matches(labels) for term in wanted.affinity)
    )


def _label_selector(pair: _Pair) -> bool:
    ours, theirs = pair.sandbox.labels, pair.pool.labels
    return all(key in ours and ours[key] == theirs.get(key) for key in pair.profile.label_keys)


_PREDICATES: dict[str, Callable[[_Pair], bool]] = {
    "image": _image,
    "resource": _resource,
    "nodeselector": _node_selector,
    "labelselector": _label_selector,
}


def _score(candidate: Candidate, rules: Profile) -> float:
    if not candidate.total:
        return 0
    share = candidate.allocated / candidate.total
    return rules.weight * (share if rules.most_allocated else 1 - share)


class Ranking:
    """One namespace's Pools, best first. A report keeps it, to choose for many sandboxes."""

    def __init__(self, candidates: Iterable[Candidate], rules: Profile) -> None:
        self._rules = rules
        self._by_name = {c.pool.name: c for c in sorted(candidates, key=lambda c: c.pool.name)}
        self._order = sorted(map(self._rank, self._by_name.values()))
        self._by_image: defaultdict[str, list[str]] = defaultdict(list)
        for name, each in self._by_name.items():
            for image in each.supply.images if each.supply else ():
                self._by_image[image].append(name)
        self._refusals: dict[Hashable, Choice] = {}

    def _rank(self, candidate: Candidate) -> tuple[float, str]:
        return -_score(candidate, self._rules), candidate.pool.name

    def restock(self, name: str, allocated: int, total: int) -> None:
        if old := self._by_name.get(name):
            new = self._by_name[name] = old._replace(allocated=allocated, total=total)
            del self._order[bisect_left(self._order, self._rank(old))]
            insort(self._order, self._rank(new))
            if allocated != old.allocated:
                self._refusals.clear()

    def choose(self, sandbox: Sandbox) -> Choice:
        wanted, rules = _demand(sandbox), self._rules
        like = repr(wanted), sandbox.spec.replicas, *map(sandbox.labels.get, rules.label_keys)
        if like in self._refusals:
            return self._refusals[like]
        order = self._order
        if wanted and wanted.images and "image" in rules.predicates:
            sharing = [self._by_image.get(image, ()) for image in wanted.images]
            if sum(map(len, sharing)) <= _FEW:
                order = sorted({self._rank(self._by_name[n]) for each in sharing for n in each})
        full = False
        for _, name in order:
            if not (failed := self._objection(sandbox, wanted, self._by_name[name])):
                return Choice(name)
            full |= failed == "capacity"
        first = islice(self._by_name.items(), MOST_NAMES)
        named = (f"{name} ({self._objection(sandbox, wanted, each)})" for name, each in first)
        reasons = some(named, total=len(self._by_name)) or "the namespace has none"
        self._refusals[like] = Choice(full=full, why_not=f"no Pool fits: {reasons}")
        return self._refusals[like]

    def _objection(self, sandbox: Sandbox, wanted: _Demand | None, candidate: Candidate) -> str:
        pool, rules = candidate.pool, self._rules
        if not candidate.supply:
            return "no valid template"
        pair = _Pair(sandbox, wanted, pool, candidate.supply, rules)
        for name in rules.predicates:
            if name != "capacity" and not _PREDICATES[name](pair):
                return name
        room = pool.spec.capacity_spec.pool_max - candidate.allocated
        return "capacity" if "capacity" in rules.predicates and room < sandbox.spec.replicas else ""
