"""The record of a roll's failures. It lives in a pool annotation, so a pause outlasts us."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.removal.outcomes import Failure
from reconciler.features.hetzner.removal.snapshot import Snapshot
from reconciler.kube.objects import View

RESUME = f"revert or mend the pool's template or class, or remove the pool's annotation {keys.ROLL}"
_FAILURES_TO_PAUSE = 3


class RollFailures(View, frozen=True):
    pool_generation: int
    class_generation: int
    failed: tuple[str, ...] = ()
    """The claims that failed in a row. Names, so that one counts once however often it is seen."""
    last_failure: str = ""
    paused: bool = False
    revision: str = ""
    """What failed. Version 0.1.0 recorded only the two generations."""
    abandoned: tuple[str, ...] = ()
    """The revisions that failed and were then edited away, for as long as they have nodes."""
    gate_failed: bool = False
    """Whether it is paused because new nodes harm their pods, so that none may be launched."""
    flawed: bool = False
    """Whether a new node came up wrong, as the next one would."""

    def holds(self, *, repair: bool) -> bool:
        """Whether it keeps a replacement back. Nodes that failed to start hold no repair."""
        return self.paused and (not repair or self.gate_failed or self.flawed)

    def after(self, failures: Iterable[Failure]) -> "RollFailures":
        record = self
        for each in failures:
            if each.claim not in record.failed:
                failed = (*record.failed, each.claim)
                record = replace(
                    record,
                    failed=failed,
                    last_failure=f"{each.claim}: {each.why}",
                    paused=record.paused or each.pauses or len(failed) >= _FAILURES_TO_PAUSE,
                    gate_failed=record.gate_failed or each.of_gate,
                    flawed=record.flawed or each.pauses,
                )
        return record

    def after_success(self) -> "RollFailures":
        return self if self.paused else replace(self, failed=(), last_failure="")

    def annotation(self) -> str | None:
        worth_keeping = self.failed or self.paused or self.abandoned
        return msgspec.json.encode(self).decode() if worth_keeping else None


def read(snapshot: Snapshot) -> RollFailures:
    """The pool's record, without its failures if an edit has changed what a new node would be."""
    generations = snapshot.pool.metadata.generation, snapshot.class_generation
    fresh = RollFailures(*generations, revision=snapshot.revision)
    if keys.ROLL not in snapshot.pool.annotations:
        return fresh
    try:
        stored = msgspec.json.decode(snapshot.pool.annotations[keys.ROLL], type=RollFailures)
    except msgspec.DecodeError:
        why = f"the annotation {keys.ROLL} was unreadable"
        return replace(fresh, last_failure=why, paused=True)
    if snapshot.unready:
        return stored  # A slip that is taken back, or a lost class status, must not resume a roll.
    if stored.revision:
        same = stored.revision == snapshot.revision
    else:
        same = (stored.pool_generation, stored.class_generation) == generations
    failed = [member for member in snapshot.members if member.claim.name in stored.failed]
    if same and not any(member.has_old_user_data for member in failed):
        # Version 0.2.0 did not record why it paused.
        by_gate = stored.gate_failed or any(m.gate and m.gate.phase == "Failed" for m in failed)
        return replace(stored, revision=snapshot.revision, gate_failed=by_gate)
    return replace(fresh, abandoned=stored.abandoned)
