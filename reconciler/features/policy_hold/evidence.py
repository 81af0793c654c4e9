"""The live reads behind a release. One that fails raises: it is not an empty list."""

from datetime import datetime

from reconciler.features.policy_hold import holders
from reconciler.features.policy_hold.holders import Holder
from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import Pod, Policy
from reconciler.kube.client import Client
from reconciler.kube.kinds import DAEMON_SETS, DEPLOYMENTS, JOBS, REPLICA_SETS, STATEFUL_SETS
from reconciler.kube.objects import Key, Object, metadata_view, now
from reconciler.kube.selectors import EVERYTHING
from reconciler.kube.views import Namespace

CONTROLLERS = (REPLICA_SETS, DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS, JOBS)
_BY_KIND = {(resource.group, resource.kind): resource for resource in CONTROLLERS}


async def live_holders(
    api: Client, policy: Policy, deleted_at: datetime, settings: HoldSettings
) -> list[Holder]:
    namespace = await api.get(Namespace, Key("", policy.namespace))
    needing = holders.selectors(policy, namespace.labels if namespace else {})
    labels = needing[0] if len(needing) == 1 else EVERYTHING
    pods = holders.candidates(needing, await api.list(Pod, policy.namespace, labels=labels))
    going: dict[str, bool] = {}
    abandoned = {p.key for p in pods if not p.deleting and await is_abandoned(api, p, going)}
    found = holders.holders(
        pods,
        deleted_at,
        now(),
        settings,
        namespace_terminating=namespace is None or namespace.deleting,
        abandoned=abandoned,
    )
    return list(found)


async def is_abandoned(api: Client, obj: Object, going: dict[str, bool]) -> bool:
    """Whether its controller, or that one's, is gone or going. `going` remembers, by uid."""
    if (owner := obj.controller) is None:
        return False
    if (resource := _BY_KIND.get((owner.api_version.rpartition("/")[0], owner.kind))) is None:
        return False
    if owner.uid not in going:
        going[owner.uid] = False  # Ends a cycle of owners.
        live = await api.get(metadata_view(resource), Key(obj.namespace, owner.name))
        going[owner.uid] = (
            live is None
            or live.uid != owner.uid
            or live.deleting
            or await is_abandoned(api, live, going)
        )
    return going[owner.uid]
