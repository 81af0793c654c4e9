"""Walks from a folder through the Kustomizations and Applications that it leads to."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

import attrs

from reconciler.commands.plan import secrets
from reconciler.commands.plan.gitops import argo, flux, folders, names
from reconciler.commands.plan.gitops.names import Name, mapping, text
from reconciler.commands.plan.gitops.programs import Failed
from reconciler.commands.plan.gitops.reading import Reading
from reconciler.commands.plan.gitops.recipes import Render, Revision
from reconciler.commands.plan.inputs import Source
from reconciler.commands.plan.tools import Applier
from reconciler.kube import manifests
from reconciler.kube.manifests import BadManifest
from reconciler.words import clipped

MOST_APPLIERS = 5_000
_MOST_ROUNDS = 10
_PREPARE = {
    names.KUSTOMIZATIONS.kind: flux.kustomization,
    names.HELM_RELEASES.kind: flux.helm_release,
    names.APPLICATIONS.kind: argo.application,
    names.APPLICATION_SETS.kind: argo.application_set,
}
FOLDER = Name("", "--path", "", "")
"""Stands for the first folder, where nothing shows what syncs it."""


@attrs.frozen(kw_only=True)
class Rendering:
    """One Kustomization, HelmRelease or Application, in one revision."""

    manifest: Source | None = None
    """None for `FOLDER`."""
    parent: Name | None = None
    reading: Reading
    digest: str
    objects: Sequence[Source] = ()
    why_not: str = ""
    """Empty if it was rendered."""
    broken: bool = False
    """Its own tool could not render it either."""

    def applier(self, *, going: bool = False) -> Applier | None:
        if self.manifest is None:
            return None
        is_argo = self.manifest.group == names.APPLICATIONS.group
        return (argo.applier if is_argo else flux.applier)(self.manifest, going=going)


Renderings = dict[Name, Rendering]


class Follower:
    """Renders nothing twice, so what a pull request leaves alone costs one build."""

    def __init__(self) -> None:
        self._done: dict[str, Rendering] = {}

    async def folder(self, path: str, revision: Revision) -> Rendering:
        reading, tree = Reading(), revision.tree
        folder = revision.folder(tree, path, reading)
        render = (
            folders.prepare(tree, folder, reading, revision.cluster) if tree and folder else None
        )
        return await self._run(reading, render)

    async def applier(self, source: Source, revision: Revision) -> Rendering:
        reading = Reading()
        reading.add(Name.of(source), source.hidden, source.body.get("spec"))
        try:
            render = await _PREPARE[source.kind](source, revision, reading)
        except (OSError, UnicodeEncodeError):
            render = None
            reading.faults.append("it leads to a path that this file system cannot have")
        if secrets.is_encrypted(source):
            reading.obstacles.append("part of it comes from a Secret")
        return attrs.evolve(await self._run(reading, render), manifest=source)

    async def _run(self, reading: Reading, render: Render | None) -> Rendering:
        if (digest := reading.digest()) not in self._done:
            objects: Sequence[Source] = ()
            why_not = next(iter(reading.obstacles + reading.faults), "")
            if render and not why_not:
                try:
                    objects = await render()
                except BadManifest as error:
                    why_not = str(error)
                except Failed as error:
                    why_not = _explained(error, reading)
            broken = bool(why_not) and not reading.obstacles
            self._done[digest] = Rendering(
                reading=reading, digest=digest, objects=objects, why_not=why_not, broken=broken
            )
        return self._done[digest]

    async def follow(
        self, first: Rendering, path: str, revision: Revision, more: Mapping[Name, Rendering]
    ) -> Renderings:
        """Everything below the folder at `path`, which rendered as `first`, and below `more`.

        An applier may need a ConfigMap or a source that a later one holds, so the walk repeats
        until it finds what it began with.
        """
        known = index(first.objects)
        for _ in range(_MOST_ROUNDS):
            revision = attrs.evolve(revision, objects=known)
            roots = [each for each, _, _ in await syncing(path, revision, anywhere=False)]
            found: Renderings = {} if roots else {FOLDER: first}
            starts: list[tuple[Source, Name | None]] = [(each, None) for each in roots]
            starts += () if roots else ((each, FOLDER) for each in _appliers(first.objects))
            starts += ((each.manifest, each.parent) for each in more.values() if each.manifest)
            found |= await self._walk(starts, revision)
            rendered = index(obj for each in found.values() for obj in each.objects)
            rendered = index(first.objects) | rendered
            if rendered == known:
                return found
            known = rendered
        raise BadManifest(f"{path}: its Kustomizations keep changing each other's input")

    async def _walk(
        self, starts: Iterable[tuple[Source, Name | None]], revision: Revision
    ) -> Renderings:
        found: Renderings = {}
        waiting, known = deque(starts), dict(revision.objects)
        revision = attrs.evolve(revision, objects=known)
        while waiting:
            source, parent = waiting.popleft()
            if (name := Name.of(source)) in found:
                continue
            if len(found) >= MOST_APPLIERS:
                raise BadManifest(f"more than {MOST_APPLIERS:,} Kustomizations and Applications")
            rendering = found[name] = attrs.evolve(
                await self.applier(source, revision), parent=parent
            )
            known |= index(rendering.objects)
            # What we cannot render may well lead back to this repository.
            below = (
                revision.cluster.appliers_under(name) if rendering.why_not else rendering.objects
            )
            waiting.extendleft((each, name) for each in reversed(_appliers(below)))
        return found


def _appliers(sources: Iterable[Source]) -> list[Source]:
    return [each for each in sources if Name.of(each).applies]


def index(sources: Iterable[Source]) -> dict[Name, Source]:
    """A SealedSecret or an ExternalSecret is also found as the Secret that it gives."""
    found = {Name.of(each): each for each in sources}
    return found | {Name.at(ref): each for ref, each in secrets.find(found.values(), "")}


async def syncing(
    path: str, revision: Revision, *, anywhere: bool
) -> list[tuple[Source, str, str]]:
    """What syncs the folder at `path`, each with its URL and branch.

    That is a live applier, or one in the folder itself, as after `flux bootstrap`. With
    `anywhere`, only those in the folder count, whatever repository they name.
    """
    known = {**({} if anywhere else revision.cluster.objects), **revision.objects}
    return [
        (source, url, branch)
        for source in _appliers(known.values())
        for url, branch, synced in await _sources(source, revision)
        if PurePosixPath(f"./{synced}") == PurePosixPath(path)
        and (anywhere or revision.origin.may_be(url))
    ]


async def _sources(applier: Source, revision: Revision) -> list[tuple[str, str, str]]:
    """The URL, the branch and the path of each of its sources in git."""
    name, spec = Name.of(applier), mapping(applier.body, "spec")
    if name.is_a(names.APPLICATIONS):
        fields = ("repoURL", "targetRevision", "path")
        found = (each for each in argo.sources_of(spec) if "path" in each)
        return [(text(e, fields[0]), text(e, fields[1]), text(e, fields[2])) for e in found]
    wanted = name.referred(spec.get("sourceRef"))
    if not (name.is_a(names.KUSTOMIZATIONS) and wanted.is_a(names.GIT_REPOSITORIES)):
        return []
    git = await revision.refer(wanted, Reading())
    body = git.body if git else {}
    return [(text(body, "spec", "url"), text(body, "spec", "ref", "branch"), text(spec, "path"))]


def _explained(error: Failed, reading: Reading) -> str:
    """The program's own words may quote any of its input, so not where that holds a Secret."""
    files = {name: path for name, path in reading.files.items() if path.is_file()}
    if not reading.may_hold_a_secret():
        return f"{error}: {clipped(error.words)}" if error.words else str(error)
    for name, path in files.items():
        if path.suffix in folders.SUFFIXES and b"{{" not in path.read_bytes():
            try:
                manifests.values_in(path, name)
            except BadManifest as cause:
                return f"{error}: {cause}"
    return f"{error}; its message may quote a Secret, so run it yourself to see why"
