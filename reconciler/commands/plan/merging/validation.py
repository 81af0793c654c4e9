"""What the API server would refuse, as far as a schema shows. No message quotes a value."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import jsonschema
from jsonschema import ValidationError

from reconciler.commands import schemas
from reconciler.commands.plan.merging.fields import Path, dotted, item_key
from reconciler.commands.plan.merging.openapi import INT_OR_STRING, LIST_TYPE
from reconciler.kube.objects import JSON
from reconciler.kube.selectors import is_label_key, is_label_value

_ANNOTATION_BYTES = 256 << 10
_BITS = {"int32": 31, "int64": 63}
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)", re.IGNORECASE)
_DEMANDS = {
    "type": "must be of type {}",
    "enum": "must be one of {}",
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "pattern": "must match {}",
    "format": "must be a valid {}",
    INT_OR_STRING: "must be an integer or a string",
    LIST_TYPE: "has the same entry twice",
}


def unknown_fields(schema: JSON, value: Any, path: Path = ()) -> Iterator[str]:
    if schema.get(schemas.KEEPS_UNKNOWN) and not schema.keys() & {"properties", "items"}:
        return
    if isinstance(value, list) and schema.get("type") == "array":
        for place, item in enumerate(value):
            yield from unknown_fields(schemas.items(schema), item, (*path, place))
    elif isinstance(value, dict) and schema.get("type") == "object":
        for name, inner in value.items():
            if (field := schemas.field(schema, name)) is None:
                yield f"{dotted((*path, name))} is an unknown field"
            else:
                yield from unknown_fields(field, inner, (*path, name))


def with_defaults(schema: JSON, value: Any) -> Any:
    """And without the nulls that the server drops. What the schema leaves open is not copied."""
    if isinstance(value, list) and "items" in schema:
        return [with_defaults(schema["items"], item) for item in value]
    if not (isinstance(value, dict) and schema.keys() & {"properties", "additionalProperties"}):
        return value
    declared = schema.get("properties", {})
    fields = {name: schemas.field(schema, name) or {} for name in (*declared, *value)}
    given = {n: v for n, v in value.items() if v is not None or fields[n].get("nullable")}
    defaults = {name: each["default"] for name, each in declared.items() if "default" in each}
    return {n: with_defaults(fields[n], v) for n, v in (defaults | given).items()}


def objections(schema: JSON, obj: JSON, live: JSON | None) -> list[str]:
    """The server lets a value stay that was stored before the schema forbade it."""
    found = list(_errors(schema, obj))
    tolerated = list(_errors(schema, live)) if found and live else []
    messages = [message for message, value in found if (message, value) not in tolerated]
    return messages or list(_of_metadata(obj["metadata"]))


def _errors(schema: JSON, obj: JSON) -> Iterator[tuple[str, Any]]:
    # A manifest changes no status, and the schema leaves out what the server sets in metadata.
    for error in _Validator(schema).iter_errors({k: v for k, v in obj.items() if k != "status"}):
        path, keyword, rule = tuple(error.absolute_path), error.validator, error.validator_value
        if keyword == "required":
            yield f"{dotted((*path, error.message))} is required", None
        else:
            demand = _DEMANDS.get(str(keyword), f"does not meet its schema's {keyword}: {{}}")
            shown = ", ".join(map(str, rule)) if isinstance(rule, list) else rule
            yield f"{dotted(path)} {demand.format(shown)}", error.instance


def _of_metadata(metadata: JSON) -> Iterator[str]:
    for key, value in metadata.get("labels", {}).items():
        if not (is_label_key(key) and is_label_value(value)):
            yield f"metadata.labels: {key} is no valid label, by its key or its value"
    annotations = metadata.get("annotations", {})
    for key in annotations:
        if not is_label_key(key.lower()):
            yield f"metadata.annotations: {key} is no valid key"
    if sum(len(f"{key}{value}".encode()) for key, value in annotations.items()) > _ANNOTATION_BYTES:
        yield "metadata.annotations are over 256 KiB, with the copy that client-side apply adds"


# Where Kubernetes departs from JSON Schema. Each is called as (validator, rule, value, schema).


def _refused(condition: object, message: str = "") -> Iterable[ValidationError]:
    return [ValidationError(message)] if condition else []


def _type(validator: Any, rule: str, value: Any, schema: JSON) -> Iterable[ValidationError]:
    return _refused(
        not (validator.is_type(value, rule) or (value is None and schema.get("nullable")))
    )


def _required(_: Any, rule: list[str], value: Any, __: JSON) -> Iterable[ValidationError]:
    return [ValidationError(name) for name in rule if isinstance(value, dict) and name not in value]


def _int_or_string(_: Any, rule: bool, value: Any, __: JSON) -> Iterable[ValidationError]:
    return _refused(rule and type(value) not in (int, str))


def _pattern(_: Any, rule: str, value: Any, __: JSON) -> Iterable[ValidationError]:
    # Go has classes that Python lacks, and its `$` does not match before a final line break.
    with suppress(re.error):
        if isinstance(value, str) and "[:" not in rule:
            return _refused(not re.search(re.sub(r"(?<!\\)\$$", r"\\Z", rule), value))
    return []


def _format(_: Any, rule: str, value: Any, __: JSON) -> Iterable[ValidationError]:
    if rule in _BITS and isinstance(value, int):
        return _refused(not -(2 ** _BITS[rule]) <= value < 2 ** _BITS[rule])
    if rule == "date-time" and isinstance(value, str):
        with suppress(ValueError):
            datetime.fromisoformat(value.upper())
            return _refused(not _RFC_3339.fullmatch(value))
        return _refused(True)
    return []


def _list_type(_: Any, rule: str, value: Any, schema: JSON) -> Iterable[ValidationError]:
    if rule == "atomic" or not isinstance(value, list):
        return []
    return _refused(len({item_key(schema, item) for item in value}) < len(value))


_Validator: Any = jsonschema.validators.extend(  # type: ignore[no-untyped-call]
    jsonschema.Draft4Validator,
    {
        "type": _type,
        "required": _required,
        "pattern": _pattern,
        "format": _format,
        INT_OR_STRING: _int_or_string,
        LIST_TYPE: _list_type,
    },
)
