"""What a pull request changes: both revisions' objects, and what could not be rendered."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from reconciler.commands.plan.gitops import following
from reconciler.commands.plan.gitops.checkout import Checkout, Clone, Origin
from reconciler.commands.plan.gitops.cluster import Cluster
from reconciler.commands.plan.gitops.following import FOLDER, Follower, Rendering, Renderings
from reconciler.commands.plan.gitops.names import Name, items, mapping, text
from reconciler.commands.plan.gitops.recipes import Revision, in_namespace
from reconciler.commands.plan.inputs import Inputs, Source, packed
from reconciler.commands.plan.tools import Applier, Tool
from reconciler.kube.client import Client
from reconciler.kube.errors import Failure
from reconciler.kube.manifests import BadManifest, Manifest
from reconciler.words import some


@attrs.frozen(kw_only=True)
class Unrendered:
    name: Name
    edit: str
    """Such as `is removed`; empty if the pull request leaves it alone."""
    why: str
    held: Sequence[Source] = ()
    """What the previous revision rendered for it."""


@attrs.frozen(kw_only=True)
class Change:
    given: Inputs
    base: Inputs
    """Each object's applier says whether it would be deleted, should it have left `given`."""
    cluster: Cluster | None = None
    """None if the input has no Kustomization, HelmRelease or Application."""
    appliers: frozenset[Name] = frozenset()
    unrendered: Sequence[Unrendered] = ()
    now_pruning: Mapping[Name, Applier] = attrs.field(factory=dict)
    """The Applications that begin to prune, and so delete what left them earlier too."""
    notes: Sequence[str] = ()


async def of_files(api: Client, given: Inputs, base: Inputs, namespace: str) -> Change:
    """For `-f`, which renders nothing."""
    if not any(Name.of(each).applies for each in (*given.sources, *base.sources)):
        return Change(given=given, base=base)
    cluster, follower = await Cluster.read(api), Follower()

    async def renderings(inputs: Inputs) -> Renderings:
        known = following.index(in_namespace(inputs.sources, namespace))
        origin = Origin(frozenset(), frozenset())
        revision = Revision(tree=None, origin=origin, cluster=cluster, objects=known)
        return {n: await follower.applier(each, revision) for n, each in known.items() if n.applies}

    before, after = await renderings(base), await renderings(given)
    found = list(_unrendered(before, after, others_changed=False))
    if not base.sources:
        found = [
            attrs.evolve(each, edit="may have changed, which --base would show") for each in found
        ]
    notes = []
    if unseen := [str(e.name) for e in found if not e.edit and e.name.kind != "HelmRelease"]:
        notes.append(f"Not followed, so use --path to see an edit to their files: {some(unseen)}")
    return Change(
        given=given,
        base=base,
        cluster=cluster,
        appliers=frozenset(before | after),
        unrendered=found,
        notes=notes,
    )


async def of_repository(cluster: Cluster, folder: str, base_ref: str) -> Change:
    """Between `base_ref` and the working tree."""
    with tempfile.TemporaryDirectory(prefix="reconciler-plan-") as scratch:
        wanted = Path(os.path.realpath(folder))  # noqa: ASYNC240
        clone = await Clone.around(wanted, Path(os.path.realpath(scratch)))  # noqa: ASYNC240
        commit, path = await clone.commit(base_ref), str(wanted.relative_to(clone.root))
        old, new = await clone.at(commit), await clone.working_tree()
        if not any((each.root / path).is_dir() for each in (old, new)):
            raise Failure(
                f"--path {folder}: neither the working tree nor {base_ref} has that folder"
            )
        changed = _changed_files(old, new)
        origin = await clone.origin(base_ref, commit)
        revision = Revision(tree=old, origin=origin, cluster=cluster, objects={})
        before, after = await _render(path, revision, new)

    read = {name for each in (*before.values(), *after.values()) for name in each.reading.files}
    unread = [each for each in changed if each not in read]
    notes = []
    if await clone.lacks(commit):
        notes.append(f"{base_ref} has commits that this branch lacks, and they show as undone")
    if unread:
        notes.append(f"Changed, but read by nothing that {path} leads to: {some(unread)}")
    if cluster.forbidden:
        notes.append(
            f"You may not list {some(cluster.forbidden)}, so only those in git are followed"
        )
    unrendered = list(_unrendered(before, after, any(not e.endswith(".md") for e in unread)))
    for each in unrendered:
        if each.edit and each.name in after and after[each.name].broken:
            raise BadManifest(f"{each.name}: {each.why}")
    given = [s._replace(applier=r.applier()) for r in after.values() for s in r.objects]
    return Change(
        given=Inputs(given, created_namespaces=frozenset(_created_namespaces(after))),
        base=Inputs(list(_previous(before, after, cluster))),
        cluster=cluster,
        appliers=frozenset(before | after),
        unrendered=unrendered,
        now_pruning=dict(_now_pruning(before, after)),
        notes=notes,
    )


def _changed_files(old: Checkout, new: Checkout) -> list[str]:
    return sorted({name for name, _ in old.digests().items() ^ new.digests().items()})


async def _render(path: str, old: Revision, tree: Checkout) -> tuple[Renderings, Renderings]:
    follower = Follower()
    first = await follower.folder(path, old)
    old = attrs.evolve(old, origin=await _with_own_source(path, first, old))
    before = await follower.follow(first, path, old, {})
    had = following.index(obj for each in before.values() for obj in each.objects)
    new = attrs.evolve(old, tree=tree, removed=frozenset(had))
    first, staying = await follower.folder(path, new), dict[Name, Rendering]()
    while True:
        after = await follower.follow(first, path, new, staying)
        if FOLDER in after and first.why_not:
            raise BadManifest(f"{path} cannot be rendered: {first.why_not}")
        # One that has left the files but is not deleted goes on syncing its own folder.
        left = {name: each for name, each in before.items() if name not in after and each.manifest}
        more = {
            name: each
            for name, each in left.items()
            if not _is_deleted(name, before, after, old.cluster)
            and (each.parent not in left or _is_deleted(each.parent, before, after, old.cluster))
        }
        if not more:
            return before, after
        staying |= more


async def _with_own_source(path: str, first: Rendering, revision: Revision) -> Origin:
    """A folder that syncs itself shows which URL and branch this repository has in the cluster."""
    origin = revision.origin
    revision = attrs.evolve(revision, objects=following.index(first.objects))
    for _, url, branch in await following.syncing(path, revision, anywhere=True):
        if url and path != ".":  # Any repository has that path.
            origin = Origin(origin.urls | {url}, origin.branches | {branch})
    return origin


def _is_deleted(name: Name | None, before: Renderings, after: Renderings, cluster: Cluster) -> bool:
    """Whether an applier that the new revision lacks is pruned."""
    if name is None or (manifest := before[name].manifest) is None:
        return False
    if (parent := before[name].parent) is None:
        # The first folder's own applier prunes itself, if that folder held it.
        held = any(Name.of(each) == name for each in before[name].objects)
        pruner = before[name].applier() if held else Applier(Tool.OTHER, prunes=False)
    elif parent in after and after[parent].why_not:
        return False
    else:
        pruner = _pruner(parent, before, after, cluster)
    live = cluster.objects.get(name, manifest).body
    return not (pruner or _tool_of(before[name])).keeps(live)


def _tool_of(rendering: Rendering) -> Applier:
    """Where nothing shows what applies a Kustomization or an Application, its own tool does."""
    own = rendering.applier()
    return Applier(Tool.ARGO if own and own.tool is Tool.ARGO else Tool.FLUX)


def _pruner(name: Name, before: Renderings, after: Renderings, cluster: Cluster) -> Applier | None:
    """The applier as it is when an object leaves it."""
    old = before[name]
    if name in after:
        # It may see the new files before or after its own new spec.
        both = [each for each in (after[name].applier(), old.applier()) if each]
        return max(both, key=lambda each: each.prunes, default=None)
    if old.manifest and (live := cluster.objects.get(name)):
        # Argo CD's finalizer is often added in the cluster alone.
        body = old.manifest.body
        body["metadata"]["finalizers"] = items(live.body, "metadata", "finalizers")
        manifest = packed(Manifest(body, "", 0))._replace(namespace=name.namespace)
        old = attrs.evolve(old, manifest=manifest)
    return old.applier(going=True)


def _previous(before: Renderings, after: Renderings, cluster: Cluster) -> Iterator[Source]:
    for name, old in before.items():
        if not (name in after and after[name].why_not):
            pruner = _pruner(name, before, after, cluster)
            yield from (each._replace(applier=pruner) for each in old.objects)


def _unrendered(
    before: Renderings, after: Renderings, others_changed: bool
) -> Iterator[Unrendered]:
    for name in after | before:
        old, new = before.get(name), after.get(name)
        if why := (new and new.why_not) or (old and old.why_not):
            edit = "is new" if old is None else "is removed" if new is None else ""
            if old and new and old.digest != new.digest:
                edit = "changes"
            elif old and new and new.reading.open_ended and others_changed:
                edit = "may read a file that changes"
            yield Unrendered(name=name, edit=edit, why=why, held=old.objects if old else ())


def _now_pruning(before: Renderings, after: Renderings) -> Iterator[tuple[Name, Applier]]:
    for name in before.keys() & after.keys():
        old, new = before[name].applier(), after[name].applier()
        if old and new and new.tool is Tool.ARGO and not after[name].why_not:
            was_off = not old.prunes or "Prune=false" in old.sync_options - new.sync_options
            if new.prunes and was_off:
                yield name, new


def _created_namespaces(after: Renderings) -> Iterator[str]:
    for each in after.values():
        spec = mapping(each.manifest.body, "spec") if each.manifest else {}
        if "CreateNamespace=true" in items(spec, "syncPolicy", "syncOptions"):
            yield text(spec, "destination", "namespace")
        if mapping(spec, "install").get("createNamespace"):
            yield text(spec, "targetNamespace")
