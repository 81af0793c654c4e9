"""Pieces of the messages that people read."""

import json
from collections.abc import Iterable

_MOST_NAMES = 10
_LONGEST_VALUE = 500


def some(names: Iterable[str]) -> str:
    """Names for a message, which must stay readable however many there are."""
    every = list(names)
    rest = f" and {len(every) - _MOST_NAMES} more" if len(every) > _MOST_NAMES else ""
    return ", ".join(every[:_MOST_NAMES]) + rest


def clipped(text: str) -> str:
    """A value for a message, which must stay readable however long the value is."""
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[:_LONGEST_VALUE]}... ({len(text)} characters)"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
