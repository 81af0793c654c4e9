"""The calls that both modes make, from typed arguments to frozen records."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import msgspec

from reconciler.features.hetzner.cloud import labels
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
from reconciler.kube.objects import JSON
from reconciler.telemetry.logs import log

if TYPE_CHECKING:
    from reconciler.features.hetzner.cloud.transport import Transport

T = TypeVar("T")

PAGE_SIZE = 50


class Cloud:
    """A single thing is None only when Hetzner says `not_found`; any other failure raises."""

    def __init__(self, transport: "Transport") -> None:
        self._request = transport.request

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
        try:
            await self._request("DELETE", f"/servers/{id}")
        except NotFound:
            return

    async def snapshots(self, architecture: str, having: Mapping[str, str]) -> list[Image]:
        items = await self._pages(
            "images",
            type="snapshot",
            status="available",
            architecture=ARCHITECTURES[architecture],
            label_selector=labels.selector(having) or None,
        )
        return _parse(items, list[Image])

    async def image(self, id: int) -> Image | None:
        return await self._one("image", id, Image)

    async def server_types(self) -> list[ServerType]:
        return _parse(await self._pages("server_types"), list[ServerType])

    async def locations(self) -> list[str]:
        return [place.name for place in _parse(await self._pages("locations"), list[Named])]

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

    async def _pages(self, kind: str, **query: str | None) -> list[JSON]:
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
