"""Which objects of the cluster the input applies, and which it deletes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

import attrs
import msgspec

from reconciler.commands.plan.gitops.names import Name
from reconciler.commands.plan.inputs import Inputs, Source
from reconciler.commands.plan.merging import methods
from reconciler.commands.session import Session
from reconciler.kube import errors
from reconciler.kube.client import Scope
from reconciler.kube.kinds import CONFIG_MAPS, CRDS, NAMESPACES, NODES, SECRETS
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import JSON, PREFIX, Key, Ref, Resource
from reconciler.kube.selectors import Selector
from reconciler.settings import namespace_name, object_name
from reconciler.words import some

# No feature need watch these for their deletion to take its objects away.
_CONTAINERS = (NAMESPACES, CRDS)
# In place of the five characters that the server adds to a `generateName`.
_GENERATED = "xxxxx"


@attrs.define
class Targets:
    applied: dict[Ref, Source] = attrs.field(factory=dict)
    others: list[Source] = attrs.field(factory=list)
    """The objects that no feature watches."""
    others_removed: list[Source] = attrs.field(factory=list)
    warnings: list[str] = attrs.field(factory=list)

    def skipped(self, used: Iterable[Source]) -> Counter[str]:
        unread = (e for e in (*self.others, *self.others_removed) if not Name.of(e).applies)
        return Counter(each.kind for each in unread) - Counter(each.kind for each in used)


class Resolver:
    def __init__(self, session: Session, namespace: str) -> None:
        """`namespace` is for the objects that name none."""
        self._api = session.runtime.api
        self._informers = session.runtime.informers
        self.namespace = namespace
        self._watched = list(dict.fromkeys(each.scope.resource for each in self._informers))

    def sort(self, inputs: Inputs, selector: Selector) -> Targets:
        found = Targets()
        for source in _selected(inputs, selector):
            ref = self._ref(source, self._watched)
            if ref is None or not self._is_watched(ref):
                found.others.append(source)
                if source.group == "kustomize.config.k8s.io":
                    advice = "it is not built; plan the output of `kustomize build` instead"
                    found.warnings.append(f"{source.where}: {advice}")
                continue
            if source.name and (earlier := found.applied.get(ref)):
                found.warnings.append(f"{source.where}: {ref} overrides the one in {earlier.where}")
            found.applied[ref] = source
        return found

    async def refuse_misspelt_kinds(self, others: Iterable[Source], inputs: Inputs) -> None:
        """Refuse a kind in one of our API groups that neither the cluster nor the input defines."""
        ours = {each.group for each in self._watched if each.custom}
        doubtful = (e for e in others if e.group.lower() in ours or Name.of(e).misspelt)
        suspects = {(each.api_version, each.kind): each for each in doubtful}
        for (api_version, kind), source in suspects.items():
            if not re.fullmatch(r"[a-z0-9.-]+/[a-z0-9]+", api_version):
                raise BadManifest(f"{source.where}: {api_version!r} is no apiVersion")
            known = set(_defined_kinds(inputs, source.group))
            with suppress(errors.KindAbsent, errors.NotFound):
                served = (await self._api.ask(f"/apis/{api_version}"))["resources"]
                known |= {each["kind"] for each in served}
            if kind not in known:
                hint = f"; it has {some(sorted(known))}" if known else ""
                raise BadManifest(f"{source.where}: {api_version} has no kind {kind!r}{hint}")

    def named(self, sources: Iterable[Source]) -> dict[Ref, Source]:
        """Those whose deletion could matter. One that could never have been applied is left out."""
        found = {}
        for source in sources:
            with suppress(BadManifest):
                ref = self._ref(source, [*self._watched, *_CONTAINERS, SECRETS])
                if ref and (ref.resource in (*_CONTAINERS, SECRETS) or self._is_watched(ref)):
                    found[ref] = source
        return found

    def removed(self, base: Inputs, inputs: Inputs, selector: Selector) -> dict[Ref, Source]:
        """What the previous revision has and this one lacks."""
        still = self.named(inputs.sources)
        return {r: s for r, s in self.named(_selected(base, selector)).items() if r not in still}

    def removed_unread(self, base: Inputs, inputs: Inputs) -> list[Source]:
        """The same, of the objects whose deletion cannot matter."""
        spoken_for = {*map(Name.of, (*inputs.sources, *self.named(base.sources).values()))}
        return [each for each in base.sources if Name.of(each) not in spoken_for]

    async def pruned(self, inputs: Inputs, selector: Selector, targets: Targets) -> list[Ref]:
        """What `kubectl apply --prune` would delete, if its allowlist had every kind."""
        given = list(_selected(inputs, selector))
        still = self.named(given)
        visited = {each.namespace or self.namespace for each in given} | {""}
        matching: list[Ref] = []
        for resource in dict.fromkeys([*self._watched, NAMESPACES]):
            with suppress(errors.KindAbsent):
                keys, _ = await self._api.scan(Scope(resource, labels=selector), _key_if_applied)
                refs = (Ref(resource, key) for key in keys)
                matching += (r for r in refs if resource == NAMESPACES or self._is_watched(r))
        missing = [ref for ref in matching if ref not in still]
        if spared := [str(ref) for ref in missing if ref.key.namespace not in visited]:
            why = "kubectl prunes only the namespaces in its input; for other tools use --base"
            targets.warnings.append(f"not pruned: {some(spared)}; {why}")
        return [ref for ref in missing if ref.key.namespace in visited]

    def _is_watched(self, ref: Ref) -> bool:
        return any(each.covers(ref.key) for each in self._informers.of(ref.resource))

    def _ref(self, source: Source, resources: Iterable[Resource]) -> Ref | None:
        # Loosely, so that a slip in a kind that we do read is an error rather than skipped.
        loose = source.group.lower(), source.kind.lower()
        resource = next((r for r in resources if (r.group, r.kind.lower()) == loose), None)
        if resource is None:
            return None
        if (resource.api_version, resource.kind) != (source.api_version, source.kind):
            expected = f"apiVersion {resource.api_version} and kind {resource.kind}"
            raise BadManifest(f"{source.where}: expected {expected}")
        try:
            name = object_name(_name(source))
            within = namespace_name(source.namespace or self.namespace)
        except ValueError as accepted:
            given = Key(source.namespace, source.name)
            raise BadManifest(f"{source.where}: {str(given)!r}: expected {accepted}") from None
        return Ref(resource, Key(within if resource.namespaced else "", name))


def is_acted_on(resource: Resource, metadata: JSON) -> bool:
    """Whether a watched object tells a feature what to do, unlike a pod that it only looks at."""
    if resource.custom or resource in (NODES, CONFIG_MAPS):
        return True
    marks = (metadata.get(part) for part in ("labels", "annotations", "finalizers"))
    keys = (key for each in marks if isinstance(each, dict | list) for key in each)
    return any(str(key).startswith(PREFIX) for key in keys)


def _name(source: Source) -> str:
    prefix = not source.name and source.body["metadata"].get("generateName")
    return f"{prefix}{_GENERATED}" if prefix else source.name


def _defined_kinds(inputs: Inputs, group: str) -> Iterator[str]:
    for source in inputs.sources:
        if source.kind == CRDS.kind and source.name.partition(".")[2] == group:
            with suppress(KeyError, TypeError):
                yield str(source.body["spec"]["names"]["kind"])


def _selected(inputs: Inputs, selector: Selector) -> Iterator[Source]:
    for source in inputs.sources:
        labels = source.body["metadata"].get("labels") if selector.requirements else None
        if selector.matches(_as_text(labels)):
            yield source


def _as_text(labels: object) -> dict[str, str]:
    return {key: str(value) for key, value in labels.items()} if isinstance(labels, dict) else {}


def _key_if_applied(raw: msgspec.Raw) -> Key | None:
    """A pod has its template's labels, and a ReplicaSet its Deployment's annotations too."""
    live = msgspec.json.decode(raw, type=JSON)
    metadata = live["metadata"]
    controlled = any(owner.get("controller") for owner in metadata.get("ownerReferences", ()))
    if controlled or not methods.is_applied(live):
        return None
    return Key(metadata.get("namespace", ""), metadata["name"])
