"""The manifests that `-f` and `--base` name."""

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import attrs
import msgspec

from reconciler.commands.plan.tools import Applier
from reconciler.kube import manifests
from reconciler.kube.manifests import BadManifest, Manifest
from reconciler.kube.objects import JSON, Resource


class Source(NamedTuple):
    """One object of the input. It is kept as text, which takes a tenth of the memory."""

    api_version: str
    kind: str
    namespace: str
    name: str
    json: bytes
    where: str
    applier: Applier | None = None
    """None unless the repository shows which Kustomization or Application applies it."""
    hidden: str = ""
    """If part of it is encrypted or comes from a Secret: a digest that changes with that part."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def applier_name(self) -> str:
        return self.applier.name if self.applier else ""

    @property
    def body(self) -> JSON:
        return msgspec.json.decode(self.json, type=JSON)


@attrs.frozen(slots=False)
class Inputs:
    sources: Sequence[Source] = ()
    skipped_folders: Sequence[Path] = ()
    """Those that hold manifests, and were not read for want of `-R`."""
    created_namespaces: frozenset[str] = frozenset()
    """Those that Argo CD creates by itself."""

    def find(self, resource: Resource, name: str) -> Source | None:
        """An object of a cluster-scoped kind."""
        return self._by_name.get((resource.group, resource.kind, name))

    @cached_property
    def _by_name(self) -> dict[tuple[str, str, str], Source]:
        return {(each.group, each.kind, each.name): each for each in self.sources}


def read(paths: Sequence[str], *, recursive: bool, folders_may_be_empty: bool) -> Inputs:
    sources: list[Source] = []
    skipped: list[Path] = []
    for given in paths:
        path, count, unread = Path(given), len(sources), []
        if given == "-":
            sources += map(packed, manifests.in_stream(sys.stdin.buffer, "standard input"))
        elif not path.is_dir():
            sources += map(packed, manifests.in_file(path))
        else:
            files, folders = manifests.entries(path)
            if recursive:
                files = list(_files_under(path))
            else:
                unread = [each for each in folders if any(_files_under(each))]
            sources += (packed(each) for file in files for each in manifests.in_file(file))
        skipped += unread
        # As when `kustomize build` fails upstream in a pipe, which must not pass as no effect.
        if len(sources) == count and (unread or not (folders_may_be_empty and path.is_dir())):
            hint = "; pass -R to read its subfolders" if unread else ""
            name = "standard input" if given == "-" else given
            raise BadManifest(f"{name}: it holds no object{hint}")
    return Inputs(sources, skipped)


def idle_appliers(base: Inputs, given: Inputs) -> set[str]:
    """The names of the appliers whose objects are the same in both revisions."""
    before, after = ({(e.applier_name, e.json, e.hidden) for e in i.sources} for i in (base, given))
    return {each[0] for each in after} - {each[0] for each in before ^ after}


def _files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) not in above:  # A link may lead back up.
        files, folders = manifests.entries(folder)
        yield from files
        for each in folders:
            yield from _files_under(each, above | {real})


def packed(manifest: Manifest) -> Source:
    body, metadata = manifest.body, manifest.body["metadata"]
    try:
        text = msgspec.json.encode(body)
    except UnicodeEncodeError:
        raise BadManifest(f"{manifest.where}: a \\u escape is half of a character") from None
    return Source(
        api_version=body["apiVersion"],
        kind=body["kind"],
        namespace=metadata.get("namespace") or "",
        name=metadata.get("name") or "",
        json=text,
        where=manifest.where,
    )
