"""The record of a roll's failures. It lives in a pool annotation, so a pause outlasts us."""

import hashlib

import msgspec
from msgspec.structs import replace

from reconciler.features.hetzner import keys
from reconciler.features.hetzner.standalone.nodepool import pools
from reconciler.features.hetzner.views import NodeClass, Pool
from reconciler.kube.objects import View

_FAILURES_TO_PAUSE = 3


class RollFailures(View, frozen=True):
    pool_generation: int
    class_generation: int
    failed: tuple[str, ...] = ()
    """The claims that failed in a row. Names, so that one counts once however often it is seen."""
    last_failure: str = ""
    paused: bool = False

    def after_failure(self, claim: str, why: str, *, pause: bool = False) -> "RollFailures":
        if claim in self.failed:
            return self
        failed = (*self.failed, claim)
        paused = self.paused or pause or len(failed) >= _FAILURES_TO_PAUSE
        return replace(self, failed=failed, last_failure=f"{claim}: {why}", paused=paused)

    def after_success(self) -> "RollFailures":
        return self if self.paused else RollFailures(self.pool_generation, self.class_generation)

    def annotation(self) -> str | None:
        return msgspec.json.encode(self).decode() if self.failed or self.paused else None


def read(pool: Pool, node_class: NodeClass | None) -> RollFailures:
    """The pool's record; a fresh one if the pool or its class has been edited since."""
    fresh = RollFailures(
        pool.metadata.generation, node_class.metadata.generation if node_class else 0
    )
    if keys.ROLL not in pool.annotations:
        return fresh
    try:
        stored = msgspec.json.decode(pool.annotations[keys.ROLL], type=RollFailures)
    except msgspec.DecodeError:
        return replace(
            fresh, last_failure=f"the annotation {keys.ROLL} was unreadable", paused=True
        )
    same_class = node_class is None or stored.class_generation == fresh.class_generation
    return stored if same_class and stored.pool_generation == fresh.pool_generation else fresh


def revision(pool: Pool, node_class: NodeClass | None) -> str:
    """What a claim was made from. One that drifts under the same revision was born drifted."""
    if node_class is None:
        return ""
    parts = (pool.metadata.generation, node_class.metadata.generation, *node_class.images.values())
    return "/".join(map(str, parts))


def attempt_name(pool: Pool, old_uid: str, attempt: int) -> str:
    return pools.stem(pool) + hashlib.sha256(f"{old_uid}/{attempt}".encode()).hexdigest()[:8]
