"""The nodes of a revision that failed and was edited away. The harm they do must not keep them."""

from collections.abc import Iterable, Iterator

import attrs

from reconciler.features.hetzner.removal import canary, guards, health, workloads
from reconciler.features.hetzner.removal.snapshot import Member, Snapshot
from reconciler.kube import errors
from reconciler.loop.findings import Effect, Finding
from reconciler.loop.steps import Delete, Step


@attrs.frozen
class Revert:
    """Claims, by uid."""

    abandoned: frozenset[str] = frozenset()
    """Those of a failed revision. They are replaced first."""
    harmful: frozenset[str] = frozenset()
    """Those of `abandoned` that are down, or that a workload is short of pods for."""
    revisions: tuple[str, ...] = ()
    """The failed revisions that still have nodes, for the roll's record."""


def find(snapshot: Snapshot, recorded: tuple[str, ...]) -> Revert:
    """`recorded` are the `revisions` of the pass before."""
    gates = {m.claim.uid: m.gate for m in snapshot.members if m.gate and m.gate.phase != "Passed"}
    short = {
        uid: {each.workload.uid for each in health.shortfalls(gate, snapshot)}
        for uid, gate in gates.items()
    }
    failing = {uid for uid, gate in gates.items() if gate.phase == "Failed" or short[uid]}
    hurt = set().union(*short.values())
    outdated = [m for m in snapshot.members if m.revision and not snapshot.is_current(m)]
    going = [m for m in outdated if m.claim.deleting or snapshot.due(m)]
    failed = {m.revision for m in going if m.claim.uid in failing and snapshot.is_superseded(m)}
    failed |= {m.revision for m in outdated}.intersection(recorded)
    # The nodes of a scale-up have no gate that could fail.
    taken_back = canary.taken_back(snapshot)
    ailing = {
        m.claim.uid
        for m in going
        if m.revision in taken_back and not all(pod.ready for pod, _ in m.workload_pods)
    }
    failed |= {m.revision for m in going if m.claim.uid in ailing}
    failing |= ailing

    def does_harm(member: Member) -> bool:
        down = (pod for pod, _ in member.workload_pods if not pod.ready)
        hosts_a_victim = any(hurt.intersection(workloads.uids(pod)) for pod in down)
        return member.claim.uid in failing or hosts_a_victim or not member.serving

    abandoned = [member for member in going if member.revision in failed]
    return Revert(
        frozenset(member.claim.uid for member in abandoned),
        frozenset(member.claim.uid for member in abandoned if does_harm(member)),
        recorded if snapshot.unready else tuple(sorted(failed)),
    )


def unblock_drains(snapshot: Snapshot, revert: Revert) -> Iterator[Step]:
    """Delete the broken pods on a harmful node that a PodDisruptionBudget refuses to evict.

    They would never become ready there, so its drain would never end.
    """
    for member in snapshot.draining:
        if member.paused or member.claim.uid not in revert.harmful:
            continue
        for pod, _ in member.workload_pods:
            if pod.ready or guards.is_protected(pod, snapshot.now):
                continue
            if (refusal := snapshot.guards.budgets.refusal(pod)) and refusal.cause == "UsedUp":
                yield Delete(
                    target=pod,
                    unchanged=True,
                    reason="FailedRevision",
                    message=f"it is not ready on {member.claim.ref}, whose revision has failed",
                    after=(),
                    tolerate=(errors.Stale,),
                )


def marked(found: Iterable[Finding], snapshot: Snapshot) -> Iterator[Finding]:
    """Mark what takes the nodes of an unproven revision away again."""
    taken_back = canary.taken_back(snapshot)
    claims = {member.claim.ref for member in snapshot.members if member.revision in taken_back}
    for each in found:
        ends = each.effect in (Effect.REPLACE, Effect.DELETE) and each.reason != "ScaleDown"
        yield attrs.evolve(each, reverts=True) if ends and each.object in claims else each
