"""What we remember of a pool, in one of its annotations.

A health gate cannot live on a claim here: Karpenter deletes the old one, and may launch no other.
"""

import msgspec

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Pool, Time
from reconciler.features.hetzner.removal.gates import Gate
from reconciler.kube.objects import View

MAX_BYTES = 128 * 1024
"""Half of what Kubernetes allows for all of an object's annotations."""


class Removal(View, frozen=True, omit_defaults=True):
    """One node from just before its mark until its health gate has passed."""

    claim: str
    revision: str
    """The one that its pods are to move to."""
    gate: Gate
    """`Waiting` until Karpenter deletes the claim."""
    daemon_sets: tuple[str, ...] = ()
    """The uids of those that were ready on it."""
    booting_since: Time | None = None
    """When Karpenter was first seen waiting for a server to join in its place."""


class UserData(View, frozen=True, omit_defaults=True):
    digest: str = ""
    changed: Time | None = None
    """When that digest was first seen in place of another."""
    problem: str = ""
    """Why the class's Secret could not be read."""


class Record(View, frozen=True, omit_defaults=True):
    removals: tuple[Removal, ...] = ()
    proved: str = ""
    """The revision on whose nodes a moved pod has been ready."""
    user_data: UserData = UserData()
    version_rule: str = ""
    """What standalone mode keeps in the class's status; see `images.rule`."""
    job_waits: dict[str, Time] = msgspec.field(default_factory=dict)
    """By claim, since when it has been its turn but for a Job."""
    unreadable: str = ""
    """What the leader could not read."""
    stuck: bool = False
    """Whether it has nodes to mark, and can mark none."""

    def annotation(self) -> str:
        return msgspec.json.encode(self).decode()


def read(pool: Pool) -> Record | None:
    """None if it is unreadable."""
    try:
        return msgspec.json.decode(pool.annotations.get(keys.MARKS, "{}"), type=Record)
    except msgspec.DecodeError:
        return None
