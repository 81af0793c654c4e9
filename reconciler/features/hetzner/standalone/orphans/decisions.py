from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import attrs

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import Server
from reconciler.features.hetzner.evidence.landmarks import UNCONFIRMED
from reconciler.features.hetzner.findings import unavailable
from reconciler.features.hetzner.kinds.views import Claim, Node
from reconciler.features.hetzner.removal.proofs import of_orphans
from reconciler.features.hetzner.standalone.orphans.steps import DeleteOrphan
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import Plan

_REASON = "OrphanedServer"


@attrs.frozen(kw_only=True)
class Snapshot:
    orphans: Sequence[Server] | None
    """None if Hetzner did not answer."""
    doubt: CloudError | None = None
    """Why the orphans may be another project's servers."""
    orphaned_for: Mapping[int, float]
    """Seconds since the leader first saw each server as an orphan."""
    orphan_age: float
    delete: bool
    recheck: float
    unanswered: Sequence[str] = ()
    """Why questions to Hetzner got no answer."""


def orphans(
    servers: Iterable[Server], claims: Iterable[Claim], nodes: Iterable[Node], before: datetime
) -> list[Server]:
    """The servers, created `before` then, that have neither a claim nor a Node."""
    return [
        each.server for each in of_orphans(servers, claims, nodes) if each.server.created <= before
    ]


def decide(snapshot: Snapshot) -> Plan:
    steps, findings = [], unavailable(snapshot.unanswered)
    for server in snapshot.orphans or ():
        name = f"server {server.id} ({server.name})"
        message = f"{name} has our cluster label, but no claim and no Node"
        if not snapshot.delete:
            advice = "delete it at Hetzner, or set RECONCILER_HETZNER_DELETE_ORPHANS"
            findings.append(Finding(None, State.HELD, _REASON, message, advice=advice))
        elif snapshot.doubt:
            message, advice = f"{message}; it is kept: {snapshot.doubt}", "check the token"
            findings.append(Finding(None, State.UNKNOWN, UNCONFIRMED, message, advice=advice))
        # An old server may have lost its claim a moment ago, so its age alone is not enough.
        elif snapshot.orphaned_for.get(server.id, -1) < snapshot.orphan_age:
            findings.append(Finding(None, State.WAITING, _REASON, message, Effect.DELETE))
        else:
            steps.append(DeleteOrphan(server_id=server.id, reason=_REASON, message=message))
    return Plan(steps=steps, findings=findings, recheck=snapshot.recheck)
