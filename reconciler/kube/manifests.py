"""Manifests as people save them, read the way kubectl reads them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from reconciler.kube import documents
from reconciler.kube.documents import MAX_BYTES, BadDocument, Document
from reconciler.kube.errors import Failure
from reconciler.kube.objects import JSON

_SUFFIXES = (".yaml", ".yml", ".json")
_KUSTOMIZE = "kustomize.config.k8s.io/v1beta1"


class BadManifest(Failure):
    """A manifest cannot be read. It names the file, the line if there is one, and the cause."""


class Manifest(NamedTuple):
    body: JSON
    """Has a string `apiVersion` and `kind`, and a `metadata` mapping. Never mutate it."""
    source: str
    line: int

    @property
    def where(self) -> str:
        return f"{self.source}:{self.line}"


def entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's manifest files, and its subfolders."""
    try:
        # A mounted ConfigMap keeps its files in dot-folders and links to them.
        shown = sorted(each for each in folder.iterdir() if each.name[0] != ".")
        folders = [each for each in shown if each.is_dir()]
        return [e for e in shown if e.suffix.lower() in _SUFFIXES and not e.is_dir()], folders
    except OSError as error:
        raise BadManifest(f"{folder}: {error.strerror}") from None


def read_folder(path: Path) -> list[Manifest]:
    return [manifest for file in entries(path)[0] for manifest in in_file(file)]


def in_file(path: Path) -> Iterator[Manifest]:
    try:
        with path.open("rb") as stream:
            yield from in_stream(stream, str(path))
    except OSError as error:
        raise BadManifest(f"{path}: {error.strerror}") from None


def in_stream(stream: IO[bytes], source: str) -> Iterator[Manifest]:
    """A stream's objects, one by one, so that a caller may keep less than all of each."""
    try:
        for document in documents.parse(_text(stream, source)):
            yield from _objects(document, source)
    except BadDocument as error:
        raise BadManifest(f"{source}:{error}") from None


def values_in(path: Path, source: str) -> list[Any]:
    """The documents of a file that need not hold objects, such as a chart's values."""
    try:
        with path.open("rb") as stream:
            return [each.value for each in documents.parse(_text(stream, source))]
    except BadDocument as error:
        raise BadManifest(f"{source}:{error}") from None


def _text(stream: IO[bytes], source: str) -> str:
    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise BadManifest(f"{source}: larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadManifest(f"{source}:{line}: not {error.encoding} text") from None


def _objects(document: Document, source: str) -> Iterator[Manifest]:
    body, line, item_lines = document
    if body is None:
        return
    where = f"{source}:{line}"
    if not isinstance(body, dict):
        raise BadManifest(f"{where}: expected an object with apiVersion and kind")
    if Path(source).stem == "kustomization":
        body = {"apiVersion": _KUSTOMIZE, "kind": "Kustomization"} | body  # It may omit both.
    for field in ("apiVersion", "kind"):
        if not body.get(field) or not isinstance(body[field], str):
            raise BadManifest(f"{where}: the object has no {field}")
    if body["kind"].endswith("List") and "items" in body:
        if not isinstance(items := body["items"] or [], list):
            raise BadManifest(f"{where}: items is not a list")
        # As the server sends a typed list, its items say neither what they are nor their version.
        implied = {"apiVersion": body["apiVersion"], "kind": body["kind"].removesuffix("List")}
        for place, item in enumerate(items):
            item = implied | item if isinstance(item, dict) else item
            item_line = item_lines[place] if len(item_lines) == len(items) else line
            yield from _objects(Document(item, item_line), source)
        return
    if not isinstance(metadata := body.get("metadata") or {}, dict):
        raise BadManifest(f"{where}: metadata is not a mapping")
    for field in ("name", "namespace"):
        if not isinstance(metadata.get(field), str | None):
            raise BadManifest(f"{where}: metadata.{field} is not text; put it in quotes")
    yield Manifest(body | {"metadata": metadata}, source, line)
