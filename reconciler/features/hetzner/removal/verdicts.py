"""What becomes of each pod and volume on a node that goes. What no rule covers is not fine."""

import enum
from collections.abc import Iterable, Iterator, Sequence

import attrs

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.removal import policy, workloads
from reconciler.features.hetzner.removal.outcomes import (
    LOSES_DATA,
    LOSES_PODS,
    STRANDS_PODS,
    Blocker,
)
from reconciler.features.hetzner.removal.snapshot import Member, Snapshot
from reconciler.features.hetzner.scheduling.fit import Move, Stranded
from reconciler.features.hetzner.scheduling.views import Pod, Volume
from reconciler.loop.findings import Finding, State
from reconciler.words import clipped, counted, some

_REMEDIES = {
    LOSES_DATA: "move the data off the node",
    LOSES_PODS: "move or delete the pods",
    STRANDS_PODS: "give the pods a place",
}


class Verdict(enum.Enum):
    ENDS = enum.auto()
    """With the node, or it is ending already."""
    FINISHES = enum.auto()
    """A Job's. The drain waits for it."""
    MOVES = enum.auto()
    """If it has a place."""
    MOVES_UNCHECKED = enum.auto()
    """The fit check cannot follow it, so its node goes alone."""
    LEAVES_DATA = enum.auto()
    IS_LOST = enum.auto()


def of(pod: Pod) -> Verdict:
    given_up = policy.is_set(keys.SAFE_TO_EVICT, pod)
    if pod.per_node or pod.finished or pod.deleting:
        return Verdict.ENDS
    if pod.controller is None:
        return Verdict.ENDS if given_up else Verdict.IS_LOST
    if pod.of_job:
        return Verdict.FINISHES if pod.status.phase == "Running" and not given_up else Verdict.ENDS
    if pod.spec.written_path and not given_up:
        return Verdict.LEAVES_DATA
    return Verdict.MOVES_UNCHECKED if pod.spec.unmodelled else Verdict.MOVES


def losses(node: str, pods: Iterable[Pod], volumes: Iterable[Volume] = ()) -> Iterator[Blocker]:
    """What would end with this node for good. `volumes` are those that only it can reach."""
    judged = sorted((str(pod.key), of(pod), pod.spec.written_path) for pod in pods if is_kept(pod))
    data = sorted({str(volume.ref) for volume in volumes})
    data += [
        f"hostPath {clipped(path)} of pod {pod}"
        for pod, verdict, path in judged
        if verdict is Verdict.LEAVES_DATA
    ]
    if data:
        yield _hold(LOSES_DATA, f"only this node has {some(data)}", node)
    if bare := [pod for pod, verdict, _ in judged if verdict is Verdict.IS_LOST]:
        message = f"no controller would recreate {counted(len(bare), 'pod')}: {some(bare)}"
        yield _hold(LOSES_PODS, message, node)


def is_kept(pod: Pod) -> bool:
    return of(pod) in (Verdict.LEAVES_DATA, Verdict.IS_LOST)


def advice(reason: str, node: str) -> str:
    give_up = f"kubectl annotate node {node} {keys.ALLOW_STRANDING}=true"
    return f"{_REMEDIES[reason]}, or give up what is named: {give_up}"


def _hold(reason: str, message: str, node: str) -> Blocker:
    return Blocker(State.HELD, reason, message, advice(reason, node))


@attrs.frozen
class Account:
    """Of all that is on one node."""

    member: Member
    at_stake: Sequence[Blocker]
    allowed: bool
    """Whether the user has given up what is at stake."""

    @property
    def hold(self) -> Blocker | None:
        return None if self.allowed else next(iter(self.at_stake), None)

    def findings(self) -> Iterator[Finding]:
        """What is at stake besides `hold`, and what else a reviewer should know."""
        ref, pods = self.member.claim.ref, self.member.pods
        for each in self.at_stake:
            if self.allowed:
                yield Finding(ref, State.WARNING, each.reason, each.message)
            elif each is not self.hold:
                yield each.finding(ref)
        if why := why_alone(self.member):
            yield Finding(ref, State.WARNING, "GoesAlone", why)
        if jobs := sorted(str(pod.key) for pod in pods if of(pod) is Verdict.FINISHES):
            message = f"its drain waits for the pods of Jobs to finish: {some(jobs)}"
            yield Finding(ref, State.WARNING, "WaitsForJobs", message)


def account(member: Member, snapshot: Snapshot, move: Move | None = None) -> Account:
    """Without a `move`, it leaves out whether the pods have a place, which costs the most."""
    at_stake: list[Blocker] = []
    if node := member.node:
        around = snapshot.surroundings
        mounted = (
            v for pod in member.pods if pod.spec.volumes for v in around.storage.mounted_by(pod)
        )
        # With no node affinity, such a volume is wherever its pod has run.
        loose = (v for v in mounted if v.on_disk and not v.spec.node_affinity.required)
        at_stake += losses(node.name, member.pods, (*around.local_data.get(node.name, ()), *loose))
        if stranded := [each for each in move.stranded if _counts(each)] if move else []:
            first, listed = stranded[0].message, some(str(each.pod.key) for each in stranded[1:])
            at_stake.append(
                _hold(STRANDS_PODS, f"{first}; also {listed}" if listed else first, node.name)
            )
    return Account(member, at_stake, snapshot.may_lose(member))


def _counts(stranded: Stranded) -> bool:
    pod = stranded.pod
    # An operator binds such a pod to each node, as Longhorn does with its instance managers.
    of_the_node = pod.names_its_node and (found := workloads.of(pod)) is not None and found.by_pod
    return not (of_the_node or policy.is_set(keys.SAFE_TO_EVICT, pod))


def why_alone(member: Member) -> str:
    """Why no other node may go at the same time; empty if one may."""
    unchecked = (pod for pod in member.pods if pod.spec.unmodelled and of(pod) is not Verdict.ENDS)
    if (pod := min(unchecked, key=lambda each: each.key, default=None)) is None:
        return ""
    return f"it goes by itself, since we cannot check pod {pod.key}: it has {pod.spec.unmodelled}"
