"""Enforces one namespace's NetworkPolicies on real packets, with nftables on each real node.

    async with Enforcer(kube, kubelets, "payments") as enforcer:
        await enforcer.sync()          # It also does so by itself, several times a second.

It stands in for a network plugin. It knows `matchLabels`, peers by `podSelector` or `ipBlock.cidr`,
and numbered ports; a policy with anything else fails the test.
"""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from typing import Self

from fakes.cluster.kube import Kube, Object
from fakes.cluster.nodes.kubelets import Kubelets

_PERIOD_SECONDS = 0.2
# For each direction: a rule's key for its peers, the selected pod's address, and the peer's.
_DIRECTIONS = {"Ingress": ("from", "daddr", "saddr"), "Egress": ("to", "saddr", "daddr")}


class Enforcer:
    def __init__(
        self, kube: Kube, kubelets: Kubelets, namespace: str, *, drops_terminating: bool = False
    ) -> None:
        """With `drops_terminating` it ignores a policy that is being deleted, as Azure NPM does."""
        self._kube, self._kubelets, self._namespace = kube, kubelets, namespace
        self._drops_terminating = drops_terminating
        self._loaded: dict[str, str] = {}
        self._syncing = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._follow())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._task

    async def _follow(self) -> None:
        while True:
            await self.sync()
            await asyncio.sleep(_PERIOD_SECONDS)

    async def sync(self) -> None:
        """Make every node filter by the policies and pods that exist now."""
        async with self._syncing:
            specs = [
                each["spec"]
                for each in await self._kube.list("NetworkPolicy", self._namespace)
                if not (self._drops_terminating and "deletionTimestamp" in each["metadata"])
            ]
            pods = await self._kube.list("Pod", self._namespace)
            script = _script(f"policies-{self._namespace}", specs, pods)
            for node in self._kubelets.names:
                if self._loaded.get(node) != script:
                    await asyncio.to_thread(self._kubelets.nft, node, script)
                    self._loaded[node] = script


def _script(table: str, specs: Sequence[Object], pods: Sequence[Object]) -> str:
    """Replaces the table in one step. A packet must pass the chains of both directions."""
    lines = [f"add table ip {table}", f"delete table ip {table}", f"table ip {table} {{"]
    for direction in _DIRECTIONS:
        lines += [f"chain {direction}Rules {{", "type filter hook forward priority 0;"]
        lines += ["ct state established,related accept", *_rules(direction, specs, pods), "}"]
    return "\n".join([*lines, "}", ""])


def _rules(direction: str, specs: Sequence[Object], pods: Sequence[Object]) -> Iterator[str]:
    peers, own, other = _DIRECTIONS[direction]
    isolated = set()
    for spec in (each for each in specs if direction in each["policyTypes"]):
        for address in _addresses(spec["podSelector"], pods):
            isolated.add(address)
            for rule in spec.get(direction.lower(), ()):
                named = [f"ip {other} {a}" for p in rule.get(peers, ()) for a in _peer(p, pods)]
                ports = [_port(**each) for each in rule.get("ports", ())]
                for peer in named if rule.get(peers) else [""]:
                    for port in ports or [""]:
                        yield f"ip {own} {address} {peer} {port} accept"
    yield from (f"ip {own} {address} drop" for address in sorted(isolated))


def _addresses(selector: Object, pods: Sequence[Object]) -> list[str]:
    if selector.keys() - {"matchLabels"}:
        raise NotImplementedError(f"the selector {selector}")
    wanted = selector.get("matchLabels", {}).items()
    selected = (pod for pod in pods if wanted <= pod["metadata"].get("labels", {}).items())
    return [pod["status"]["podIP"] for pod in selected if "podIP" in pod["status"]]


def _peer(peer: Object, pods: Sequence[Object]) -> list[str]:
    if peer.keys() == {"podSelector"}:
        return _addresses(peer["podSelector"], pods)
    if peer.get("ipBlock", {}).keys() == {"cidr"}:
        return [peer["ipBlock"]["cidr"]]
    raise NotImplementedError(f"the peer {peer}")


def _port(protocol: str, port: int) -> str:
    return f"{protocol.lower()} dport {port:d}"
