"""A small client with every right, on plain dicts, that shares no code with the product.

    async with Kube(plane) as kube:            # Or Kube(plane, token=...) to act as somebody.
        await kube.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {...}})
        await kube.patch("Node", "a", {"metadata": {"labels": {"zone": "b"}}})
        await kube.patch("Pod", "web", {"status": {...}}, namespace, subresource="status")
        await kube.get("Pod", "web", namespace)                  # None if it is absent.
        await kube.list("Pod", labels={"app": "web"}, fields="spec.nodeName=a")
        await kube.events(kind="Node", name="a", reason="Drifted")
        async for change, pod in kube.watch("Pod"): ...          # ADDED, MODIFIED or DELETED.

A refusal raises KubeError, with `.code`, `.reason` and `.message`.
"""

from __future__ import annotations

import asyncio
import builtins
import contextlib
import json
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, Self
from urllib.parse import quote

import aiohttp
import attrs

from fakes.cluster.audit import HARNESS_USER
from fakes.cluster.control_plane import ControlPlane

Object = dict[str, Any]
Selector = str | Mapping[str, str] | None


class KubeError(Exception):
    def __init__(self, code: int, message: str, reason: str = "") -> None:
        super().__init__(f"{code} {reason}: {message}")
        self.code = code
        self.message = message
        self.reason = reason


@attrs.frozen
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool
    deletable: bool = True

    def path(
        self, namespace: str | None = None, name: str | None = None, subresource: str | None = None
    ) -> str:
        scope = ["namespaces", namespace] if self.namespaced and namespace else []
        parts = [quote(part, safe="") for part in (*scope, self.plural, name, subresource) if part]
        return "/".join([_root(self.api_version), *parts])


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _selectors(labels: Selector, fields: Selector) -> dict[str, str]:
    return {
        parameter: terms if isinstance(terms, str) else ",".join(map("=".join, terms.items()))
        for parameter, terms in (("labelSelector", labels), ("fieldSelector", fields))
        if terms
    }


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if response.ok:
        return
    if response.content_type != "application/json":
        raise KubeError(response.status, await response.text())
    status = await response.json()
    raise KubeError(response.status, status.get("message", ""), status.get("reason", ""))


_discovered: weakref.WeakKeyDictionary[ControlPlane, list[Resource]] = weakref.WeakKeyDictionary()


class Kube:
    def __init__(self, plane: ControlPlane, *, token: str | None = None) -> None:
        self.plane = plane
        self._token = token or plane.tokens[HARNESS_USER]

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            self.plane.url,
            connector=aiohttp.TCPConnector(ssl=self.plane.ssl_context(), limit=32),
            headers={"Authorization": f"Bearer {self._token}", "Accept-Encoding": "identity"},
            raise_for_status=_raise_for_status,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        accept: str = "application/json, */*",
    ) -> Any:
        """The answer, parsed if it is JSON."""
        async with self._session.request(
            method,
            path,
            params=params,
            data=None if body is None else json.dumps(body),
            headers={"Content-Type": content_type, "Accept": accept},
        ) as response:
            is_json = response.content_type == "application/json"
            return await (response.json() if is_json else response.text())

    async def create(self, obj: Object) -> Object:
        resource, namespace, _ = await self._locate(obj)
        return await self.request("POST", resource.path(namespace), obj)

    async def replace(self, obj: Object, subresource: str | None = None) -> Object:
        resource, namespace, name = await self._locate(obj)
        return await self.request("PUT", resource.path(namespace, name, subresource), obj)

    async def apply(self, obj: Object, manager: str = HARNESS_USER) -> Object:
        """Server-side apply, taking over the fields that others own."""
        resource, namespace, name = await self._locate(obj)
        return await self.request(
            "PATCH",
            resource.path(namespace, name),
            obj,
            params={"fieldManager": manager, "force": "true"},
            content_type="application/apply-patch+yaml",
        )

    async def get(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        return await self._if_present("GET", await self._path(kind, name, namespace))

    async def list(
        self,
        kind: str,
        namespace: str | None = None,
        *,
        labels: Selector = None,
        fields: Selector = None,
    ) -> builtins.list[Object]:
        """With no namespace, those of all namespaces."""
        resource = await self.resource(kind)
        return (await self._list(resource, namespace, _selectors(labels, fields)))["items"]

    async def patch(
        self,
        kind: str,
        name: str,
        patch: Object | builtins.list[Object],
        namespace: str | None = None,
        subresource: str | None = None,
        *,
        strategic: bool = False,
    ) -> Object:
        """A merge patch, or a JSON patch if it is a list."""
        flavour = "strategic-merge" if strategic else "merge" if isinstance(patch, dict) else "json"
        path = await self._path(kind, name, namespace, subresource)
        content_type = f"application/{flavour}-patch+json"
        return await self.request("PATCH", path, patch, content_type=content_type)

    async def delete(
        self,
        kind: str,
        name: str,
        namespace: str | None = None,
        *,
        grace: int | None = None,
        propagation: str = "Background",
        uid: str | None = None,
    ) -> Object | None:
        """Ask for deletion and do not wait for it. None if the object was absent."""
        options = {
            "gracePeriodSeconds": grace,
            "propagationPolicy": propagation,
            "preconditions": {"uid": uid},
        }
        return await self._if_present("DELETE", await self._path(kind, name, namespace), options)

    async def events(
        self,
        namespace: str | None = None,
        *,
        kind: str | None = None,
        name: str | None = None,
        reason: str | None = None,
    ) -> builtins.list[Object]:
        """Events in their core/v1 form. `kind` and `name` are those of the object concerned."""
        terms = {"involvedObject.kind": kind, "involvedObject.name": name, "reason": reason}
        return await self.list("Event", namespace, fields={k: v for k, v in terms.items() if v})

    async def token(self, service_account: str, namespace: str) -> str:
        path = await self._path("ServiceAccount", service_account, namespace, "token")
        answer = await self.request("POST", path, {"spec": {"expirationSeconds": 7 * 86_400}})
        return answer["status"]["token"]

    async def watch(
        self,
        kind: str,
        namespace: str | None = None,
        *,
        labels: Selector = None,
        fields: Selector = None,
    ) -> AsyncIterator[tuple[str, Object]]:
        """What exists as ADDED, then every change, for ever: it outlasts a server restart."""
        resource = await self.resource(kind)
        params = _selectors(labels, fields)
        known: dict[str, Object] = {}
        version = None
        while True:
            try:
                if version is None:
                    page = await self._list(resource, namespace, params)
                    version = page["metadata"]["resourceVersion"]
                    before, known = known, {obj["metadata"]["uid"]: obj for obj in page["items"]}
                    for uid in before.keys() - known.keys():
                        yield "DELETED", before[uid]
                    for uid, obj in known.items():
                        if obj != before.get(uid):
                            yield "MODIFIED" if uid in before else "ADDED", obj
                async with self._session.get(
                    resource.path(namespace),
                    params={**params, "watch": "true", "resourceVersion": version},
                    timeout=aiohttp.ClientTimeout(),
                    read_bufsize=2**22,  # Also the longest line, and so the largest object.
                ) as response:
                    async for line in response.content:
                        event = json.loads(line)
                        change, obj = event["type"], event["object"]
                        if change == "ERROR":
                            raise KubeError(obj["code"], obj["message"])
                        version = obj["metadata"]["resourceVersion"]
                        known[obj["metadata"]["uid"]] = obj
                        if change == "DELETED":
                            del known[obj["metadata"]["uid"]]
                        yield change, obj
            except KubeError as error:
                if error.code in (400, 401, 403):
                    raise
                version = None
            except (aiohttp.ClientError, TimeoutError):
                pass
            await asyncio.sleep(0.1)

    async def resources(self, *, refresh: bool = False) -> builtins.list[Resource]:
        """What the server serves, the core group and preferred versions first."""
        if refresh or self.plane not in _discovered:
            groups = (await self.request("GET", "/apis"))["groups"]
            versions = ["v1", *(v["groupVersion"] for group in groups for v in group["versions"])]
            pages = await asyncio.gather(*(self._if_present("GET", _root(v)) for v in versions))
            _discovered[self.plane] = [
                Resource(version, r["kind"], r["name"], r["namespaced"], "delete" in r["verbs"])
                for version, page in zip(versions, pages, strict=True)
                for r in (page or {}).get("resources", [])
                if "/" not in r["name"]
            ]
        return _discovered[self.plane]

    async def resource(self, kind: str, api_version: str | None = None) -> Resource:
        for refresh in (False, True):
            for resource in await self.resources(refresh=refresh):
                if resource.kind == kind and api_version in (None, resource.api_version):
                    return resource
        raise LookupError(f"the server has no kind {kind} in {api_version or 'any group'}")

    async def _locate(self, obj: Object) -> tuple[Resource, str, str | None]:
        resource = await self.resource(obj["kind"], obj["apiVersion"])
        metadata = obj.get("metadata", {})
        return resource, metadata.get("namespace", "default"), metadata.get("name")

    async def _path(
        self, kind: str, name: str, namespace: str | None, subresource: str | None = None
    ) -> str:
        resource = await self.resource(kind)
        if resource.namespaced and not namespace:
            # Falling back to "default" would let a wait for its absence pass at once.
            raise ValueError(f"{kind} {name} needs a namespace")
        return resource.path(namespace, name, subresource)

    async def _list(
        self, resource: Resource, namespace: str | None, params: Mapping[str, str]
    ) -> Object:
        page = await self.request("GET", resource.path(namespace), params=params)
        for item in page["items"]:
            item.update(apiVersion=resource.api_version, kind=resource.kind)
        return page

    async def _if_present(self, method: str, path: str, body: Any = None) -> Object | None:
        with tolerating(404):
            return await self.request(method, path, body)
        return None


@contextlib.contextmanager
def tolerating(*codes: int) -> Iterator[None]:
    """Ignore a KubeError with one of these codes."""
    try:
        yield
    except KubeError as error:
        if error.code not in codes:
            raise
