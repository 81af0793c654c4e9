"""What an edit means for each NodePool, summed up from its findings for a reviewer."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal

import attrs

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import Image
from reconciler.features.hetzner.findings import UNGATED, Order
from reconciler.features.hetzner.fleet import Fleet
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.budgets import Allowed
from reconciler.features.hetzner.kinds.views import CLAIMS, POOLS, Claim
from reconciler.features.hetzner.removal import verdicts, workloads
from reconciler.features.hetzner.removal.cluster import Cluster
from reconciler.features.hetzner.removal.outcomes import LOSES_DATA, LOSES_PODS, STRANDS_PODS
from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.kube.objects import JSON, Ref
from reconciler.loop.findings import Comparison, Effect, Finding, Summary
from reconciler.words import counted, some

_VERBS = {Effect.REPLACE: "replaced", Effect.CREATE: "added", Effect.DELETE: "deleted"}
_STRANDING = (STRANDS_PODS, LOSES_PODS, LOSES_DATA)
_SLOW_BLOCKERS = ("BudgetWindow", "InsufficientCapacity", "PodDisruptionBudget", "UnreadyNodes")


@attrs.frozen(kw_only=True)
class NodeChange:
    """One node that comes, goes or is replaced, or `count` that are yet to be named."""

    effect: Effect
    reason: str
    count: int
    old: Claim | None
    new: Order


@attrs.frozen(kw_only=True)
class Outlook:
    pool: Ref
    nodes: int
    """How many it has now."""
    changes: Sequence[NodeChange]
    standing: Sequence[Finding]
    """All of the pool's findings after the edit."""
    resumes: bool
    descriptions: Mapping[int, str]
    prices: Mapping[tuple[str, str], Decimal]
    """Net and monthly, by server type and location."""
    interrupted: Sequence[str] = ()
    """The workloads whose ready pods are all on one node that goes."""
    jobs: Sequence[str] = ()
    """The Jobs that a drain would wait for."""


def pool_of(fleet: Fleet, finding: Finding) -> Ref | None:
    for ref in (finding.object, finding.subject.ref if finding.subject else None):
        if ref and ref.resource == POOLS:
            return ref
        if (claim := fleet.claim(ref)) and claim.pool_key.name:
            return Ref(POOLS, claim.pool_key)
    return None


async def gather(fleet: Fleet, change: Comparison, cluster: Cluster) -> list[Summary]:
    changes = {pool: _changes(fleet, found) for pool, found in _by_pool(fleet, change.brought)}
    resumed = {each.object for each in change.ended if each.reason == "RollPaused"}
    resumed &= {each.object for each in change.after if each.reason == "Rolling"}
    pools = {pool for pool, found in changes.items() if found} | set(filter(None, resumed))
    every = [each for found in changes.values() for each in found]
    descriptions: dict[int, str] = {}
    prices: dict[tuple[str, str], Decimal] = {}
    if every and fleet.settings.has_token:
        evidence = fleet.evidence()
        for id in {id for each in every for id in _images(each) if id}:
            if isinstance(image := await evidence.image(id), Image) and image.description:
                descriptions[id] = image.description
        if not isinstance(catalogue := await evidence.catalogue(), CloudError):
            listed = ((kind.name, price) for kind in catalogue for price in kind.prices)
            prices = {(n, p.location): p.price_monthly.net for n, p in listed if p.price_monthly}
    standing = dict(_by_pool(fleet, change.after))
    return [
        summarise(
            Outlook(
                pool=pool,
                nodes=_size(fleet, pool, changes.get(pool, ())),
                changes=changes.get(pool, ()),
                standing=standing.get(pool, ()),
                resumes=pool in resumed,
                descriptions=descriptions,
                prices=prices,
                interrupted=sorted(set(_interrupted(cluster, changes.get(pool, ())))),
                jobs=sorted(set(_jobs(cluster, changes.get(pool, ())))),
            )
        )
        for pool in sorted(pools)
    ]


def _pods(cluster: Cluster, changes: Iterable[NodeChange]) -> Iterator[Pod]:
    """Those on the nodes that go."""
    for each in changes:
        if each.old and each.old.status.node_name:
            yield from cluster.pods.by_node[each.old.status.node_name]


def _interrupted(cluster: Cluster, changes: Iterable[NodeChange]) -> Iterator[str]:
    for pod in filter(workloads.is_up, _pods(cluster, changes)):
        if workload := workloads.of(pod):
            up = filter(workloads.is_up, cluster.pods.of_workload(workload.uid))
            if all(each.spec.node_name == pod.spec.node_name for each in up):
                yield str(workload)


def _jobs(cluster: Cluster, changes: Iterable[NodeChange]) -> Iterator[str]:
    for pod in _pods(cluster, changes):
        if pod.controller and verdicts.of(pod) is verdicts.Verdict.FINISHES:
            yield f"{pod.namespace}/{pod.controller.name}"


def _by_pool(fleet: Fleet, findings: Iterable[Finding]) -> Iterable[tuple[Ref, list[Finding]]]:
    found: defaultdict[Ref, list[Finding]] = defaultdict(list)
    for each in findings:
        if pool := pool_of(fleet, each):
            found[pool].append(each)
    return found.items()


def _changes(fleet: Fleet, brought: Iterable[Finding]) -> list[NodeChange]:
    found: dict[object, NodeChange] = {}
    for each in brought:
        if each.effect in _VERBS and each.object and each.object.resource == CLAIMS:
            assert each.effect
            old = fleet.claim(each.object)
            new = each.detail if isinstance(each.detail, Order) else Order()
            node = NodeChange(
                effect=each.effect, reason=each.reason, count=each.count, old=old, new=new
            )
            found.setdefault(each.object if old else each, node)
    return list(found.values())


def _size(fleet: Fleet, pool: Ref, changes: Iterable[NodeChange]) -> int:
    staying = {claim.key for claim in fleet.claims_of_pool[pool.key] if not claim.deleting}
    return len(staying | {each.old.key for each in changes if each.old})


def summarise(outlook: Outlook) -> Summary:
    counts = {verb: _total(outlook.changes, effect) for effect, verb in _VERBS.items()}
    allowed = next((f.detail for f in outlook.standing if isinstance(f.detail, Allowed)), None)
    standing = [each for each in outlook.standing if not each.effect]
    ungated = [each for each in standing if each.reason == UNGATED]
    stranded = [each for each in standing if each.reason in _STRANDING]
    blockers = [
        each
        for each in standing
        if (each.state.blocks or each.reason in _SLOW_BLOCKERS) and each.reason not in _STRANDING
    ]
    moves: Counter[tuple[int | None, int | None]] = Counter()
    for each in outlook.changes:
        if each.new.image:
            moves[_images(each)] += each.count
    price = _price_change(outlook)
    lines = [
        *(["The roll that had paused itself resumes."] if outlook.resumes else []),
        *_nodes(outlook),
        *(_image_line(outlook, *pair, count) for pair, count in moves.items()),
        *([_pace(allowed, gated=not ungated)] if allowed and counts["replaced"] else []),
        *(each.message for each in ungated),
        *_listed("May have no ready pod for a while", outlook.interrupted),
        *_listed("Jobs that a drain waits for", outlook.jobs),
        *_grouped("Blocked", blockers),
        *_grouped("Stranded", stranded),
        "Net price a month: " + ("not known" if price is None else f"{price:+.2f}"),
    ]
    facts = {
        "nodes": outlook.nodes,
        **counts,
        "reasons": dict(_reasons(outlook.changes)),
        "images": [
            {"from": _image(outlook, old), "to": _image(outlook, new), "nodes": count}
            for (old, new), count in moves.items()
        ],
        "atATime": allowed and allowed.nodes,
        "resumes": outlook.resumes,
        "blocked": dict(Counter(each.reason for each in blockers)),
        "stranded": dict(Counter(each.reason for each in stranded)),
        "withoutReadyPods": list(outlook.interrupted),
        "awaitedJobs": list(outlook.jobs),
        "monthlyPriceChange": None if price is None else float(round(price, 2)),
    }
    return Summary(outlook.pool, lines, facts)


def _total(changes: Iterable[NodeChange], effect: Effect) -> int:
    return sum(each.count for each in changes if each.effect is effect)


def _reasons(changes: Iterable[NodeChange]) -> Counter[str]:
    found: Counter[str] = Counter()
    for each in changes:
        found[each.reason] += each.count
    return found


def _nodes(outlook: Outlook) -> Iterator[str]:
    for effect, verb in _VERBS.items():
        if reasons := _reasons(each for each in outlook.changes if each.effect is effect):
            why = some(f"{r} ({n})" if len(reasons) > 1 else r for r, n in reasons.most_common())
            if effect is Effect.CREATE:
                yield f"{counted(reasons.total(), 'node')} added to {outlook.nodes}: {why}"
            else:
                yield f"{reasons.total()} of {counted(outlook.nodes, 'node')} {verb}: {why}"


def _images(change: NodeChange) -> tuple[int | None, int | None]:
    return change.old.image_id if change.old else None, change.new.image


def _image(outlook: Outlook, id: int | None) -> JSON | None:
    return None if id is None else {"id": id, "description": outlook.descriptions.get(id)}


def _image_line(outlook: Outlook, old: int | None, new: int | None, count: int) -> str:
    def named(id: int) -> str:
        return f"{outlook.descriptions[id]} ({id})" if id in outlook.descriptions else str(id)

    path = " -> ".join(named(id) for id in dict.fromkeys((old, new)) if id)
    return f"Image of {counted(count, 'node')}: {path}{', as before' if old == new else ''}"


def _pace(allowed: Allowed, *, gated: bool) -> str:
    canary = gated and (allowed.nodes is None or allowed.nodes > 1)
    return f"Pace: {allowed}{', once a first new node has proved itself' if canary else ''}"


def _listed(title: str, names: Sequence[str]) -> list[str]:
    return [f"{title}: {some(names)}"] if names else []


def _grouped(title: str, findings: Sequence[Finding]) -> Iterator[str]:
    for reason, count in Counter(each.reason for each in findings).items():
        first = next(each for each in findings if each.reason == reason)
        who = first.object if count == 1 else f"{counted(count, 'node')}, such as {first.object}"
        yield f"{title}, {reason}: {who}: {first.message}"


def _price_change(outlook: Outlook) -> Decimal | None:
    """None if Karpenter chooses the types, or Hetzner gives no price for one."""
    total = Decimal()
    for each in outlook.changes:
        labels, offering = each.old.labels if each.old else {}, each.new.offering
        pairs = {
            -1: (labels.get(keys.TYPE, ""), labels.get(keys.ZONE, "")),
            1: offering.pair if offering else ("", ""),
        }
        for sign in {Effect.CREATE: [1], Effect.DELETE: [-1]}.get(each.effect, [-1, 1]):
            if sign < 0 and each.old and not each.old.status.provider_id:
                continue  # It never had a server.
            if pairs[sign] not in outlook.prices:
                return None
            total += sign * each.count * outlook.prices[pairs[sign]]
    return total
