"""Pieces of the messages that people read."""

import json
from collections.abc import Iterable

MOST_NAMES = 10
_LONGEST_VALUE = 500


def some(names: Iterable[str], *, total: int = 0) -> str:
    """Names for a message, which must stay readable however many there are.

    With `total`, only the first `MOST_NAMES` need be given.
    """
    every = list(names)
    more = max(total, len(every)) - MOST_NAMES
    rest = f" and {more} more" if more > 0 else ""
    return ", ".join(every[:MOST_NAMES]) + rest


def clipped(text: str) -> str:
    """A value for a message, which must stay readable however long the value is."""
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[:_LONGEST_VALUE]}... ({len(text)} characters)"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
