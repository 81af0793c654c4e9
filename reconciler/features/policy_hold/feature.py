from collections.abc import Iterable, Iterator

from reconciler.features.policy_hold import evidence, stand_ins
from reconciler.features.policy_hold.controller import PolicyReconciler
from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import FINALIZER, Policy
from reconciler.kube.client import Client, without_finalizer
from reconciler.kube.kinds import NAMESPACES, NETWORK_POLICIES, PODS
from reconciler.kube.objects import PAUSED
from reconciler.loop.context import Context
from reconciler.loop.feature import READ, Feature, Mark, Right
from reconciler.words import counted


class PolicyHold(Feature[HoldSettings]):
    settings_class = HoldSettings

    def __init__(self, settings: HoldSettings, ctx: Context) -> None:
        super().__init__(settings, ctx)
        self._reconciler = PolicyReconciler(settings, ctx)

    def rights(self) -> Iterator[Right]:
        yield Right(NETWORK_POLICIES, (*READ, "create", "patch", "delete"))
        yield Right(NAMESPACES, READ)
        yield Right(PODS, ("list", "watch"))
        for resource in evidence.CONTROLLERS:
            yield Right(resource, ("get",))

    def scope(self) -> str:
        selector = self.settings.namespace_selector
        return f"namespaces with {selector}" if selector else ""

    def summary(self) -> str:
        guarded = [policy for policy in self._reconciler.policies if policy.has_finalizer]
        deleted = sum(bool(stand_ins.held_since(policy)) for policy in guarded)
        policies = counted(len(guarded), "NetworkPolicy", "NetworkPolicies")
        return f"{policies} guarded, {deleted} of them deleted"

    @classmethod
    async def marks(cls, api: Client) -> Iterable[Mark]:
        found = []
        for policy in await api.list(Policy):
            undo = without_finalizer(policy, FINALIZER)
            if stand_ins.original_of(policy) and not policy.deleting:
                undo["metadata"]["annotations"] = {PAUSED: None}  # It would refuse the delete.
                found.append(Mark(policy, "held rules", undo, then_delete=True))
            elif policy.has_finalizer:
                found.append(Mark(policy, f"finalizer {FINALIZER}", undo))
        return found


FEATURE = PolicyHold
