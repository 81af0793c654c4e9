"""The record of one request, read the way the API server reads it."""

import json
import time
from collections.abc import Mapping
from typing import Any, Self

import attrs
from aiohttp import web


@attrs.define(eq=False, kw_only=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str] = attrs.field(repr=False)
    body: bytes = attrs.field(repr=False)
    namespace: str | None = None
    resource: str | None = None
    name: str | None = None  # From the path, so a create has none.
    subresource: str | None = None
    status: int | None = None  # None until someone answers; a lost reply keeps the server's.
    time: float = attrs.field(factory=time.monotonic)

    @classmethod
    async def read(cls, incoming: web.BaseRequest) -> Self:
        return cls(
            method=incoming.method,
            path=incoming.path,
            query=dict(incoming.query),
            headers=incoming.headers,
            body=await incoming.read(),
            **_target(incoming.rel_url.parts[1:]),
        )

    @property
    def watch(self) -> bool:
        return self.query.get("watch", "0").lower() not in ("0", "false")

    @property
    def list(self) -> bool:
        return self.method == "GET" and bool(self.resource) and not self.name and not self.watch

    @property
    def continued(self) -> bool:
        """Whether this asks for a later page of a list."""
        return bool(self.query.get("continue"))

    @property
    def write(self) -> bool:
        return self.method in ("POST", "PUT", "PATCH", "DELETE")

    @property
    def token(self) -> str | None:
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        return token if scheme.lower() == "bearer" else None

    @property
    def json(self) -> Any:
        return json.loads(self.body) if self.body else None


def _target(segments: tuple[str, ...]) -> dict[str, Any]:
    match segments:
        case ("api", _, *rest) | ("apis", _, _, *rest):
            pass
        case _:
            return {}
    namespace = None
    # `status` and `finalize` belong to the Namespace itself; any other word is a resource in it.
    if len(rest) > 2 and rest[0] == "namespaces" and rest[2] not in ("status", "finalize"):
        _, namespace, *rest = rest
    return dict(zip(("resource", "name", "subresource"), rest, strict=False), namespace=namespace)
