"""Which admission gates the cluster has, and which nodes they leave open."""

from collections.abc import Iterable, Iterator
from typing import Self

import attrs

from reconciler.features.snapshot_cpu.params.decisions import listed_nodes
from reconciler.features.snapshot_cpu.views import Params
from reconciler.kube.kinds import VALIDATING_WEBHOOKS
from reconciler.kube.objects import JSON, PREFIX, Object, Resource, V, View, metadata_view
from reconciler.kube.selectors import Selector
from reconciler.loop.context import Context
from reconciler.loop.feature import Check
from reconciler.loop.store import Store

_GROUP = "admissionregistration.k8s.io/v1"
POLICIES = Resource(_GROUP, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", False)
BINDINGS = Resource(
    _GROUP, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", False
)
# By label, since an overlay may prefix their names.
OURS = Selector.of({PREFIX + "gate": "snapshot-cpu"})

NOT_ENFORCED = "not enforced: a pinned create or a wake of another class is reported, not refused"
ENFORCE = "add the component snapshot-cpu-policy or snapshot-cpu-webhook"


class Rule(View, frozen=True):
    resources: tuple[str, ...] = ()


class Webhook(View, frozen=True):
    name: str = ""
    failure_policy: str = "Fail"
    match_conditions: tuple[JSON, ...] = ()
    rules: tuple[Rule, ...] = ()


class WebhookConfiguration(Object, frozen=True):
    resource = VALIDATING_WEBHOOKS
    webhooks: tuple[Webhook, ...] = ()


class ParamRef(View, frozen=True):
    namespace: str = ""
    selector: JSON | None = None

    def selects(self, params: Params) -> bool:
        if self.selector is None or self.namespace != params.namespace:
            return False
        return Selector.from_spec(self.selector).matches(params.labels)


class BindingSpec(View, frozen=True):
    policy_name: str = ""
    param_ref: ParamRef = ParamRef()
    validation_actions: tuple[str, ...] = ()


class PolicyBinding(Object, frozen=True):
    resource = BINDINGS
    spec: BindingSpec = BindingSpec()


@attrs.frozen
class Enforcement:
    """The admission gates that are installed."""

    webhooks: tuple[Webhook, ...] = ()
    policy_parameters: tuple[ParamRef, ...] = ()
    """The parameters by which a policy denies."""

    @classmethod
    def of(
        cls,
        configurations: Iterable[WebhookConfiguration],
        policies: Iterable[Object],
        bindings: Iterable[PolicyBinding],
    ) -> Self:
        names = {each.name for each in policies}
        return cls(
            tuple(webhook for each in configurations for webhook in each.webhooks),
            tuple(
                binding.spec.param_ref
                for binding in bindings
                if binding.spec.policy_name in names and "Deny" in binding.spec.validation_actions
            ),
        )

    def covered(self, params: Params | None) -> set[str] | None:
        """The nodes that a gate covers. None for all."""
        if any("pods" in rule.resources for each in self.webhooks for rule in each.rules):
            return None
        if params and any(each.selects(params) for each in self.policy_parameters):
            return listed_nodes(params)
        return set()

    def hazards(self) -> Iterator[Check]:
        for webhook in self.webhooks:
            subject = f"webhook {webhook.name}"
            if webhook.failure_policy == "Fail" and not webhook.match_conditions:
                yield Check(
                    subject,
                    "failed",
                    "failurePolicy is Fail and no matchConditions are stored,"
                    " so every pod is blocked while the service is down",
                    "use the component snapshot-cpu-webhook-legacy before Kubernetes 1.28",
                )
            else:
                yield Check(subject, "ok", "an outage blocks no unclassified pod")


class EnforcementWatch:
    """Follows the gates. They decide no write, so being unable to read them holds nothing up."""

    def __init__(self, ctx: Context) -> None:
        self._api = ctx.api
        self._webhooks = ctx.watch(WebhookConfiguration, labels=OURS, essential=False)
        # Policies came with Kubernetes 1.30.
        self._policies = ctx.watch(metadata_view(POLICIES), labels=OURS, essential=False)
        self._bindings = ctx.watch(PolicyBinding, labels=OURS, essential=False)

    async def read(self) -> Enforcement:
        return Enforcement.of(
            await self._all(self._webhooks),
            await self._all(self._policies),
            await self._all(self._bindings),
        )

    async def _all(self, store: Store[V]) -> Iterable[V]:
        return store if store.current else await self._api.list_if_served(store.view, OURS)
