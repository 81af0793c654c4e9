"""What both modes see: classes, pools and claims in the cluster, and their servers at Hetzner."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial

import attrs

from reconciler.features.hetzner.cloud.client import Cloud
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import ARCHITECTURES, Server
from reconciler.features.hetzner.drift import checks, digests, karpenter, userdata
from reconciler.features.hetzner.drift.checks import Case, CheckResult, Drift
from reconciler.features.hetzner.evidence import landmarks
from reconciler.features.hetzner.evidence.answers import Basis, Evidence
from reconciler.features.hetzner.evidence.landmarks import Landmarks
from reconciler.features.hetzner.evidence.lookups import Lookups
from reconciler.features.hetzner.kinds import keys, poolhash, views
from reconciler.features.hetzner.kinds.views import CLAIMS, LAUNCHED, Claim, NodeClass, Pool
from reconciler.features.hetzner.settings import HetznerSettings
from reconciler.kube import conditions
from reconciler.kube.conditions import Condition
from reconciler.kube.kinds import SECRETS
from reconciler.kube.objects import Key, Object, Ref, now
from reconciler.loop.context import Context
from reconciler.loop.controller import Controller
from reconciler.settings import Secret


@attrs.frozen
class Assessment:
    drift: Drift | None
    answers: Mapping[str, CheckResult]
    trusted: bool
    """Whether its server was seen running, after the claim and the class were."""
    doubt: str | None
    """What about this one server keeps a check from answering."""


def stamped_hash(pool: Pool) -> tuple[str, str] | None:
    value, version = pool.annotations.get(keys.HASH), pool.annotations.get(keys.HASH_VERSION)
    return (value, version) if value and version else None


def is_checked(claim: Claim) -> bool:
    return claim.has(LAUNCHED) and not claim.deleting


class Fleet:
    def __init__(self, settings: HetznerSettings, ctx: Context, cloud: Cloud) -> None:
        self.settings = settings
        self.ctx = ctx
        self.cloud = cloud
        self.classes = ctx.watch(NodeClass, trim=views.trim_annotations)
        self.pools = ctx.watch(Pool, keep=lambda pool: pool.ours, trim=views.trim_annotations)
        self.claims = ctx.watch(Claim, keep=lambda claim: claim.ours)
        self.claims_of_pool = self.claims.index(lambda claim: [claim.pool_key])
        self.claims_of_class = self.claims.index(lambda claim: [claim.class_key])
        self._digester = digests.Digester()
        self.recheck_class: Callable[[Key], None] = lambda _: None
        """Has a class's status brought up to date at once, where that status is ours."""
        self._lookups = Lookups(settings.poll, lambda: Basis.of(self.classes, self.claims))

    def switches_secret(self, node_class: NodeClass) -> bool:
        """Whether `plan` lays a `userDataSecretRef` over the class that it does not have now."""
        before = self.ctx.unedited.get(node_class.ref)
        secret = before.spec.user_data_secret_ref if isinstance(before, NodeClass) else None
        return node_class.ref in self.ctx.edited and node_class.spec.user_data_secret_ref != secret

    def has_edited_secret(self, node_class: NodeClass) -> bool:
        """Whether `plan` lays the class's Secret itself over the cluster."""
        ref = node_class.spec.user_data_secret_ref
        return bool(ref and Ref(SECRETS, Key(ref.namespace, ref.name)) in self.ctx.edited)

    def claim(self, ref: Ref | None) -> Claim | None:
        """Also one that `plan` has taken out of the store."""
        if ref is None or ref.resource != CLAIMS:
            return None
        found = self.claims.peek(ref.key) or self.ctx.unedited.get(ref)
        return found if isinstance(found, Claim) else None

    async def user_data(self, node_class: NodeClass) -> tuple[Condition, Secret]:
        token = None
        with suppress(CloudError):  # Without a token, no server is launched either.
            token = await self.cloud.token()
        return await userdata.read(self.ctx.api, node_class, token)

    async def digest(self, node_class: NodeClass, fingerprint: str) -> str:
        salt = digests.salt(node_class, self.claims_of_class[node_class.key])
        return await self._digester.digest(fingerprint, salt)

    def evidence(self) -> Evidence:
        return Evidence(self.cloud, self._lookups, self.settings)

    def landmarks(self, claim: Claim | None = None) -> Landmarks:
        return landmarks.of(claim, self.classes, self.claims)

    def follow_claims(self, controller: Controller) -> None:
        """Queue a claim when it, its class or more than the status of its pool changes."""

        def edited(old: Pool, new: Pool) -> bool:
            blank = dict.fromkeys(keys.RECORDS, "")
            return (old.spec, old.annotations | blank) != (new.spec, new.annotations | blank)

        controller.watch(self.claims)
        self.follow_classes(controller)
        controller.watch(self.pools, lambda p: keys_of(self.claims_of_pool[p.key]), when=edited)

    def follow_classes(self, controller: Controller) -> None:
        """Queue a class's claims when it changes, but not each time that a roll moves on."""

        def gist(each: NodeClass) -> object:
            checks = conditions.without(each.status.conditions, *views.OF_A_ROLL)
            identity = each.uid, each.metadata.generation, each.deleting
            return identity, each.annotations, each.images, checks

        controller.watch(
            self.classes,
            lambda each: keys_of(self.claims_of_class[each.key]),
            when=lambda old, new: gist(old) != gist(new),
        )

    def pool_hash(self, pool: Pool) -> tuple[str, str] | None:
        """Karpenter's stamp where it is in charge and has seen this spec; otherwise our own."""
        if not self.settings.standalone and pool.ref not in self.ctx.edited:
            return stamped_hash(pool)
        with suppress(ValueError):
            if poolhash.is_reproducible(pool.spec.template):
                return poolhash.of(pool.spec.template), poolhash.VERSION
        return None

    async def assess(
        self,
        claim: Claim,
        pool: Pool,
        node_class: NodeClass | None,
        recorded: str | None,
        evidence: Evidence,
        *,
        by_id: bool = False,
    ) -> Assessment:
        """Run the checks. `by_id` asks for this one server, which costs less than a new list."""
        born = claim.metadata.creation_timestamp or now()
        settled = now() - born > timedelta(seconds=self.settings.type_check_age)
        case = Case(
            claim,
            pool,
            self.pool_hash(pool),
            node_class,
            matching=await _matching(claim, node_class, evidence),
            catalogue=await _type_names(evidence) if settled else None,
            settled=settled,
            provider=None if self.settings.standalone else karpenter.provider(self.classes),
        )
        # No setting of ours stops a check of Karpenter's.
        ours = checks.REASONS if self.settings.standalone else checks.MARKED
        skipped = [reason for reason in self.settings.skip_checks if reason in ours]
        judge = partial(_judge, case, recorded, skipped)
        if by_id:
            one = await evidence.server(claim)
            return judge(one.value, one.basis.includes(None, claim))
        # The list that we have will do, unless it shows a drift that may since have gone.
        for must_include in (None, claim):
            listed = await evidence.servers(node_class, must_include)
            servers, current = listed.value, listed.basis.includes(node_class, claim)
            server = (
                servers if isinstance(servers, CloudError) else servers.get(claim.server_id or 0)
            )
            assessment = judge(server, current)
            if current or assessment.drift == checks.conclude(
                assessment.answers, recorded, trusted=True
            ):
                break
        return assessment


def _judge(
    case: Case,
    recorded: str | None,
    skipped: Collection[str],
    server: Server | CloudError | None,
    current: bool,
) -> Assessment:
    found = None if isinstance(server, CloudError) else server
    answers = checks.examine(attrs.evolve(case, server=found), skipped)
    trusted = current and found is not None and found.status == "running"
    doubt = None
    if current and server is None:
        doubt = f"{case.claim.status.provider_id} is not among the servers with our cluster label"
    elif current and found and not trusted and case.claim.has(views.REGISTERED):
        doubt = f"its server is {found.status}, and only a running one can be found drifted"
    return Assessment(checks.conclude(answers, recorded, trusted=trusted), answers, trusted, doubt)


async def _matching(
    claim: Claim, node_class: NodeClass | None, evidence: Evidence
) -> Collection[int] | None:
    architecture = claim.labels.get(keys.ARCH, "")
    resolved = checks.resolved_image(claim, node_class)
    if not node_class or architecture not in ARCHITECTURES or resolved in (None, claim.image_id):
        return None
    found = await evidence.matching(node_class, architecture, claim.image_id)
    return None if isinstance(found, CloudError) else {image.id for image in found}


async def _type_names(evidence: Evidence) -> Collection[str] | None:
    catalogue = await evidence.catalogue()
    return None if isinstance(catalogue, CloudError) else {kind.name for kind in catalogue}


def keys_of(objects: Iterable[Object]) -> list[Key]:
    return [obj.key for obj in objects]
