"""Label and field selectors. Text is validated or escaped before it becomes part of one."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple, Self

import attrs

from reconciler.kube.objects import JSON, View
from reconciler.settings import object_name

MAX_SIZE = 1000
"""Terms and values in a selector from an object. The server sets no limit but the object's size."""

_NAME = re.compile(r"(?:[A-Za-z0-9][-A-Za-z0-9_.]{0,61})?[A-Za-z0-9]")
_WORD = r"[^\s,()=!<>]"
_TERM = re.compile(
    rf"""\s*(?:
        !\s*(?P<absent>{_WORD}+)
      | (?P<key>{_WORD}+)(?:
            \s*(?P<sign>==|=|!=|<|>)\s*(?P<value>{_WORD}*)
          | \s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\)
        )?
    )\s*(?:,(?!\s*$)|$)""",
    re.VERBOSE,
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}
_OPERATORS |= {">": "Gt", "<": "Lt"}
_INTEGER = re.compile(r"-?[0-9]+")


def is_label_value(text: str) -> bool:
    return not text or _NAME.fullmatch(text) is not None


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    try:
        return (not slash or bool(object_name(prefix))) and _NAME.fullmatch(name) is not None
    except ValueError:
        return False


class Requirement(View, frozen=True):
    """One term, as in `matchExpressions`."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value and _INTEGER.fullmatch(value):
                bound = int(self.values[0])
                return int(value) > bound if self.operator == "Gt" else int(value) < bound
        return False

    def __str__(self) -> str:
        values = ",".join(self.values)
        one = len(self.values) == 1
        return {
            "In": f"{self.key}={values}" if one else f"{self.key} in ({values})",
            "NotIn": f"{self.key}!={values}" if one else f"{self.key} notin ({values})",
            "Exists": self.key,
            "DoesNotExist": f"!{self.key}",
            "Gt": f"{self.key}>{values}",
            "Lt": f"{self.key}<{values}",
        }[self.operator]


def _validate(_self: object, _field: object, requirements: tuple[Requirement, ...]) -> None:
    for term in requirements:
        if not is_label_key(term.key):
            raise ValueError(f"a label selector, but {term.key!r} is no label key")
        for value in term.values:
            if not is_label_value(value):
                raise ValueError(f"a label selector, but {value!r} is no label value")
        if term.operator in ("Gt", "Lt"):
            valid = len(term.values) == 1 and _INTEGER.fullmatch(term.values[0]) is not None
        elif term.operator in ("In", "NotIn"):
            valid = bool(term.values)
        else:
            valid = term.operator in ("Exists", "DoesNotExist")
        if not valid:
            raise ValueError(f"a label selector, but {term.operator!r} on {term.key!r} is amiss")


@attrs.define
class _Rule:
    """What all the terms on one key ask of its value, where the label is present."""

    only: set[str] | None = None
    never: set[str] = attrs.field(factory=set)
    comparisons: list[Requirement] = attrs.field(factory=list)

    def add(self, term: Requirement) -> None:
        if term.operator in ("In", "DoesNotExist"):
            values = set(term.values if term.operator == "In" else ())
            self.only = values if self.only is None else self.only & values
        elif term.operator == "NotIn":
            self.never.update(term.values)
        elif term.operator != "Exists":
            self.comparisons.append(term)

    def admits(self, value: str) -> bool:
        return (
            (self.only is None or value in self.only)
            and value not in self.never
            and all(term.matches({term.key: value}) for term in self.comparisons)
        )


@attrs.frozen
class Selector:
    """A valid label selector; building any other raises `ValueError`. Empty matches all."""

    requirements: tuple[Requirement, ...] = attrs.field(default=(), validator=_validate)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a selector in the form that `kubectl -l` takes."""
        return cls(tuple(_terms(text.strip())))

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> Self:
        return cls(tuple(Requirement(key, "In", (value,)) for key, value in labels.items()))

    @classmethod
    def from_spec(cls, spec: JSON) -> "Selector":
        """Read a selector from `matchLabels` and `matchExpressions`."""
        terms = spec.get("matchExpressions") or ()
        size = len(spec.get("matchLabels") or ()) + len(terms)
        if size > MAX_SIZE or size + sum(len(t.get("values") or ()) for t in terms) > MAX_SIZE:
            raise ValueError(f"a label selector of at most {MAX_SIZE} terms and values")
        expressions = tuple(
            Requirement(term["key"], term["operator"], tuple(term.get("values") or ()))
            for term in terms
        )
        return cls.of(spec.get("matchLabels") or {}) & cls(expressions)

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Whether the labels meet every term. The cost grows with the labels, not the terms."""
        if not self._required_keys <= labels.keys():
            return False
        rules = self._rules
        return all(rules[key].admits(value) for key, value in labels.items() if key in rules)

    @cached_property
    def _required_keys(self) -> frozenset[str]:
        return frozenset(term.key for term in self.requirements if not term.matches({}))

    @cached_property
    def _rules(self) -> dict[str, _Rule]:
        rules: defaultdict[str, _Rule] = defaultdict(_Rule)
        for term in self.requirements:
            rules[term.key].add(term)
        return dict(rules)

    def __and__(self, other: "Selector") -> "Selector":
        return Selector(self.requirements + other.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))


EVERYTHING = Selector()


def _terms(text: str) -> Iterator[Requirement]:
    position = 0
    while position < len(text):
        if not (term := _TERM.match(text, position)):
            raise ValueError("a label selector such as shard=a,!legacy or zone in (a,b)")
        position = term.end()
        if term["absent"]:
            yield Requirement(term["absent"], "DoesNotExist")
        elif term["sign"]:
            yield Requirement(term["key"], _OPERATORS[term["sign"]], (term["value"],))
        elif term["word"]:
            values = tuple(value.strip() for value in term["values"].split(","))
            yield Requirement(term["key"], _OPERATORS[term["word"]], values)
        else:
            yield Requirement(term["key"], "Exists")


class Field(NamedTuple):
    """One term of a field selector, such as `Field("spec.nodeName", name)`."""

    path: str
    value: str
    equal: bool = True

    def matches(self, obj: JSON) -> bool:
        found = obj
        for step in self.path.split("."):
            found = found.get(step) or {}
        return (str(found or "") == self.value) == self.equal

    def __str__(self) -> str:
        escaped = re.sub(r"([\\,=])", r"\\\1", self.value)
        return f"{self.path}{'=' if self.equal else '!='}{escaped}"


def named(name: str) -> Field:
    return Field("metadata.name", name)
