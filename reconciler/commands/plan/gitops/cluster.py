"""What the cluster knows of Flux and Argo CD, and what a chart may ask about the cluster."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import attrs
import msgspec

from reconciler.commands.plan.gitops import names
from reconciler.commands.plan.gitops.names import Name, items, mapping, text
from reconciler.commands.plan.inputs import Source, packed
from reconciler.kube import errors
from reconciler.kube.client import Client, Scope
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.kube.manifests import Manifest
from reconciler.kube.objects import JSON, Key

_LISTED = (names.KUSTOMIZATIONS, names.HELM_RELEASES, names.GIT_REPOSITORIES, names.APPLICATIONS)
_ARGO_LABELS = ("app.kubernetes.io/instance", "argocd.argoproj.io/instance")


@attrs.define(slots=False)
class Cluster:
    _api: Client
    objects: Mapping[Name, Source]
    forbidden: list[str]
    """The kinds that we may not list."""
    withheld: set[Name] = attrs.field(factory=set, init=False)
    """The ConfigMaps that `find` was not allowed to read."""
    _capabilities: list[str] = attrs.field(factory=list, init=False)

    @classmethod
    async def read(cls, api: Client) -> "Cluster":
        objects: dict[Name, Source] = {}
        forbidden = []
        for resource in _LISTED:
            try:
                found, _ = await api.scan(
                    Scope(resource), lambda raw: _live(msgspec.json.decode(raw))
                )
                objects |= {Name.of(each): each for each in found}
            except errors.KindAbsent:
                pass
            except errors.Forbidden:
                # The server checks our rights before it looks for the kind.
                with suppress(errors.KindAbsent, errors.NotFound):
                    await api.ask(f"/apis/{resource.api_version}")
                    forbidden.append(str(resource))
        return cls(api, objects, forbidden)

    async def find(self, name: Name) -> Source | None:
        if name.is_a(CONFIG_MAPS):
            try:
                found = await self._api.get_json(CONFIG_MAPS, Key(name.namespace, name.name))
                return _live(found) if found else None
            except ValueError:  # It has no name.
                pass
            except errors.Forbidden:
                self.withheld.add(name)
        return self.objects.get(name)

    def appliers_under(self, parent: Name) -> list[Source]:
        below = {name for alias in aliases(parent) for name in self._by_manager.get(alias, ())}
        return [self.objects[name] for name in sorted(below - {parent}) if name.applies]

    @cached_property
    def _by_manager(self) -> dict[Name, list[Name]]:
        found: dict[Name, list[Name]] = {}
        for name, source in self.objects.items():
            for manager in managers(source.body["metadata"]):
                found.setdefault(manager, []).append(name)
        return found

    async def capabilities(self) -> list[str]:
        """The flags that tell `helm template` this cluster's version and kinds."""

        async def kinds(version: str) -> list[str]:
            with suppress(errors.ApiError):  # An aggregated API may be down.
                path = "/api/v1" if version == "v1" else f"/apis/{version}"
                served = (await self._api.ask(path))["resources"]
                return [
                    version,
                    *(f"{version}/{e['kind']}" for e in served if "/" not in e["name"]),
                ]
            return [version]

        if not self._capabilities:
            release = (await self._api.ask("/version"))["gitVersion"]
            groups = (await self._api.ask("/apis"))["groups"]
            versions = ["v1", *(v["groupVersion"] for each in groups for v in each["versions"])]
            served = await asyncio.gather(*map(kinds, versions))
            self._capabilities = [f"--kube-version={release}"]
            self._capabilities += (f"--api-versions={','.join(each)}" for each in served)
        return self._capabilities


def _live(body: JSON) -> Source:
    body["metadata"].pop("managedFields", None)
    return packed(Manifest(body, "", 0))._replace(where="the cluster")


def managers(metadata: JSON) -> set[Name]:
    """The appliers that an object's labels, annotations and owners name."""
    labels, found = mapping(metadata, "labels"), set()
    for kind in (names.KUSTOMIZATIONS, names.HELM_RELEASES):
        if name := labels.get(f"{kind.group}/name"):
            found.add(Name(kind.group, kind.kind, labels.get(f"{kind.group}/namespace", ""), name))
    argo = names.APPLICATIONS
    tracked = text(metadata, "annotations", "argocd.argoproj.io/tracking-id").partition(":")[0]
    for name in filter(None, [tracked] if tracked else map(labels.get, _ARGO_LABELS)):
        found.add(Name(argo.group, argo.kind, "", name.rpartition("_")[2]))
    for owner in items(metadata, "ownerReferences"):
        if (kind_name := text(owner, "kind")) == names.APPLICATION_SETS.kind:
            found.add(Name(argo.group, kind_name, "", text(owner, "name")))
    return found


def aliases(applier: Name) -> set[Name]:
    """How `managers` may name it, since Argo CD's marks have no namespace."""
    return {applier, applier._replace(namespace="")}


def inventory(live: Source) -> set[Name]:
    """What an applier's status says that it manages."""
    status, found = mapping(live.body, "status"), set()
    for entry in items(status, "inventory", "entries"):
        if len(parts := text(entry, "id").split("_")) == 4:
            found.add(Name(parts[2], parts[3], parts[0], parts[1]))
    return found | {Name(*(text(e, f) for f in Name._fields)) for e in items(status, "resources")}
