"""A sandbox is deleted at its `expireTime`."""

from datetime import datetime

import attrs

from reconciler.features.sandboxes.reporting import invalid
from reconciler.features.sandboxes.views import InvalidSpec, Sandbox
from reconciler.kube.events import warning
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Delete


@attrs.frozen(kw_only=True)
class Snapshot:
    sandbox: Sandbox
    now: datetime


def decide(snapshot: Snapshot) -> Plan:
    sandbox = snapshot.sandbox
    try:
        expiry = None if sandbox.deleting else sandbox.expiry()
    except InvalidSpec as error:
        return Plan(
            subjects=[sandbox],
            findings=[invalid(sandbox.ref, f"{error}; it never expires")],
            events=[warning(sandbox, "InvalidSpec", str(error))],
        )
    if expiry is None:
        return Plan()
    if expiry > snapshot.now:
        return Plan(recheck=(expiry - snapshot.now).total_seconds())
    # The expiry may have been extended since we looked.
    delete = Delete(
        target=sandbox, unchanged=True, reason="Expired", message="its expireTime has passed"
    )
    return Plan(subjects=[sandbox], steps=[delete])
