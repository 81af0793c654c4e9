"""When to mark a claim, so that Karpenter replaces its node.

Karpenter removes a `Drifted` condition that it did not compute. But it compares each claim's hash
annotation with its pool's, so we signal by spoiling the claim's.
"""

from collections.abc import Iterable, Mapping, Sequence

import attrs

from reconciler.features.hetzner import findings
from reconciler.features.hetzner.companion.steps import RecordBaseline
from reconciler.features.hetzner.drift import checks, classes
from reconciler.features.hetzner.drift.checks import Drift
from reconciler.features.hetzner.fleet import Assessment
from reconciler.features.hetzner.kinds import keys, marks
from reconciler.features.hetzner.kinds.marks import Annotations
from reconciler.features.hetzner.kinds.views import Claim, NodeClass, Pool
from reconciler.kube.events import Event, warning
from reconciler.kube.objects import Ref, timestamp
from reconciler.kube.views import ConfigMap
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Step, Update


@attrs.frozen(kw_only=True)
class Snapshot:
    claim: Claim
    pool: Pool
    pool_hash: tuple[str, str] | None
    node_class: NodeClass | None
    assessment: Assessment | None
    """By the checks that Karpenter lacks. None if the class does not exist."""
    config_map: ConfigMap | Ref
    """It holds the baselines. A `Ref` until the first is recorded."""
    recheck: float | None = None
    unanswered: Sequence[str] = ()
    """Why questions to Hetzner got no answer."""

    @property
    def baselines(self) -> Mapping[str, str]:
        return self.config_map.data if isinstance(self.config_map, ConfigMap) else {}


def decide(snapshot: Snapshot) -> Plan:
    claim, node_class, assessment = snapshot.claim, snapshot.node_class, snapshot.assessment
    if node_class is None or assessment is None:
        message = f"HCloudNodeClass {claim.class_key} does not exist"
        return Plan(findings=[Finding(claim.ref, State.UNKNOWN, "NodeClassNotFound", message)])
    found, marked = assessment.drift, marks.marked_reason(claim)
    steps: list[Step] = []
    blocker = None
    if found.confirmed if found else marked:
        blocker = _blocker(snapshot, node_class, found)
        if blocker is None:
            steps = _mark(snapshot, node_class, found) if found else [_unmark(claim)]
    said = [*findings.doubts(claim, assessment), *findings.unavailable(snapshot.unanswered)]
    if found:
        image = checks.resolved_image(claim, node_class)
        said.append(
            findings.replacement(claim, found, findings.Order(image), will=bool(steps or marked))
        )
    events = []
    if blocker:
        said.append(blocker)
        if blocker.state in (State.REFUSED, State.HELD):
            events.append(warning(claim, blocker.reason, blocker.message))
    return Plan(
        subjects=[claim], steps=steps, findings=said, events=events, recheck=snapshot.recheck
    )


def _blocker(snapshot: Snapshot, node_class: NodeClass, found: Drift | None) -> Finding | None:
    claim = snapshot.claim
    if node_class.readiness in ("False", "Stale"):
        why = classes.why_unready(node_class)
        return Finding(claim.ref, State.WAITING, "NodeClassNotReady", why)
    if found is None:
        return None
    if checks.hashes(claim, snapshot.pool_hash) is None:
        return Finding(
            claim.ref,
            State.REFUSED,
            "CannotSignal",
            f"{found.reason}, but Karpenter cannot be told: the claim and its pool do not both "
            f"carry {keys.HASH} of one version",
            advice="see that Karpenter is running, or delete the NodeClaim yourself",
        )
    if marks.marked_reason(claim):
        return None
    # A pause keeps the node, so it must not count as a replacement.
    if paused := next((obj for obj in (snapshot.pool, node_class, claim) if obj.paused), None):
        return Finding(claim.ref, State.PAUSED, "Paused", f"{paused.ref} is paused")
    baseline = snapshot.baselines.get(baseline_key(claim, node_class, found.reason))
    if baseline is not None and _created(claim) > baseline:
        return Finding(
            claim.ref,
            State.HELD,
            "BornDrifted",
            f"{found.reason} on a node made after that roll began: its replacement would be too",
            advice="make Karpenter's provider launch what the class asks for, or skip this check",
        )
    return None


def _mark(snapshot: Snapshot, node_class: NodeClass, found: Drift) -> list[Step]:
    claim = snapshot.claim
    spoiled = claim.annotations[keys.HASH].removesuffix(keys.DRIFTED_SUFFIX) + keys.DRIFTED_SUFFIX
    wanted = {keys.HASH: spoiled, keys.DRIFT: found.reason}
    if not (changes := {k: v for k, v in wanted.items() if claim.annotations.get(k) != v}):
        return []
    message = f"marked for replacement: {found.detail}"
    mark = Update(
        target=claim,
        changes={"metadata": {"annotations": changes}},
        reason=found.reason,
        message=f"it is {message}",
        minor=True,
        event=Event(claim, found.reason, message),
    )
    if (key := baseline_key(claim, node_class, found.reason)) in snapshot.baselines:
        return [mark]
    effect = Effect.CREATE if isinstance(snapshot.config_map, Ref) else Effect.UPDATE
    return [RecordBaseline(target=snapshot.config_map, effect=effect, key=key, claim=claim), mark]


def _unmark(claim: Claim) -> Step:
    message = f"{marks.marked_reason(claim)} no longer holds"
    return Update(
        target=claim,
        changes={"metadata": {"annotations": marks.unmarked(claim)}},
        reason="DriftCleared",
        message=f"{message}, so its mark is taken back",
        event=Event(claim, "DriftCleared", message),
    )


def baseline_key(claim: Claim, node_class: NodeClass, reason: str) -> str:
    image = checks.resolved_image(claim, node_class) if reason == checks.IMAGE_SELECTOR else None
    return _prefix(node_class) + reason + (f".{image}" if image else "")


def baseline_changes(
    key: str, stored: Iterable[str], claims: Iterable[Claim], node_classes: Iterable[NodeClass]
) -> Annotations:
    """Record the newest claim under `key`, and drop the keys of specs that are no more."""
    current = tuple(map(_prefix, node_classes))
    outdated: Annotations = {each: None for each in stored if not each.startswith(current)}
    return outdated | {key: max(map(_created, claims))}


def _prefix(node_class: NodeClass) -> str:
    return f"{node_class.uid}.{node_class.metadata.generation}."


def _created(claim: Claim) -> str:
    """In a form that sorts as time does."""
    born = claim.metadata.creation_timestamp
    return timestamp(born) if born else ""
