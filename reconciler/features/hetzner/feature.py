from collections.abc import Iterable, Iterator
from typing import ClassVar

from reconciler.features.hetzner import findings, release, summaries
from reconciler.features.hetzner.cloud.allowance import RESERVE, Allowance
from reconciler.features.hetzner.cloud.client import Cloud
from reconciler.features.hetzner.cloud.errors import CloudError, NeedsPerson
from reconciler.features.hetzner.companion.mode import Companion
from reconciler.features.hetzner.drift import classes
from reconciler.features.hetzner.fleet import Fleet, is_checked
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import CLAIMS, CLASSES, POOLS
from reconciler.features.hetzner.settings import KARPENTER_LEASES, HetznerSettings
from reconciler.features.hetzner.standalone import journal
from reconciler.features.hetzner.standalone.mode import Standalone
from reconciler.kube.client import Client
from reconciler.kube.kinds import NODES
from reconciler.kube.objects import Key, Ref
from reconciler.loop.context import Context
from reconciler.loop.feature import Caution, Check, Feature, Mark, Right
from reconciler.loop.findings import Comparison, Finding, Past, RolloutState, Summary
from reconciler.words import counted

# At this pace we take a thirtieth of what comes back while the allowance is low.
_PROBE_SECONDS = 30


class Hetzner(Feature[HetznerSettings]):
    settings_class = HetznerSettings
    upstream_leases = KARPENTER_LEASES
    crd_fields: ClassVar = {
        CLASSES: (
            "spec.imageSelector",
            "spec.locations",
            "spec.networkID",
            "status.resolvedImages",
        ),
        POOLS: ("spec.template.spec.nodeClassRef", "spec.disruption.budgets", "status.conditions"),
        CLAIMS: ("spec.nodeClassRef", "status.providerID", "status.imageID", "status.conditions"),
    }

    def __init__(self, settings: HetznerSettings, ctx: Context) -> None:
        # It loads the SDK, which `release` and `check` do not need while the feature is off.
        from reconciler.features.hetzner.cloud.transport import Transport

        super().__init__(settings, ctx)
        self._allowance = Allowance(min(_PROBE_SECONDS, settings.poll))
        # The client's guard is set after we are built, so it is looked up for each request.
        self._transport = Transport(
            settings.endpoint, settings.read_token, self._allowance, lambda: ctx.api.guard()
        )
        self._fleet = Fleet(settings, ctx, Cloud(self._transport))
        self._mode = Standalone(self._fleet) if settings.standalone else Companion(self._fleet)

    def rights(self) -> Iterable[Right]:
        return self._mode.rights()

    def scope(self) -> str:
        return f"{self.settings.mode} for {self.settings.cluster_name}"

    def summary(self) -> str:
        pools, claims = len(self._fleet.pools), len(self._fleet.claims)
        return f"{self.settings.mode}, {counted(pools, 'NodePool')}, {counted(claims, 'NodeClaim')}"

    async def preview(self) -> Iterable[Finding]:
        found = await self._mode.preview()
        return [*found, *findings.unknown_effects(self._fleet, found)]

    async def notices(self) -> Iterable[Finding]:
        found = await self._mode.notices()
        return [
            *found,
            *findings.no_token(self._fleet),
            *findings.unknown_effects(self._fleet, found),
        ]

    def parent(self, finding: Finding) -> Ref | None:
        return summaries.pool_of(self._fleet, finding)

    def in_use(self) -> dict[Ref, Ref]:
        found = {ref: ref for ref in map(findings.some_claims, self._fleet.pools)}
        for claim in self._fleet.claims:
            if is_checked(claim) and claim.status.node_name:
                found[claim.ref] = Ref(NODES, Key("", claim.status.node_name))
        return found

    def reads_secret(self, key: Key) -> bool:
        refs = (each.spec.user_data_secret_ref for each in self._fleet.classes)
        return key in ((r.namespace, r.name) for r in refs if r)

    async def summaries(self, change: Comparison) -> Iterable[Summary]:
        return await summaries.gather(self._fleet, change, self._mode.cluster)

    async def rollouts(self) -> Iterable[RolloutState]:
        return await self._mode.rollouts()

    def history(self) -> Iterable[Past]:
        return [
            Past(pool.ref, each.ended, each.reason, str(each))
            for pool in self._fleet.pools
            for each in journal.ended(journal.read(pool))
            if each.ended
        ]

    @classmethod
    async def marks(cls, api: Client) -> Iterable[Mark]:
        return await release.find(api)

    @classmethod
    async def ties(cls, api: Client) -> Iterable[Mark]:
        return await release.ties(api)

    @classmethod
    async def cautions(cls, api: Client) -> Iterable[Caution]:
        return await release.cautions(api)

    async def check(self) -> Iterable[Check]:
        return [*await self._check_token(), *self._check_classes()]

    def _check_classes(self) -> Iterator[Check]:
        """By their status, since the service's token may not be the caller's."""
        for each in self._fleet.classes:
            if each.readiness == "False" and not each.deleting:
                advice = "mend that, in the class or in the Secret with the service's token"
                yield Check(str(each.ref), "failed", classes.why_unready(each), advice)
            if each.spec.user_data_digest and not each.deleting:
                message = "whoever may read the class can read it, and so join a node"
                advice = "move it to a Secret, and name that in userDataSecretRef"
                yield Check(f"userData of {each.ref}", "warning", message, advice)

    async def _check_token(self) -> Iterable[Check]:
        subject, name = "Hetzner token", self.settings.cluster_name
        if not self.settings.has_token:
            return [Check(subject, "unknown", "there is none here", "set HCLOUD_TOKEN to test it")]
        whose = "the token in your HCLOUD_TOKEN" + ("" if self.settings.token else "_FILE")
        try:
            servers = await self._fleet.cloud.servers({keys.CLUSTER: name})
        except NeedsPerson as error:
            return [
                Check(
                    subject, "failed", f"{whose}: {error}", "make a token in the cluster's project"
                )
            ]
        except CloudError as error:
            return [Check(subject, "unknown", str(error), "check HCLOUD_ENDPOINT, then try again")]
        untested = "; only a write can show that it may write" if self.settings.standalone else ""
        checks = [Check(subject, "ok", f"{whose} sees {len(servers)} servers of {name}{untested}")]
        if not servers and any(map(is_checked, self._fleet.claims)):
            message = f"there are launched NodeClaims, but no server has {keys.CLUSTER}={name}"
            advice = "correct CLUSTER_NAME, or use a token of the servers' project"
            checks.append(Check("Hetzner servers", "failed", message, advice))
        if self._allowance.remaining < self._allowance.limit * RESERVE:
            advice = "find what else is spending this project's requests"
            checks.append(Check("Hetzner allowance", "warning", "it is nearly spent", advice))
        return checks

    async def lead(self) -> None:
        if isinstance(self._mode, Standalone):
            self._mode.start()

    async def close(self) -> None:
        self._transport.close()


FEATURE = Hetzner
