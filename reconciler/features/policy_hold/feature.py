from collections.abc import Iterable, Iterator

from reconciler.features.policy_hold import evidence, explain
from reconciler.features.policy_hold.hold import Hold
from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import FINALIZER, Policy
from reconciler.kube.client import Client, without_finalizer
from reconciler.kube.kinds import NAMESPACES, NETWORK_POLICIES, PODS
from reconciler.loop.context import Context
from reconciler.loop.feature import READ, Feature, Mark, Right
from reconciler.loop.findings import Finding
from reconciler.words import counted


class PolicyHold(Feature[HoldSettings]):
    settings_class = HoldSettings

    def __init__(self, settings: HoldSettings, ctx: Context) -> None:
        super().__init__(settings, ctx)
        self._hold = Hold(settings, ctx)

    def rights(self) -> Iterator[Right]:
        yield Right(NETWORK_POLICIES, (*READ, "patch"))
        yield Right(NAMESPACES, READ)
        yield Right(PODS, ("list", "watch"))
        for resource in evidence.CONTROLLERS:
            yield Right(resource, ("get",))

    def summary(self) -> str:
        guarded = [policy for policy in self._hold.policies if policy.has_finalizer]
        deleted = sum(policy.deleting for policy in guarded)
        policies = counted(len(guarded), "NetworkPolicy", "NetworkPolicies")
        return f"{policies} guarded, {deleted} of them deleted"

    async def explain(self) -> Iterable[Finding]:
        hold, own = self._hold, self.ctx.namespace
        found = [await explain.finding(hold, each, self.settings, own) for each in hold.policies]
        return filter(None, found)

    @classmethod
    async def marks(cls, api: Client) -> Iterable[Mark]:
        return [
            Mark(policy, f"finalizer {FINALIZER}", without_finalizer(policy, FINALIZER))
            for policy in await api.list(Policy)
            if policy.has_finalizer
        ]


FEATURE = PolicyHold
