"""Hetzner's label rules and selector language."""

import re
from collections.abc import Callable, Mapping

from fakes.hetzner.refusals import invalid

Predicate = Callable[[Mapping[str, str]], bool]

_WORD = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_WORD}"


def checked(labels: Mapping[str, str]) -> dict[str, str]:
    for key, value in labels.items():
        if key.startswith("hetzner.cloud/") or not re.fullmatch(_KEY, key, re.ASCII):
            raise invalid("labels", f"invalid label key {key}")
        if not re.fullmatch(f"(?:{_WORD})?", value, re.ASCII):
            raise invalid("labels", f"invalid value of label {key}")
    return dict(labels)


def selector(text: str) -> Predicate:
    terms = [_term(term.strip()) for term in re.split(r",(?![^(]*\))", text)] if text else []
    return lambda labels: all(term(labels) for term in terms)


def _term(text: str) -> Predicate:
    if found := re.fullmatch(rf"(!?)({_KEY})", text):
        negated, key = found.groups()
        return lambda labels: (key in labels) != bool(negated)
    found = re.fullmatch(rf"({_KEY}) *(==|=|!=) *((?:{_WORD})?)", text) or re.fullmatch(
        rf"({_KEY}) +(in|notin) *\(([^()]*)\)", text
    )
    if not found:
        raise invalid("label_selector", "malformed selector")
    key, operator, listed = found.groups()
    values = {value.strip() for value in listed.split(",")}
    return lambda labels: (labels.get(key) in values) != (operator in ("!=", "notin"))
