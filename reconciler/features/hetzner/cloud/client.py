"""The calls that both modes make, from typed arguments to frozen records."""

import copy
import hashlib
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import msgspec

from reconciler.features.hetzner.cloud.errors import CloudError, NotFound
from reconciler.features.hetzner.cloud.records import (
    ARCHITECTURES,
    Action,
    Created,
    Identified,
    Image,
    Named,
    PlacementGroup,
    Server,
    ServerType,
)
from reconciler.features.hetzner.kinds import labels
from reconciler.kube.objects import JSON
from reconciler.settings import Secret
from reconciler.telemetry.logs import log

if TYPE_CHECKING:
    from reconciler.features.hetzner.cloud.transport import Transport

T = TypeVar("T")

PAGE_SIZE = 50
_DELETIONS_KEPT = 1000


class Cloud:
    """A single thing is None only when Hetzner says `not_found`; any other failure raises."""

    def __init__(self, transport: "Transport") -> None:
        self._transport = transport
        self._request = partial(transport.request)
        self.token_id = ""
        """Tells one pinned token from another."""
        self._deleted: deque[tuple[str, int]] = deque(maxlen=_DELETIONS_KEPT)

    async def token(self) -> Secret:
        return await self._transport.current_token()

    async def pinned(self) -> Self:
        """A client that keeps the token of this moment, so all its answers are one project's."""
        token, pinned = await self.token(), copy.copy(self)
        pinned._request = partial(self._transport.request, token=token)
        pinned.token_id = hashlib.sha256(token.value.encode()).hexdigest()
        return pinned

    def has_deleted(self, server: int) -> bool:
        """Whether this pinned token has deleted the server, and so is of that server's project."""
        return (self.token_id, server) in self._deleted

    async def servers(self, having: Mapping[str, str]) -> list[Server]:
        """Pages shift under deletion, so absence from this list never proves a server gone."""
        servers = []
        for item in await self._pages("servers", label_selector=labels.selector(having)):
            try:
                servers.append(_parse(item, Server))
            except CloudError as error:
                log.warning("skipping an unreadable server", id=item.get("id"), error=str(error))
        return servers

    async def server(self, id: int) -> Server | None:
        return await self._one("server", id, Server)

    async def create_server(self, order: JSON) -> Created:
        return _parse(await self._request("POST", "/servers", body=order), Created)

    async def delete_server(self, id: int) -> None:
        """Returning does not prove the server gone, since `not_found` is no failure."""
        cloud = self if self.token_id else await self.pinned()
        with suppress(NotFound):
            await cloud._request("DELETE", f"/servers/{id}")
            self._deleted.append((cloud.token_id, id))

    async def images(
        self, types: Sequence[str], architecture: str, having: Mapping[str, str]
    ) -> list[Image]:
        items = await self._pages(
            "images",
            type=list(types),
            status="available",
            architecture=ARCHITECTURES[architecture],
            label_selector=labels.selector(having) or None,
        )
        return _parse(items, list[Image])

    async def image(self, id: int) -> Image | None:
        return await self._one("image", id, Image)

    async def server_types(self) -> list[ServerType]:
        return _parse(await self._never_empty("server_types"), list[ServerType])

    async def locations(self) -> list[str]:
        return [place.name for place in _parse(await self._never_empty("locations"), list[Named])]

    async def exists(self, kind: Literal["network", "firewall", "ssh_key"], id: int) -> bool:
        return await self._one(kind, id, Identified) is not None

    async def placement_groups(self, **query: str) -> list[PlacementGroup]:
        return _parse(await self._pages("placement_groups", **query), list[PlacementGroup])

    async def create_placement_group(self, name: str, tags: Mapping[str, str]) -> PlacementGroup:
        body = {"name": name, "type": "spread", "labels": dict(tags)}
        answer = await self._request("POST", "/placement_groups", body=body)
        return _parse(answer.get("placement_group"), PlacementGroup)

    async def actions(self, ids: Collection[int]) -> list[Action]:
        answer = await self._request("GET", "/actions", {"id": sorted(ids)})
        return _parse(answer.get("actions"), list[Action])

    async def _one(self, kind: str, id: int, record: type[T]) -> T | None:
        try:
            return _parse((await self._request("GET", f"/{kind}s/{id}")).get(kind), record)
        except NotFound:
            return None

    async def _never_empty(self, kind: str) -> list[JSON]:
        if not (items := await self._pages(kind)):
            raise CloudError(f"Hetzner's list of {kind} is empty, which cannot be true")
        return items

    async def _pages(self, kind: str, **query: str | list[str] | None) -> list[JSON]:
        items: list[JSON] = []
        page: int | None = 1
        while page:
            answer = await self._request(
                "GET", f"/{kind}", {**query, "page": page, "per_page": PAGE_SIZE}
            )
            items += _parse(answer.get(kind), list[JSON])
            following = _parse(answer.get("meta"), _Meta).pagination.next_page
            if following and following <= page:
                raise CloudError(f"Hetzner's pages of {kind} go round in a circle")
            page = following
        return items


class _Pagination(msgspec.Struct):
    next_page: int | None


class _Meta(msgspec.Struct):
    pagination: _Pagination


def _parse(wire: Any, record: type[T]) -> T:
    try:
        return msgspec.convert(wire, record)
    except msgspec.ValidationError as error:
        raise CloudError(f"Hetzner's answer cannot be read: {error}") from None
