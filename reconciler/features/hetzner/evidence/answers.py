"""Gathers from Hetzner what the decisions need, and keeps track of how old it is."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Literal, Self, TypeVar

import attrs

from reconciler.features.hetzner.cloud import offerings
from reconciler.features.hetzner.cloud.client import Cloud
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import ARCHITECTURES, Image, Server, ServerType
from reconciler.features.hetzner.drift import classes, images
from reconciler.features.hetzner.evidence import landmarks
from reconciler.features.hetzner.evidence.landmarks import Landmarks
from reconciler.features.hetzner.evidence.lookups import Answer, Lookups
from reconciler.features.hetzner.kinds import keys, labels
from reconciler.features.hetzner.kinds.views import INITIALIZED, REGISTERED, Claim, NodeClass
from reconciler.features.hetzner.settings import HetznerSettings
from reconciler.kube.objects import now

T = TypeVar("T")

# A timer may fire a moment early, and would then find the same answer and spin.
_SLACK_SECONDS = 0.05


async def labelled_servers(cloud: Cloud, cluster: str, claim: Claim) -> list[Server]:
    """The servers that were created for a claim, whether or not it has a record of that."""
    owner = {keys.CLUSTER: cluster, keys.CLAIM: claim.name}
    return [] if labels.refused(owner) else await cloud.servers(owner)


def _state(claim: Claim) -> Hashable:
    """What a server is compared with, and the steps after which it looks different."""
    status = claim.status
    joined = claim.has(REGISTERED), claim.has(INITIALIZED)
    return status.provider_id, status.image_id, claim.labels.get(keys.TYPE), joined


@attrs.frozen
class Basis:
    """The cluster as we had seen it when a request left. An answer is evidence for no later one."""

    generations: Mapping[str, int]
    claims: Mapping[str, Hashable]

    @classmethod
    def of(cls, node_classes: Iterable[NodeClass], claims: Iterable[Claim]) -> Self:
        generations = {each.uid: each.metadata.generation for each in node_classes}
        return cls(generations, {claim.uid: _state(claim) for claim in claims})

    def includes(self, node_class: NodeClass | None, claim: Claim | None = None) -> bool:
        if claim and self.claims.get(claim.uid) != _state(claim):
            return False
        known = self.generations
        return not node_class or known.get(node_class.uid, -1) >= node_class.metadata.generation


class Evidence:
    """One reconcile's questions. Nothing here raises: a failure comes back as its error."""

    def __init__(self, cloud: Cloud, lookups: Lookups[Basis], settings: HetznerSettings) -> None:
        self._failures: dict[str, None] = {}
        self._cloud = cloud
        self._lookups = lookups
        self._settings = settings
        self._clock = asyncio.get_running_loop().time
        self._expires = self._clock() + lookups.period

    @property
    def failed(self) -> bool:
        return bool(self._failures)

    @property
    def unanswered(self) -> tuple[str, ...]:
        """Why questions so far got no answer. Empty without a token, which has its own finding."""
        return tuple(self._failures) if self._failures and self._settings.has_token else ()

    @property
    def recheck(self) -> float:
        """Seconds until one of the answers so far is due to be asked again."""
        return max(0, self._expires - self._clock()) + _SLACK_SECONDS

    async def servers(
        self, node_class: NodeClass | None = None, claim: Claim | None = None
    ) -> Answer[dict[int, Server], Basis]:
        """The cluster's servers, as listed after we saw this class and this claim."""

        async def ask() -> dict[int, Server]:
            owned = {keys.CLUSTER: self._settings.cluster_name}
            return {server.id: server for server in await self._cloud.servers(owned)}

        return await self._get("servers", ask, node_class, claim)

    async def server(self, claim: Claim) -> Answer[Server | None, Basis]:
        """One server by its ID. None does not prove that it is gone; `is_gone` does."""

        async def ask() -> Server | None:
            if claim.server_id is None:
                raise CloudError(f"{claim.status.provider_id!r} names no Hetzner server")
            return await self._cloud.server(claim.server_id)

        return await self._get(("server", claim.status.provider_id), ask, None, claim)

    async def is_gone(self, claim: Claim, known: Landmarks) -> bool | CloudError:
        """Whether a token that is shown to be of our project finds no server with this ID."""

        async def ask() -> bool:
            if claim.server_id is None:
                raise CloudError(f"{claim.status.provider_id!r} names no Hetzner server")
            cloud = await self._cloud.pinned()
            if not cloud.has_deleted(claim.server_id):
                # First, so that a wrong token does not cost a request for every claim.
                await self._confirm_project(cloud, known)
            return await cloud.server(claim.server_id) is None

        return (await self._get(("gone", claim.status.provider_id), ask, None, claim)).value

    async def project_doubt(self, known: Landmarks) -> CloudError | None:
        """Why the token may not be of our project, as of this poll."""

        async def ask() -> None:
            await self._confirm_project(await self._cloud.pinned(), known)

        return (await self._get(("project", known), ask)).value

    async def _confirm_project(self, cloud: Cloud, known: Landmarks) -> None:
        """A failure is shared for a while, but each proof is asked for anew."""
        ask = partial(landmarks.confirm, cloud, known, self._settings.cluster_name)
        answer = await self._lookups.get(("proof", cloud.token_id, known), ask, keep_for=0)
        if isinstance(answer.value, CloudError):
            raise answer.value.with_traceback(None)

    async def servers_of(
        self, claim: Claim, known: Landmarks, *, fresh: bool
    ) -> tuple[list[Server] | CloudError, bool]:
        """A claim's servers, and whether Hetzner was asked just now, which `fresh` demands.

        An empty list is from a token that is shown to be of our project.
        """
        asked = False

        async def ask() -> list[Server]:
            nonlocal asked
            asked = True
            cloud = await self._cloud.pinned()
            if claim.server_id is None:
                found = await labelled_servers(cloud, self._settings.cluster_name, claim)
                # A claim that never had a server, in a cluster that names nothing, has to end.
                needs_proof = known.exist
            else:
                found = [server] if (server := await cloud.server(claim.server_id)) else []
                needs_proof = not cloud.has_deleted(claim.server_id)
            if needs_proof and not found:
                await self._confirm_project(cloud, known)
            return found

        answer = await self._get(("servers of", claim.uid), ask, None, claim, fresh=fresh)
        return answer.value, asked

    async def catalogue(self, node_class: NodeClass | None = None) -> list[ServerType] | CloudError:
        """Every type, with the locations in which it can be ordered, for this class if given."""
        life = self._settings.catalogue_period
        types = (await self._get("types", self._cloud.server_types, keep_for=life)).value
        if isinstance(types, CloudError):
            return types
        disks: dict[str, float] = {}
        for id in node_class.images.values() if node_class else ():
            if isinstance(image := await self.lasting_image(id), CloudError):
                return image
            disks |= {image.architecture: image.disk_size} if image else {}
        return offerings.without_small_disks(offerings.without_retired(types, now()), disks)

    async def images(self, node_class: NodeClass, architecture: str) -> list[Image] | CloudError:
        """Those of the selector's types and labels, whatever their description."""
        selector = node_class.spec.image_selector
        if images.invalid(selector):
            return []
        types = images.types(selector)
        question = "images", types, architecture, frozenset(selector.selector.items())
        ask = partial(self._cloud.images, types, architecture, selector.selector)
        return (await self._get(question, ask, node_class)).value

    async def matching(
        self, node_class: NodeClass, architecture: str, in_use: int | None
    ) -> Sequence[Image] | CloudError:
        """The selector's matches. A list can miss an image, so `in_use` gets a second chance."""
        selector = node_class.spec.image_selector
        if images.invalid(selector):
            return ()
        if isinstance(listed := await self.images(node_class, architecture), CloudError):
            return listed
        spared = in_use, node_class.images.get(architecture)
        lenient = images.may_match_in_part(node_class)

        def matches(image: Image) -> bool:
            in_part = lenient and image.id in spared
            return images.matches(image, selector, architecture, in_part=in_part)

        found = list(filter(matches, listed))
        if in_use is None or any(image.id == in_use for image in found):
            return found
        if isinstance(image := await self.image(in_use, node_class), CloudError):
            return image
        return [*found, image] if image and matches(image) else found

    async def image(
        self, id: int, node_class: NodeClass | None = None
    ) -> Image | CloudError | None:
        return (await self._get(("image", id), partial(self._cloud.image, id), node_class)).value

    async def lasting_image(self, id: int) -> Image | CloudError | None:
        """For its size and its description. It may have been deleted since."""
        ask, life = partial(self._cloud.image, id), self._settings.catalogue_period
        return (await self._get(("lasting image", id), ask, keep_for=life)).value

    async def about(self, node_class: NodeClass, claims: Iterable[Claim] = ()) -> classes.Facts:
        async def exists(
            kind: Literal["network", "firewall", "ssh_key"], id: int
        ) -> bool | CloudError:
            ask = partial(self._cloud.exists, kind, id)
            return id > 0 and (await self._get((kind, id), ask, node_class)).value

        spec, recorded, life = node_class.spec, node_class.images, self._settings.catalogue_period
        places = await self._get("locations", self._cloud.locations, node_class, keep_for=life)
        return classes.Facts(
            {a: await self.matching(node_class, a, recorded.get(a)) for a in ARCHITECTURES},
            await exists("network", spec.network_id),
            {id: await exists("firewall", id) for id in spec.firewall_ids},
            {id: await exists("ssh_key", id) for id in spec.ssh_key_ids},
            places.value,
            {claim.image_id for claim in claims if claim.image_id},
        )

    async def _get(
        self,
        question: Hashable,
        ask: Callable[[], Awaitable[T]],
        node_class: NodeClass | None = None,
        claim: Claim | None = None,
        keep_for: float | None = None,
        *,
        fresh: bool = False,
    ) -> Answer[T, Basis]:
        answer = await self._lookups.get(
            question,
            ask,
            keep_for=keep_for,
            recent=lambda basis: not fresh and basis.includes(node_class, claim),
        )
        self._expires = min(self._expires, answer.expires)
        if isinstance(answer.value, CloudError):
            self._failures[str(answer.value)] = None
        return answer
