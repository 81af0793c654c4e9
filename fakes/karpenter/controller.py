"""Karpenter's loop: the Lease, the classes, the pools' sizes, and the replacements.

It does not consolidate or expire nodes. The pool hash and the reading of a schedule are the
product's own, which are tested against Karpenter's.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable
from datetime import UTC, datetime
from typing import NamedTuple, Self

import aiohttp
import msgspec

from fakes.cluster.kube import Kube, Object, tolerating
from fakes.hetzner.fleet import CLUSTER
from fakes.hetzner.project import Project
from fakes.karpenter.lifecycle import Lifecycle
from fakes.karpenter.objects import (
    CLASS,
    CSI_LOCATION,
    FINALIZER,
    HASH,
    HASH_VERSION,
    POOL,
    annotations,
    condition,
    has,
    is_deleting,
    labels,
    name,
)
from fakes.karpenter.providers import ECHOHELLO, Provider
from fakes.karpenter.state import State, cpu, moves
from reconciler.features.hetzner.kinds import poolhash
from reconciler.features.hetzner.kinds.specs import Template

_ROUND_SECONDS = 0.2


class _Command(NamedTuple):
    """A replacement. As in Karpenter, only memory pairs the two claims."""

    successor: str | None
    began: float


class Karpenter:
    def __init__(self, kube: Kube, project: Project, provider: Provider = ECHOHELLO) -> None:
        self.provider = provider
        self.disrupts = True
        self.replacement_timeout = 600.0
        self.registration_timeout = 900.0
        self.rounds = 0
        self.replaced: list[str] = []
        """The claims that it has deleted for drift, in order."""
        self._kube, self._project = kube, project
        self._lifecycle = Lifecycle(kube, project, provider, CLUSTER)
        self._commands: dict[str, _Command] = {}

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def stop(self) -> None:
        """As when its Deployment is scaled to zero: the Lease runs out."""
        self._task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._task

    async def _run(self) -> None:
        while True:
            await _attempt(self._round())
            await asyncio.sleep(_ROUND_SECONDS)

    async def _round(self) -> None:
        if self.rounds % 5 == 0:
            await self._renew_lease()
        state = await State.read(self._kube)
        for each in state.classes:
            await _attempt(
                self._lifecycle.set(each, self.provider.class_status(self._project, each))
            )
        for claim in state.claims:
            await _attempt(self._lifecycle.advance(claim, state))
            await _attempt(self._follow(claim, state))
            await _attempt(self._give_up(claim))
        for pool in state.pools:
            await _attempt(self._manage(pool, state))
        self.rounds += 1

    async def _give_up(self, claim: Object) -> None:
        age = datetime.now(UTC) - datetime.fromisoformat(claim["metadata"]["creationTimestamp"])
        if not has(claim, "Registered") and age.total_seconds() > self.registration_timeout:
            await self._kube.delete("NodeClaim", name(claim))

    async def _renew_lease(self) -> None:
        spec = {
            "holderIdentity": "karpenter-0",
            "leaseDurationSeconds": 5,
            "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
        }
        metadata = {"name": self.provider.lease, "namespace": "default"}
        kind = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        await self._kube.apply({**kind, "metadata": metadata, "spec": spec})

    async def _manage(self, pool: Object, state: State) -> None:
        template = pool["spec"]["template"]
        stamp = {HASH: poolhash.of(msgspec.convert(template, Template)), HASH_VERSION: "v3"}
        if not stamp.items() <= annotations(pool).items():
            await self._lifecycle.patch(pool, {"metadata": {"annotations": stamp}})
            return
        node_class = state.class_of(template["spec"]) or {}
        seen = condition(node_class, "Ready").get("observedGeneration")
        if is_deleting(pool) or not has(node_class, "Ready"):
            return
        if seen != node_class["metadata"]["generation"]:
            return
        alive = [claim for claim in state.claims_of(pool) if not is_deleting(claim)]
        surge = {each.successor for old, each in self._commands.items() if old in map(name, alive)}
        staying = [claim for claim in alive if name(claim) not in surge]
        if (replicas := pool["spec"].get("replicas")) is None:
            await self._launch_for_pending_pods(pool, state)
        elif len(staying) < replicas:
            await self._create(pool)
        elif len(staying) > replicas:
            emptiest = min(staying, key=lambda claim: len(state.pods_on(state.node_of(claim))))
            await self._kube.delete("NodeClaim", name(emptiest))
        if self.disrupts and replicas in (None, len(staying)) and state.allowed(pool) > 0:
            await self._disrupt(pool, staying, state)

    async def _launch_for_pending_pods(self, pool: Object, state: State) -> None:
        if not all(has(claim, "Initialized") for claim in state.claims):
            return
        offered = (labels(pool["spec"]["template"]) | {POOL: name(pool)}).items()
        pending = [
            pod
            for pod in state.pods
            if condition(pod, "PodScheduled").get("reason") == "Unschedulable" and moves(pod)
            if "nodeName" not in pod["spec"]
            if pod["spec"].get("nodeSelector", {}).items() <= offered
        ]
        if homeless := state.homeless(pending):
            await self._create(pool, cpu(homeless[:1]))

    async def _disrupt(self, pool: Object, claims: list[Object], state: State) -> None:
        drifted = [
            claim
            for claim in claims
            if has(claim, "Drifted") and has(claim, "Initialized")
            if name(claim) not in self._commands and not state.is_blocked(claim)
        ]
        if not drifted:
            return
        old = min(drifted, key=lambda claim: condition(claim, "Drifted")["lastTransitionTime"])
        node = state.node_of(old)
        assert node
        await self._lifecycle.set(old, DisruptionReason="Drifted")
        await self._lifecycle.taint(node, True)
        homeless = state.homeless(filter(moves, state.pods_on(node)), node)
        launches = homeless or "replicas" in pool["spec"]
        successor = await self._create(pool, cpu(homeless)) if launches else None
        self._commands[name(old)] = _Command(successor, time.monotonic())

    async def _follow(self, old: Object, state: State) -> None:
        """Once begun, a replacement goes on even if the drift has gone."""
        command = self._commands.get(name(old))
        if is_deleting(old):
            self._commands.pop(name(old), None)
        elif command:
            new = next((each for each in state.claims if name(each) == command.successor), None)
            if command.successor is None or has(new, "Initialized"):
                await self._kube.delete("NodeClaim", name(old))
                self.replaced.append(name(old))
            elif new is None or time.monotonic() > command.began + self.replacement_timeout:
                del self._commands[name(old)]
        elif has(old, "DisruptionReason"):
            if node := state.node_of(old):
                await self._lifecycle.taint(node, False)
            await self._lifecycle.set(old, DisruptionReason=None)

    async def _create(self, pool: Object, cpu: float = 0) -> str:
        template = pool["spec"]["template"]
        spec = template["spec"] | {"resources": {"requests": {"cpu": str(math.ceil(cpu))}}}
        custom = {
            term["key"]: term["values"][0]
            for term in spec["requirements"]
            if term["operator"] == "In" and term["key"] != CSI_LOCATION
            if not any(domain in term["key"] for domain in ("kubernetes.io/", "karpenter."))
        }
        ours = {POOL: name(pool), CLASS: spec["nodeClassRef"]["name"]}
        stamp = {key: annotations(pool)[key] for key in (HASH, HASH_VERSION)}
        owner = {key: pool[key] for key in ("apiVersion", "kind")}
        metadata = {
            "generateName": f"{name(pool)}-",
            "labels": custom | labels(template) | ours,
            "annotations": annotations(template) | stamp,
            "ownerReferences": [owner | {"name": name(pool), "uid": pool["metadata"]["uid"]}],
            "finalizers": [FINALIZER],
        }
        kind = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim"}
        return name(await self._kube.create({**kind, "metadata": metadata, "spec": spec}))


async def _attempt(work: Awaitable[None]) -> None:
    """After a conflict, or while the API server is away, the next round tries again."""
    with contextlib.suppress(aiohttp.ClientError), tolerating(404, 409, 429, 500, 503, 504):
        await work
