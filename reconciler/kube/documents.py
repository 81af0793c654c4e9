"""YAML or JSON text as the values that kubectl would send, within limits on size and depth."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs
import yaml

from reconciler.kube import scalars

MAX_BYTES = 64 * 2**20
MAX_VALUES = 5_000_000
MAX_DEPTH = 100
_TOO_LARGE = f"over the limit of {MAX_VALUES:,} values or {MAX_BYTES >> 20} MiB, aliases expanded"
_TOO_DEEP = f"nested deeper than {MAX_DEPTH} levels"
_TAG = "tag:yaml.org,2002:"
_TYPES: dict[str, tuple[type, ...]] = {
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
    "null": (type(None),),
}
_NO_KEY, _MERGE = object(), object()


class BadDocument(Exception):
    """The text is not YAML or JSON. The cause quotes none of it, since it may be a Secret."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"{line}: {cause}")


class Document(NamedTuple):
    value: Any
    line: int
    item_lines: tuple[int, ...] = ()
    """Where each entry of a top-level `items` begins."""


def parse(text: str) -> Iterator[Document]:
    if re.match(r'\s*\{\s*"', text):
        return _json_documents(text)
    # kubectl ends the last line, which adds a line break to a block scalar that ends the file.
    return _yaml_documents(text if text.endswith("\n") else text + "\n")


def _json_documents(text: str) -> Iterator[Document]:
    """Parse JSON, which as YAML would fail on escaped emoji and on several values in a row."""
    if _json_values(text) > MAX_VALUES:
        raise BadDocument(1, _TOO_LARGE)

    def number(digits: str) -> int | float:
        return scalars.number(float(digits))

    decoder = json.JSONDecoder(parse_float=number, parse_constant=number)
    line, counted, position = 1, 0, 0
    separator = re.compile(r"(?:\s+|---|#.*)*+")
    while (gap := separator.match(text, position)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise BadDocument(error.lineno, error.msg) from None
        except (RecursionError, ValueError):
            raise BadDocument(line, "a value is too deep or too long") from None
        if _too_deep(value):
            raise BadDocument(line, _TOO_DEEP)
        yield Document(value, line)


def _json_values(text: str) -> int:
    """An upper bound on the values in JSON text, counted before any takes up memory."""

    def marks(part: str) -> int:
        return sum(map(part.count, ",:[{")) - part.count("{}") - part.count("[]")

    found = marks(text)
    if found > MAX_VALUES:
        found -= sum(marks(each[0]) for each in re.finditer(r'"(?:[^"\\]++|\\.)*+"?', text))
    return found


def _too_deep(value: Any, room: int = MAX_DEPTH) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return room == 0 or any(_too_deep(each, room - 1) for each in inner)


class _Built(NamedTuple):
    """A finished value, with what an alias of it adds to the document."""

    value: Any
    values: int
    size: int
    height: int


@attrs.define
class _Open:
    """A mapping or a sequence whose end has not come."""

    value: Any
    anchor: str | None
    values_before: int
    size_before: int
    height: int = 0
    key: Any = _NO_KEY

    def add(self, item: Any) -> None:
        if self.key is _NO_KEY and isinstance(self.value, dict):
            self.key = item if item is _MERGE else scalars.key(item)
            return
        item = scalars.number(item) if type(item) is float else "<<" if item is _MERGE else item
        if isinstance(self.value, list):
            self.value.append(item)
        elif self.key is not _MERGE:
            self.value[self.key] = item
        else:
            # For kubectl, unlike the YAML specification, a merge overrides the keys above it.
            for merged in reversed(item if isinstance(item, list) else [item]):
                if not isinstance(merged, dict):
                    raise ValueError("<< needs a mapping, or a list of mappings")
                self.value.update(merged)
        self.key = _NO_KEY


def _yaml_documents(text: str) -> Iterator[Document]:
    try:
        yield from _build(yaml.parse(text, yaml.CSafeLoader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadDocument(line, " ".join(filter(None, (error.problem, error.context)))) from None
    except yaml.reader.ReaderError as error:
        raise BadDocument(text.encode().count(b"\n", 0, error.position) + 1, error.reason) from None


def _build(events: Iterator[Any]) -> Iterator[Document]:
    """Build documents from the parser's events. PyYAML's node tree takes 350 bytes a value.

    An alias shares its anchor's value, so what is too large once expanded is never built.
    """
    values = size = first_line = 0
    anchors: dict[str | None, _Built] = {}
    stack: list[_Open] = []
    item_lines: list[int] = []
    for event in events:
        kind, line = type(event), event.start_mark.line + 1
        if not stack:
            first_line, item_lines = line, []
        elif len(stack) == 2 and stack[0].key == "items" and isinstance(event, yaml.NodeEvent):
            item_lines.append(line)
        try:
            if kind is yaml.ScalarEvent:
                value, height = _scalar(event), 0
                values, size = values + 1, size + len(event.value)
                if event.anchor:
                    anchors[event.anchor] = _Built(value, 1, len(event.value), 0)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                anchors.pop(event.anchor, None)
                empty: Any = {} if kind is yaml.MappingStartEvent else []
                stack.append(_Open(empty, event.anchor, values, size))
                values += 1
                if len(stack) > MAX_DEPTH:
                    raise ValueError(_TOO_DEEP)
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                done = stack.pop()
                value, height = done.value, done.height + 1
                if done.anchor:
                    grown = values - done.values_before, size - done.size_before
                    anchors[done.anchor] = _Built(value, *grown, height)
            elif kind is yaml.AliasEvent:
                if event.anchor not in anchors:
                    raise ValueError("an alias has no finished anchor before it")
                value, more_values, more_size, height = anchors[event.anchor]
                values, size = values + more_values, size + more_size
                if len(stack) + height > MAX_DEPTH:
                    raise ValueError(_TOO_DEEP)
            else:
                anchors.clear()  # A document begins or ends.
                continue
            if values > MAX_VALUES or size > MAX_BYTES:
                raise ValueError(_TOO_LARGE)
            if stack:
                stack[-1].add(value)
                stack[-1].height = max(stack[-1].height, height)
        except ValueError as error:
            raise BadDocument(line, str(error)) from None
        if not stack:
            yield Document(value, first_line, tuple(item_lines))


def _scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if event.tag is None:
        return text if event.style else _MERGE if text == "<<" else scalars.plain(text)
    name = event.tag.removeprefix(_TAG)
    if name == "binary":
        return base64.b64decode(text).decode(errors="replace")
    if name not in _TYPES:
        return text
    if type(value := scalars.plain(text)) not in _TYPES[name]:
        raise ValueError(f"a value tagged !!{name} is not one")
    return value
