from collections.abc import Iterable, Iterator

from reconciler.features.policy_hold import evidence
from reconciler.features.policy_hold.controller import PolicyReconciler
from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import FINALIZER, Policy
from reconciler.kube.client import Client, without_finalizer
from reconciler.kube.kinds import NAMESPACES, NETWORK_POLICIES, PODS
from reconciler.loop.context import Context
from reconciler.loop.feature import READ, Feature, Mark, Right
from reconciler.words import counted


class PolicyHold(Feature[HoldSettings]):
    settings_class = HoldSettings

    def __init__(self, settings: HoldSettings, ctx: Context) -> None:
        super().__init__(settings, ctx)
        self._reconciler = PolicyReconciler(settings, ctx)

    def rights(self) -> Iterator[Right]:
        yield Right(NETWORK_POLICIES, (*READ, "patch"))
        yield Right(NAMESPACES, READ)
        yield Right(PODS, ("list", "watch"))
        for resource in evidence.CONTROLLERS:
            yield Right(resource, ("get",))

    def summary(self) -> str:
        guarded = [policy for policy in self._reconciler.policies if policy.has_finalizer]
        deleted = sum(policy.deleting for policy in guarded)
        policies = counted(len(guarded), "NetworkPolicy", "NetworkPolicies")
        return f"{policies} guarded, {deleted} of them deleted"

    @classmethod
    async def marks(cls, api: Client) -> Iterable[Mark]:
        return [
            Mark(policy, f"finalizer {FINALIZER}", without_finalizer(policy, FINALIZER))
            for policy in await api.list(Policy)
            if policy.has_finalizer
        ]


FEATURE = PolicyHold
