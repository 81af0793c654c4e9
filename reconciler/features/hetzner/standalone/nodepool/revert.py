"""The nodes of a revision that failed and was edited away. The harm they do must not keep them."""

from collections.abc import Iterator

import attrs
from msgspec.structs import replace

from reconciler.features.hetzner.standalone import workloads
from reconciler.features.hetzner.standalone.nodepool import health
from reconciler.features.hetzner.standalone.nodepool.draft import Draft
from reconciler.features.hetzner.standalone.nodepool.snapshot import Member, Snapshot
from reconciler.kube import errors
from reconciler.loop.steps import Delete, Step


@attrs.frozen
class Revert:
    """Claims, by uid."""

    abandoned: frozenset[str]
    """Those of a failed revision. They are replaced first."""
    harmful: frozenset[str]
    """Those of `abandoned` that are down, or that a workload is short of pods for."""


def find(at: Snapshot, draft: Draft) -> Revert:
    """Also notes in the roll's record which revisions have failed."""
    gates = {m.claim.uid: m.gate for m in at.members if m.gate and m.gate.phase != "Passed"}
    short = {
        uid: {each.workload.uid for each in health.shortfalls(gate, at)}
        for uid, gate in gates.items()
    }
    failing = {uid for uid, gate in gates.items() if gate.phase == "Failed" or short[uid]}
    hurt = set().union(*short.values())
    outdated = [m for m in at.members if m.revision and not at.is_current(m)]
    going = [m for m in outdated if m.claim.deleting or at.due(m)]
    failed = {m.revision for m in going if m.claim.uid in failing and at.is_superseded(m)}
    failed |= {m.revision for m in outdated}.intersection(draft.failures.abandoned)
    if not at.unready:
        draft.failures = replace(draft.failures, abandoned=tuple(sorted(failed)))

    def does_harm(member: Member) -> bool:
        down = (pod.controller for pod in member.workload_pods if not pod.ready)
        hosts_a_victim = any(owner and owner.uid in hurt for owner in down)
        return member.claim.uid in failing or hosts_a_victim or not member.serving

    abandoned = [member for member in going if member.revision in failed]
    return Revert(
        frozenset(member.claim.uid for member in abandoned),
        frozenset(member.claim.uid for member in abandoned if does_harm(member)),
    )


def unblock_drains(at: Snapshot, revert: Revert) -> Iterator[Step]:
    """A PodDisruptionBudget that is short of healthy pods refuses to evict the broken ones too.

    On a bad node they would never become ready, so its drain would never end.
    """
    for member in at.members:
        if not member.claim.deleting or member.paused or member.claim.uid not in revert.harmful:
            continue
        for pod in member.workload_pods:
            if pod.ready or pod.stays or workloads.is_protected(pod, at.now):
                continue
            if (refusal := at.guards.budgets.refusal(pod)) and refusal.cause == "UsedUp":
                yield Delete(
                    target=pod,
                    unchanged=True,
                    reason="FailedRevision",
                    message=f"it is not ready on {member.claim.ref}, whose revision has failed",
                    after=(),
                    tolerate=(errors.Stale,),
                )
