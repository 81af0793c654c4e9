"""Gathers a pool's snapshot: whose drift each node has, and what it was made from."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import attrs
from msgspec.structs import replace

from reconciler.features.hetzner import findings
from reconciler.features.hetzner.cloud.records import Image
from reconciler.features.hetzner.companion import baselines, classes, gates, record
from reconciler.features.hetzner.companion.record import Record, UserData
from reconciler.features.hetzner.companion.snapshot import Snapshot, noted, revision_of
from reconciler.features.hetzner.drift import checks, digests, images, karpenter
from reconciler.features.hetzner.drift.checks import CLEAN, Drift
from reconciler.features.hetzner.evidence.answers import Evidence
from reconciler.features.hetzner.fleet import Assessment, is_checked
from reconciler.features.hetzner.kinds import keys, marks, readiness
from reconciler.features.hetzner.kinds.views import (
    DRIFTED,
    INITIALIZED,
    READY,
    REGISTERED,
    Claim,
    NodeClass,
    Pool,
)
from reconciler.features.hetzner.removal import policy, sequence
from reconciler.features.hetzner.removal.cluster import Cluster
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.removal.survey import Surveyor
from reconciler.features.hetzner.removal.workloads import Replicas
from reconciler.kube.conditions import Condition
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.kube.objects import Key, Ref
from reconciler.kube.selectors import named
from reconciler.kube.views import ConfigMap
from reconciler.loop.findings import Finding, State
from reconciler.turns import in_turns


class _Examined(NamedTuple):
    member: Member
    theirs: Drift | None = None
    stamp: Mapping[str, str] | None = None
    doubts: Sequence[Finding] = ()


class Gatherer:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._fleet = cluster, cluster.fleet
        namespace = self._fleet.ctx.namespace
        self.map_key = Key(namespace, baselines.NAME)
        self.maps = self._fleet.ctx.watch(
            ConfigMap, namespaces=[namespace], fields=[named(baselines.NAME)]
        )
        self.surveyor = Surveyor(cluster)

    async def gather(self, pool: Pool, *, live: bool = False) -> Snapshot:
        """Without `live`, as for a viewer, the record stands for Secrets and for failed reads."""
        fleet, snapshot = self._fleet, await self._one(pool, live=live)
        if not (snapshot.record.removals or any(map(snapshot.due, snapshot.alive))):
            self._cluster.pods.release(pool.key)
            return snapshot
        first = policy.read(pool).roll_after
        others = {
            other.name: await self._one(other, live=False)
            for other in sorted(fleet.pools, key=lambda each: each.name)
            if other.key != pool.key and (other.class_key == pool.class_key or other.name in first)
        }

        def unfinished(other: Pool) -> State | None:
            if (found := others.get(other.name)) and found.rolled_out:
                return None
            return State.HELD if other.paused or (found and found.stuck) else State.WAITING

        def in_sequence(each: Snapshot) -> Snapshot:
            return attrs.evolve(
                each, roll_after=sequence.roll_after(each.pool, fleet.pools, unfinished)
            )

        others[pool.name] = snapshot
        siblings = [
            in_sequence(each)
            for each in others.values()
            if each is not snapshot and each.pool.class_key == pool.class_key
            if not each.pool.deleting
        ]
        return await self._surveyed(attrs.evolve(in_sequence(snapshot), siblings=siblings), live)

    async def _surveyed(self, snapshot: Snapshot, live: bool) -> Snapshot:
        whole = attrs.evolve(snapshot, members=[*snapshot.members, *snapshot.stand_ins])
        found = await self.surveyor.complete(whole, "" if live else snapshot.record.unreadable)
        # A gate is opened before the mark, so the workloads of each node that is due count too.
        due = (member for member in snapshot.alive if snapshot.due(member))
        uids = {each.uid async for member in in_turns(due) for _, each in member.workload_pods}
        pods_of = self._cluster.pods.of_workload
        replicas = {uid: Replicas(pods=pods_of(uid)) async for uid in in_turns(uids)}
        return attrs.evolve(
            snapshot, surroundings=found.surroundings, replicas={**replicas, **found.replicas}
        )

    async def _one(self, pool: Pool, *, live: bool) -> Snapshot:
        fleet, evidence, now = self._fleet, self._fleet.evidence(), self._cluster.api.now()
        stored = record.read(pool)
        known = stored or Record()
        if node_class := fleet.classes.get(pool.class_key):
            node_class = await classes.predicted(fleet, node_class, evidence)
            if not pool.paused:  # Or `plan` would see a Secret that the leader does not read.
                found = await classes.user_data(fleet, node_class, known.user_data, now, live=live)
                known = replace(known, user_data=found)
            node_class = classes.with_record(node_class, known, now)
            if node_class.ready:
                known = replace(known, version_rule=images.rule(node_class))
        unready = classes.why_unready(node_class, pool.class_key.name) or _invalid(pool)
        revision = "" if unready else revision_of(pool, node_class)
        examined = [
            await self._examine(claim, pool, node_class, known.user_data, revision, evidence)
            async for claim in in_turns(fleet.claims_of_pool[pool.key])
        ]
        doubts = [finding for each in examined for finding in each.doubts]
        doubts += _of_pool(pool, unready, known.user_data)
        doubts += await _mismatches(node_class, evidence) if node_class else ()
        snapshot = Snapshot(
            pool=pool,
            node_class=node_class,
            members=[each.member for each in examined],
            now=now,
            unready=unready,
            guards=self._cluster.guards(),
            timeout=timedelta(seconds=fleet.settings.replacement_timeout),
            job_wait=timedelta(seconds=fleet.settings.job_wait),
            stuck=known.stuck or pool.paused,
            record=known,
            damaged=stored is None,
            pool_hash=fleet.pool_hash(pool),
            provider=karpenter.provider(fleet.classes),
            theirs={each.member.claim.name: each.theirs for each in examined if each.theirs},
            stamps={each.member.claim.name: each.stamp for each in examined if each.stamp},
            config_map=self.maps.get(self.map_key) or Ref(CONFIG_MAPS, self.map_key),
            doubts=[*doubts, *findings.unavailable(evidence.unanswered)],
            recheck=evidence.recheck,
        )
        return gates.with_gates(snapshot)

    async def _examine(
        self,
        claim: Claim,
        pool: Pool,
        node_class: NodeClass | None,
        user_data: UserData,
        revision: str,
        evidence: Evidence,
    ) -> _Examined:
        fleet, node = self._fleet, self._cluster.node_of(claim)
        member = Member(claim, node, await self._cluster.pods.on(node))
        if not is_checked(claim):
            return _Examined(member)
        if claim.class_key != pool.class_key:  # The pool's template has changed.
            node_class, revision, user_data = fleet.classes.get(claim.class_key), "", UserData()
        stamp = _user_data_stamp(claim, user_data)
        claim, marked = noted(member, stamp).claim, marks.marked_reason(claim)
        recorded = marked if marked in (*checks.REASONS, DRIFTED) else None
        found = await fleet.assess(claim, pool, node_class, recorded, evidence)
        unstamped = bool(revision) and claim.has(INITIALIZED) and not member.revision
        if unstamped and not (_is_seen(found) or found.doubt or evidence.failed):
            # It is newer than the last list, and a gate may be waiting to count it as new.
            found = await fleet.assess(claim, pool, node_class, recorded, evidence, by_id=True)
        fires = any(isinstance(answer, str) for answer in found.answers.values())
        clean = _is_seen(found) and not (fires or evidence.failed)
        if unstamped and clean:
            stamp[keys.REVISION] = revision
        theirs = _theirs(claim, found, self._cluster.api.now(), edited=bool(fleet.ctx.edited))
        others = dict.fromkeys(set(checks.KARPENTERS) - {recorded}, CLEAN)
        ours = checks.conclude({**found.answers, **others}, recorded, trusted=found.trusted)
        member = attrs.evolve(
            noted(member, stamp),
            drift=ours,
            verified=clean or (member.revision == revision != "" and not fires),
            differs_from_class=bool(ours and not theirs),
        )
        return _Examined(member, theirs, stamp, list(findings.doubts(claim, found)))


def _is_seen(found: Assessment) -> bool:
    return found.answers["ServerTypeDrift"] is not checks.UNKNOWN


def _theirs(claim: Claim, found: Assessment, now: datetime, *, edited: bool) -> Drift | None:
    """Why Karpenter replaces it with no mark: by our copy of its checks, or by its own word."""
    for reason in checks.KARPENTERS:
        if isinstance(answer := found.answers[reason], str):
            return Drift(reason, answer)
    if claim.expiry and now >= claim.expiry:
        return Drift("Expired", f"it is older than expireAfter, {claim.spec.expire_after}")
    # `NodePoolDrifted` is also its answer to our mark, and an edit may end another reason.
    said = claim.drift_reason
    if said in (None, "NodePoolDrifted") or (edited and found.answers.get(said or "") is CLEAN):
        return None
    return Drift(said or "", f"its condition Drifted says {said}")


def _user_data_stamp(claim: Claim, user_data: UserData) -> dict[str, str]:
    """Before its registration, Karpenter would copy the annotation to the Node."""
    if not (user_data.digest and claim.has(REGISTERED)) or digests.of_claim(claim):
        return {}
    born, changed = claim.metadata.creation_timestamp, user_data.changed
    unsure = born and changed and born < changed.replace(microsecond=0)
    return {keys.USER_DATA: digests.unknown(user_data.digest) if unsure else user_data.digest}


def _invalid(pool: Pool) -> Condition | None:
    why = pool.spec.excess
    if keys.REPLACE in (pool.spec.template.metadata.annotations or {}):
        why = f"the annotation {keys.REPLACE} in the template would replace every new node too"
    return readiness.false(READY, "InvalidSpec", why) if why else None


def _of_pool(pool: Pool, unready: Condition | None, user_data: UserData) -> Iterator[Finding]:
    if unready and unready.reason != "NodeClassNotReady":  # A class that exists speaks for itself.
        yield Finding(pool.ref, State.INVALID, unready.reason, unready.message)
    if user_data.problem:
        message = f"a change of its user data would not be seen: {user_data.problem}"
        advice = "mend the Secret, or give the service a Role that may get it"
        yield Finding(pool.ref, State.UNKNOWN, "UserDataUnreadable", message, advice=advice)


async def _mismatches(node_class: NodeClass, evidence: Evidence) -> list[Finding]:
    if not images.rules_differ(node_class.spec.image_selector):
        return []
    resolved = [await evidence.lasting_image(id) for id in node_class.images.values()]
    return list(findings.partial_matches(node_class, (i for i in resolved if isinstance(i, Image))))
