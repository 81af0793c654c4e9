"""The cluster as one round of the stand-in sees it, and Karpenter's judgements of it."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Self

import attrs

from fakes.cluster.kube import Kube, Object
from fakes.karpenter.objects import DISRUPTED, POOL, annotations, has, is_deleting, labels, name
from reconciler import durations
from reconciler.features.hetzner.kinds import cron
from reconciler.kube.quantities import parse as parse_quantity

KINDS = ("HCloudNodeClass", "NodePool", "NodeClaim", "Node", "Pod", "PodDisruptionBudget")
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


def cpu(pods: Iterable[Object]) -> float:
    containers = (container for pod in pods for container in pod["spec"]["containers"])
    requests = (each.get("resources", {}).get("requests", {}) for each in containers)
    return float(sum(parse_quantity(each.get("cpu", 0)) for each in requests))


def moves(pod: Object) -> bool:
    owners = {owner["kind"] for owner in pod["metadata"].get("ownerReferences", ())}
    return not owners & {"DaemonSet", "Node"}


def is_protected(obj: Object) -> bool:
    return annotations(obj).get(_DO_NOT_DISRUPT) == "true"


@attrs.frozen
class State:
    classes: list[Object]
    pools: list[Object]
    claims: list[Object]
    nodes: list[Object]
    pods: list[Object]
    budgets: list[Object]

    @classmethod
    async def read(cls, kube: Kube) -> Self:
        return cls(*[await kube.list(kind) for kind in KINDS])

    def class_of(self, spec: Object) -> Object | None:
        return next((c for c in self.classes if name(c) == spec["nodeClassRef"]["name"]), None)

    def pool_of(self, claim: Object) -> Object | None:
        return next((pool for pool in self.pools if name(pool) == labels(claim).get(POOL)), None)

    def claims_of(self, pool: Object) -> list[Object]:
        return [claim for claim in self.claims if labels(claim).get(POOL) == name(pool)]

    def node_of(self, claim: Object) -> Object | None:
        wanted = claim.get("status", {}).get("providerID")
        return next(
            (n for n in self.nodes if wanted and n["spec"].get("providerID") == wanted), None
        )

    def pods_on(self, node: Object | None) -> list[Object]:
        running = (p for p in self.pods if p["status"]["phase"] not in ("Succeeded", "Failed"))
        return [pod for pod in running if node and pod["spec"].get("nodeName") == name(node)]

    def allowed(self, pool: Object) -> float:
        """How many more of its nodes may be disrupted for drift."""
        total = [claim for claim in self.claims_of(pool) if has(claim, "Initialized")]
        busy = sum(
            is_deleting(claim)
            or has(claim, "DisruptionReason")
            or not has(self.node_of(claim), "Ready")
            for claim in total
        )
        sizes = (_size(each, len(total)) for each in pool["spec"]["disruption"]["budgets"])
        return min(sizes, default=math.inf) - busy

    def is_blocked(self, claim: Object) -> bool:
        """Unlike the Eviction API, it makes no exception for an unready pod by default."""
        if (node := self.node_of(claim)) is None or is_protected(node):
            return True
        pods = () if claim["spec"].get("terminationGracePeriod") else self.pods_on(node)
        return any(map(is_protected, pods)) or any(
            not budget["status"]["disruptionsAllowed"]
            and (has(pod, "Ready") or not _lets_unready_go(budget))
            for pod in filter(moves, pods)
            for budget in self.budgets
            if budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
            if budget["spec"]["selector"].get("matchLabels", {}).items() <= labels(pod).items()
        )

    def homeless(self, pods: Iterable[Object], leaving: Object | None = None) -> list[Object]:
        """Those with no room on a node that stays. Only CPU and `nodeSelector` are modelled."""
        room = {
            name(node): float(parse_quantity(node["status"]["allocatable"]["cpu"]))
            - cpu(self.pods_on(node))
            for node in self.nodes
            if node is not leaving and has(node, "Ready") and not node["spec"].get("unschedulable")
            if DISRUPTED not in node["spec"].get("taints", ())
        }
        left = []
        for pod in pods:
            wanted = pod["spec"].get("nodeSelector", {}).items()
            matching = (name(node) for node in self.nodes if wanted <= labels(node).items())
            if place := next((n for n in matching if room.get(n, -1) >= cpu([pod])), None):
                room[place] -= cpu([pod])
            else:
                left.append(pod)
        return left


def _lets_unready_go(budget: Object) -> bool:
    return budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"


def _size(budget: Object, total: int) -> float:
    if "Drifted" not in budget.get("reasons", ["Drifted"]):
        return math.inf
    if "schedule" in budget:
        now, length = datetime.now(UTC), timedelta(seconds=durations.seconds(budget["duration"]))
        if (hit := cron.parse(budget["schedule"]).next_after(now - length)) and hit > now:
            return math.inf
    count = int(budget["nodes"].removesuffix("%"))
    return math.ceil(total * count / 100) if "%" in budget["nodes"] else count
