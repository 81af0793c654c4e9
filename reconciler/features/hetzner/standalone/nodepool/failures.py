"""The record of a roll's failures. It lives in a pool annotation, so a pause outlasts us."""

import hashlib

import msgspec
from msgspec.structs import replace

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Pool
from reconciler.features.hetzner.standalone.nodepool import pools
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.kube.objects import View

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

    def after_failure(self, claim: str, why: str, *, pause: bool = False) -> "RollFailures":
        if claim in self.failed:
            return self
        failed = (*self.failed, claim)
        paused = self.paused or pause or len(failed) >= _FAILURES_TO_PAUSE
        return replace(self, failed=failed, last_failure=f"{claim}: {why}", paused=paused)

    def after_success(self) -> "RollFailures":
        return self if self.paused else replace(self, failed=(), last_failure="")

    def annotation(self) -> str | None:
        worth_keeping = self.failed or self.paused or self.abandoned
        return msgspec.json.encode(self).decode() if worth_keeping else None


def read(at: Snapshot) -> RollFailures:
    """The pool's record, without its failures if an edit has changed what a new node would be."""
    generations = at.pool.metadata.generation, at.class_generation
    fresh = RollFailures(*generations, revision=at.revision)
    if keys.ROLL not in at.pool.annotations:
        return fresh
    try:
        stored = msgspec.json.decode(at.pool.annotations[keys.ROLL], type=RollFailures)
    except msgspec.DecodeError:
        why = f"the annotation {keys.ROLL} was unreadable"
        return replace(fresh, last_failure=why, paused=True)
    if at.unready:
        return stored  # A slip that is taken back, or a lost class status, must not resume a roll.
    if stored.revision:
        same = stored.revision == at.revision
    else:
        same = (stored.pool_generation, stored.class_generation) == generations
    mended = any(m.claim.name in stored.failed and m.has_old_user_data for m in at.members)
    if same and not mended:
        return replace(stored, revision=at.revision)
    return replace(fresh, abandoned=stored.abandoned)


def attempt_name(pool: Pool, old_uid: str, attempt: int) -> str:
    return pools.stem(pool) + hashlib.sha256(f"{old_uid}/{attempt}".encode()).hexdigest()[:8]
