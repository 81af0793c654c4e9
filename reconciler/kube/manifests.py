"""Manifests as people save them, read the way kubectl reads them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import yaml

from reconciler.kube.errors import Failure
from reconciler.kube.objects import JSON

MAX_BYTES = 64 * 2**20
MAX_VALUES = 5_000_000
MAX_DEPTH = 100
_SUFFIXES = (".yaml", ".yml", ".json")
_TAG = "tag:yaml.org,2002:"


class BadManifest(Failure):
    """Its text names the file, the line where there is one, and the cause."""


class Manifest(NamedTuple):
    body: JSON
    """Has a string `apiVersion` and `kind`, and a `metadata` mapping."""
    source: str
    line: int

    @property
    def where(self) -> str:
        return f"{self.source}:{self.line}"


def read_folder(path: Path) -> list[Manifest]:
    try:
        # A mounted ConfigMap keeps its files in dot-folders and links to them.
        files = sorted(
            each
            for each in path.iterdir()
            if each.suffix.lower() in _SUFFIXES and each.name[0] != "." and not each.is_dir()
        )
    except OSError as error:
        raise BadManifest(f"{path}: {error.strerror}") from None
    return [manifest for file in files for manifest in read_file(file)]


def read_file(path: Path) -> list[Manifest]:
    try:
        with path.open("rb") as stream:
            return read_stream(stream, str(path))
    except OSError as error:
        raise BadManifest(f"{path}: {error.strerror}") from None


def read_stream(stream: IO[bytes], source: str) -> list[Manifest]:
    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise BadManifest(f"{source}: larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadManifest(f"{source}:{line}: not {error.encoding} text") from None
    documents = _json_documents if re.match(r'\s*\{\s*"', text) else _yaml_documents
    return [manifest for found in documents(text, source) for manifest in _objects(found)]


class _Document(NamedTuple):
    value: Any
    source: str
    line: int
    item_lines: tuple[int, ...] = ()


def _objects(document: _Document) -> Iterator[Manifest]:
    body, source, line, item_lines = document
    if body is None:
        return
    where = f"{source}:{line}"
    if not isinstance(body, dict):
        raise BadManifest(f"{where}: expected an object with apiVersion and kind")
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
            yield from _objects(_Document(item, source, item_lines[place] if item_lines else line))
        return
    if not isinstance(metadata := body.get("metadata") or {}, dict):
        raise BadManifest(f"{where}: metadata is not a mapping")
    for field in ("name", "namespace"):
        if not isinstance(metadata.get(field) or "", str):
            raise BadManifest(f"{where}: metadata.{field} is not text; put it in quotes")
    yield Manifest(body | {"metadata": metadata}, source, line)


def _json_documents(text: str, source: str) -> Iterator[_Document]:
    """JSON is nearly YAML, but for escaped emoji and several values in a row."""
    decoder, line, counted, position = json.JSONDecoder(), 1, 0, 0
    separator = re.compile(r"(?:\s+|---|#.*)*")
    while (gap := separator.match(text, position)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise BadManifest(f"{source}:{error.lineno}: {error.msg}") from None
        except (RecursionError, ValueError):
            raise BadManifest(f"{source}:{line}: a value is too deep or too long") from None
        if _too_deep(value):
            raise BadManifest(f"{source}:{line}: nested deeper than {MAX_DEPTH} levels")
        yield _Document(value, source, line)


def _too_deep(value: Any, room: int = MAX_DEPTH) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return room == 0 or any(_too_deep(each, room - 1) for each in inner)


class _Loader(yaml.CSafeLoader):
    """Builds only what JSON can hold: as for kubectl, a date, `1:30` and `=` are text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        return {k if isinstance(k, str) else json.dumps(k): v for k, v in mapping.items()}

    def number(self, node: yaml.ScalarNode) -> Any:
        if ":" in node.value or node.value.lower().endswith((".inf", ".nan")):
            return node.value
        try:
            return yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        except ValueError:
            problem = "not a usable number"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


_CONSTRUCTORS: dict[tuple[str, ...], Any] = {
    ("timestamp", "value", "binary"): _Loader.construct_yaml_str,
    ("int", "float"): _Loader.number,
    ("set", "omap", "pairs"): _Loader.construct_undefined,
}
for _names, _constructor in _CONSTRUCTORS.items():
    for _name in _names:
        _Loader.add_constructor(_TAG + _name, _constructor)


def _yaml_documents(text: str, source: str) -> Iterator[_Document]:
    try:
        _measure(text, source)
        loader = _Loader(text)
        while loader.check_node() and (node := loader.get_node()):
            value = loader.construct_document(node)
            yield _Document(value, source, node.start_mark.line + 1, _item_lines(node))
    except yaml.MarkedYAMLError as error:
        # Not the error's own text: that quotes the line, which may hold a Secret's value.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = " ".join(filter(None, (error.problem, error.context)))
        raise BadManifest(f"{source}:{line}: {cause}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise BadManifest(f"{source}:{line}: {error.reason}") from None
    except KeyError:
        raise BadManifest(f"{source}: a value tagged !!bool is neither true nor false") from None


def _item_lines(node: yaml.Node) -> tuple[int, ...]:
    fields = node.value if isinstance(node, yaml.MappingNode) else ()
    items = [v for k, v in fields if k.value == "items" and isinstance(v, yaml.SequenceNode)]
    return tuple(item.start_mark.line + 1 for item in items[-1].value) if items else ()


def _measure(text: str, source: str) -> None:
    """Refuse what would be too large or deep with its aliases expanded, without expanding them."""
    values = size = 0
    anchors: dict[str | None, tuple[int, int, int]] = {}
    opened: list[tuple[str | None, int, int]] = []
    deepest = [0]
    for event in yaml.parse(text, _Loader):
        where = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.ScalarEvent):
            values, size = values + 1, size + len(event.value)
            anchors[event.anchor] = (1, len(event.value), 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            anchors.pop(event.anchor, None)
            opened.append((event.anchor, values, size))
            deepest.append(len(opened))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, size_before = opened.pop()
            depth = deepest.pop()
            anchors[anchor] = (values - values_before, size - size_before, depth - len(opened))
            deepest[-1] = max(deepest[-1], depth)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise BadManifest(f"{source}:{where}: an alias has no finished anchor before it")
            more_values, more_size, height = anchors[event.anchor]
            values, size = values + more_values, size + more_size
            deepest[-1] = max(deepest[-1], len(opened) + height)
        if deepest[-1] > MAX_DEPTH:
            raise BadManifest(f"{source}:{where}: nested deeper than {MAX_DEPTH} levels")
        if values > MAX_VALUES or size > MAX_BYTES:
            limit = f"{MAX_VALUES:,} values or {MAX_BYTES >> 20} MiB"
            raise BadManifest(f"{source}:{where}: over the limit of {limit}, aliases expanded")
