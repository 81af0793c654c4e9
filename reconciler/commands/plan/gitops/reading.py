"""Finds every file that a rendering would read, before any program runs.

That keeps the renderers inside the repository, and shows whether a pull request changes the input
of something that we cannot render.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import attrs
import msgspec

from reconciler.commands.plan.gitops import checkout
from reconciler.commands.plan.gitops.checkout import Checkout
from reconciler.commands.plan.gitops.names import items, text
from reconciler.kube import documents, manifests
from reconciler.kube.documents import BadDocument
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import JSON

_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_REMOTE = re.compile(r"[a-z][a-z0-9+.-]*://|https?:|git::|[^/]+@[^/]*[:/]|github\.com[:/]", re.I)
_SECRET = re.compile(rb"kind\W+secret\b|secretgenerator", re.IGNORECASE)

# The fields of a kustomization, or of a built-in plugin's configuration, by what they can name.
_FILES_OR_FOLDERS = ("resources", "bases", "components")
_FILES = ("crds", "configurations", "path", "targetfilepath", "files", "envs", "env")
_FILES_OR_PATCHES = ("patchesstrategicmerge", "paths")
_PLUGINS = ("generators", "transformers", "validators")
_NESTED = (
    "patches",
    "patchesjson6902",
    "replacements",
    "openapi",
    "configmapgenerator",
    "secretgenerator",
)
_NOTHING = (
    *("apiversion", "kind", "metadata", "nameprefix", "namesuffix", "namespace", "labels"),
    *("commonlabels", "commonannotations", "images", "imagetags", "replicas", "vars"),
    *("sortoptions", "generatoroptions", "buildmetadata"),
)


def kustomization_in(folder: Path) -> Path | None:
    return next((folder / each for each in _KUSTOMIZATIONS if (folder / each).is_file()), None)


def is_remote(path: str) -> bool:
    return bool(_REMOTE.match(path))


@attrs.define
class Reading:
    """What one Kustomization, HelmRelease or Application is rendered from."""

    files: dict[str, Path] = attrs.field(factory=dict)
    """By their path in the repository."""
    obstacles: list[str] = attrs.field(factory=list)
    """Why we do not render it."""
    faults: list[str] = attrs.field(factory=list)
    """Why its own tool could not."""
    open_ended: bool = False
    """It may read other files of the repository too."""
    _parts: list[Any] = attrs.field(factory=list)
    _walked: set[Path] = attrs.field(factory=set)

    def add(self, *values: Any) -> None:
        """Record inputs that are not files."""
        self._parts += values

    def digest(self) -> str:
        files = {name: checkout.digest(path) for name, path in self.files.items()}
        parts = [self._parts, ascii(sorted(files.items())), ascii(self.obstacles + self.faults)]
        return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()

    def may_hold_a_secret(self) -> bool:
        files = (each.read_bytes() for each in self.files.values() if each.is_file())
        texts = chain([msgspec.json.encode(self._parts)], files)
        return any(_SECRET.search(each.replace(b"\0", b"")) for each in texts)  # UTF-16 too.

    def locate(self, tree: Checkout, folder: Path, given: str) -> Path | None:
        """Where a path leads. None, with an obstacle, unless that is in the repository."""
        if is_remote(given):
            # A URL may hold a password.
            self.obstacles.append(f"{tree.relative(folder)} refers to a remote base or file")
            return None
        path = Path(os.path.normpath(folder / given.replace("\0", "")))
        if not (path.is_relative_to(tree.root) and "\0" not in given):
            self.obstacles.append(f"a path in {tree.relative(folder)} leaves the repository")
            return None
        for each in (path, *path.parents):
            if os.path.islink(each) and each.is_relative_to(tree.root):  # noqa: PTH114 (never raises)
                self.files[tree.relative(each)] = each
                if not each.exists():
                    self.obstacles.append(f"the link {tree.relative(each)} leaves the repository")
                    return None
        path = Path(os.path.realpath(path))
        self._submodules(tree, path, below=False)
        return path

    def file(self, tree: Checkout, folder: Path, given: str) -> Path | None:
        if (path := self.locate(tree, folder, given)) is None:
            return None
        if not os.path.isfile(path):  # noqa: PTH113 (never raises)
            # Text of several lines was meant as an inline patch, perhaps of a Secret.
            shown = f"a patch in {tree.relative(folder)}" if "\n" in given else tree.relative(path)
            self.faults.append(f"{shown}: there is no such file")
            return None
        self.files[tree.relative(path)] = path
        return path

    def everything(self, tree: Checkout, folder: Path) -> dict[Path, Path]:
        """Every file under a folder, through links, by its path from there."""
        found: dict[Path, Path] = {}
        self._submodules(tree, folder, below=True)
        for each in sorted(folder.iterdir()) if folder.is_dir() else ():
            if each.is_dir() and each.is_symlink() and each in self._walked:
                self.obstacles.append(f"the link {tree.relative(each)} is reached twice")
            elif (path := self.locate(tree, folder, f"./{each.name}")) and path.is_dir():
                self._walked |= {each} if each.is_symlink() else set()
                found |= {each.name / k: v for k, v in self.everything(tree, path).items()}
            elif path:
                found[Path(each.name)] = self.files[tree.relative(path)] = path
        return found

    def listed(self, tree: Checkout, folder: Path, *, recurse: bool) -> list[tuple[str, Path]]:
        """A folder's files, each with its path from there. None is recorded as read."""
        if recurse:
            self._submodules(tree, folder, below=True)
        found = sorted(folder.rglob("*") if recurse else folder.glob("*"))
        return [(str(each.relative_to(folder)), each) for each in found if not each.is_dir()]

    def scan(self, tree: Checkout, folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
        """A folder's manifests, and the kustomizations below it, as Flux finds them."""
        if file := kustomization_in(folder):
            self._kustomization(tree, file)
            yield folder
            return
        self._submodules(tree, folder, below=True)
        for each in sorted(folder.iterdir()) if folder.is_dir() else ():
            if each.is_dir() and not each.is_symlink():
                yield from self.scan(tree, each, suffixes)
            elif each.suffix in suffixes and (path := self.file(tree, folder, f"./{each.name}")):
                yield path

    def fields(self, tree: Checkout, folder: Path, fields: JSON, *, strict: bool = False) -> None:
        """Follow the paths in a kustomization. With `strict`, an unknown field is an obstacle."""
        for spelled, value in fields.items():
            field = spelled.casefold()  # As Go reads JSON.
            for each in value if isinstance(value, list) else [value] if value else []:
                if field in _NESTED and isinstance(each, dict):
                    self.fields(tree, folder, each)
                elif field in _FILES_OR_FOLDERS:
                    self._resource(tree, folder, str(each))
                elif field in _PLUGINS:
                    self._plugin(tree, folder, str(each))
                elif field in _FILES or (
                    field in _FILES_OR_PATCHES and not _inline(folder, str(each))
                ):
                    self.file(tree, folder, str(each).split("=", field == "files")[-1])
                elif strict and field not in (*_NOTHING, *_FILES_OR_PATCHES):
                    self.obstacles.append(f"{tree.relative(folder)} uses {spelled}")
                    self.open_ended = True

    def documents(self, tree: Checkout, path: Path) -> list[Any]:
        try:
            return manifests.values_in(path, tree.relative(path))
        except BadManifest as error:
            self.faults.append(str(error))
            return []

    def _resource(self, tree: Checkout, folder: Path, given: str) -> None:
        if (path := self.locate(tree, folder, given)) is None:
            return
        if not os.path.isdir(path):  # noqa: PTH112 (never raises)
            self.file(tree, folder, given)
        elif file := kustomization_in(path):
            self._kustomization(tree, file)
        else:
            self.faults.append(f"{tree.relative(path)}: it has no kustomization.yaml")

    def _kustomization(self, tree: Checkout, file: Path) -> None:
        if file in self._walked:
            return
        self._walked.add(file)
        for name in _KUSTOMIZATIONS:
            if (file.parent / name).is_file() and (path := self.file(tree, file.parent, name)):
                for each in self.documents(tree, path):
                    self.fields(
                        tree, file.parent, each if isinstance(each, dict) else {}, strict=True
                    )

    def _plugin(self, tree: Checkout, folder: Path, given: str) -> None:
        configurations = _inline(folder, given)
        if not configurations and (path := self.locate(tree, folder, given)):
            if os.path.isdir(path):  # noqa: PTH112 (never raises)
                # Its patches could turn a harmless configuration into any other.
                self.obstacles.append(f"{tree.relative(path)} builds a plugin's configuration")
                self._resource(tree, folder, given)
            elif self.file(tree, folder, given):
                configurations = self.documents(tree, path)
        for each in filter(None, configurations):
            kind = text(each, "kind")
            if (
                text(each, "apiVersion") != "builtin"
                or kind.startswith("Helm")
                or items(each, "items")
            ):
                self.obstacles.append(f"{tree.relative(folder)} uses the plugin {kind}")
                self.everything(tree, folder)
            else:
                self.fields(tree, folder, each)

    def _submodules(self, tree: Checkout, path: Path, *, below: bool) -> None:
        for name, commit in tree.submodules.items():
            module = tree.root / name
            if module.is_relative_to(path) if below else path.is_relative_to(module):
                self.obstacles.append(f"{name} is a submodule")
                self.add(commit)


def _inline(folder: Path, given: str) -> list[Any]:
    """The objects in a field that may hold either those or a path."""
    # kustomize takes for a path whatever it cannot load as objects, so it must be harmless as one.
    if is_remote(given) or ".." in given.split("/") or os.path.lexists(folder / given):
        return []
    try:
        found = [each.value for each in documents.parse(given) if each.value]
    except BadDocument:
        return []
    return found if all(text(each, "kind") for each in found) else []
