"""What an unquoted YAML scalar means to kubectl. PyYAML reads `n`, `1e5` and `1:30` otherwise."""

import math
import re
import struct
from contextlib import suppress
from decimal import Decimal

Scalar = str | int | float | bool | None


def _spellings(value: Scalar, *words: str) -> dict[str, Scalar]:
    return {form: value for word in words for form in (word, word.title(), word.upper())}


_WORDS = {
    **_spellings(True, "y", "yes", "true", "on"),
    **_spellings(False, "n", "no", "false", "off"),
    **_spellings(None, "", "~", "null"),
    **_spellings(math.inf, ".inf", "+.inf"),
    **_spellings(-math.inf, "-.inf"),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9](_?[0-9])*([eE][-+]?[0-9](_?[0-9])*)?")
_SIGNED_BITS = re.compile(r"0b[-+][01]{1,63}")


def plain(text: str) -> Scalar:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or (text[0] == "." and not _FRACTION.fullmatch(text)):
        return text
    digits = text.replace("_", "")
    if found := _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if found[2] else 0)
        if -(2**63) <= whole < (2**63 if digits[0] == "+" else 2**64):
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(fraction := float(digits)):
        return fraction
    return int(digits[2:], 2) if _SIGNED_BITS.fullmatch(digits) else text


def number(value: float) -> int | float:
    """A number as kubectl sends it: `1e5` and `3.0` reach the server as integers."""
    if not math.isfinite(value):
        raise ValueError("not a number that JSON can hold; put it in quotes")
    return int(value) if value.is_integer() and abs(value) < 2**63 else value


def key(value: object) -> str:
    """A mapping's key, which JSON needs as text."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool) or (isinstance(value, int) and value < 2**63):
        return str(value).lower()
    if isinstance(value, float):
        with suppress(OverflowError, ValueError):
            return _as_float32(value)
    raise ValueError("not usable as a key; put it in quotes")


def _as_float32(value: float) -> str:
    """The fewest digits that name it as a 32-bit number, which is how Go prints it."""
    bits = struct.pack("f", value)
    forms = (f"{struct.unpack('f', bits)[0]:.{digits}e}" for digits in range(9))
    shortest = next(form for form in forms if struct.pack("f", float(form)) == bits)
    return f"{Decimal(shortest):f}" if -4 <= int(shortest.partition("e")[2]) < 6 else shortest
