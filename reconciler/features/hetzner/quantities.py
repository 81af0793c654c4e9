"""Kubernetes resource quantities, for limits and capacity."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal

_BINARY = {f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)}
_DECIMAL = ("n", "u", "m", "", "k", "M", "G", "T", "P", "E")
_SCALES = _BINARY | {unit: Decimal(1000) ** power for power, unit in enumerate(_DECIMAL, -3)}
_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)([A-Za-z]*)", re.ASCII)


def parse(quantity: str | int) -> Decimal:
    found = _QUANTITY.fullmatch(str(quantity))
    if not found or found[2] not in _SCALES:
        raise ValueError(f"{quantity!r} is not a quantity")
    return Decimal(found[1]) * _SCALES[found[2]]


def show(amount: Decimal) -> str:
    if amount != int(amount):
        return f"{int(amount * 1000)}m"
    for unit, scale in reversed(_BINARY.items()):
        if amount >= 2**20 and amount % scale == 0:
            return f"{int(amount / scale)}{unit}"
    return str(int(amount))


def total(each: Iterable[Mapping[str, str | int]]) -> dict[str, Decimal]:
    sums: dict[str, Decimal] = {}
    for resources in each:
        for name, quantity in resources.items():
            sums[name] = sums.get(name, 0) + parse(quantity)
    return sums
