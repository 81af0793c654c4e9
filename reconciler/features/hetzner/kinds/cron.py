"""Cron schedules in the dialect of robfig/cron v3, with which Karpenter reads a budget's."""

import re
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple

import attrs

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# robfig/cron gives up after this many years.
_HORIZON = 5
_TERM = re.compile(r"(?:(?P<all>[*?])|(?P<first>\+?\w+)(?:-(?P<last>\+?\w+))?)(?:/(?P<step>.+))?")
_NUMBER = re.compile(r"\+?[0-9]{1,18}")


class _Unit(NamedTuple):
    noun: str
    lowest: int
    highest: int
    names: str = ""

    def value(self, word: str) -> int:
        if word.lower() in (names := self.names.split()):
            return self.lowest + names.index(word.lower())
        if _NUMBER.fullmatch(word) and self.lowest <= int(word) <= self.highest:
            return int(word)
        raise ValueError(f"{self.noun} {word!r} is not within {self.lowest}-{self.highest}")


_UNITS = (
    _Unit("minute", 0, 59),
    _Unit("hour", 0, 23),
    _Unit("day of month", 1, 31),
    _Unit("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Unit("weekday", 0, 6, "sun mon tue wed thu fri sat"),
)


class _Field(NamedTuple):
    values: tuple[int, ...]
    """In ascending order."""
    wildcard: bool
    """Whether a term is `*` or `?` with no step above 1."""


@attrs.frozen
class Schedule:
    minutes: _Field
    hours: _Field
    days: _Field
    months: _Field
    weekdays: _Field

    def next_after(self, moment: datetime) -> datetime | None:
        """The first hit later than `moment`, in UTC. None for a date such as 30 February."""
        day = moment.astimezone(UTC).date()
        last_year = day.year + _HORIZON
        while day.year <= last_year:
            if day.month not in self.months.values:
                day = (day.replace(day=1) + timedelta(days=31)).replace(day=1)
                continue
            for hour in self.hours.values if self._fires_on(day) else ():
                for minute in self.minutes.values:
                    if (hit := datetime.combine(day, time(hour, minute), UTC)) > moment:
                        return hit
            day += timedelta(days=1)
        return None

    def _fires_on(self, day: date) -> bool:
        matches = day.day in self.days.values, day.isoweekday() % 7 in self.weekdays.values
        return all(matches) if self.days.wildcard or self.weekdays.wildcard else any(matches)


@lru_cache(maxsize=256)
def parse(text: str) -> Schedule:
    """Raises `ValueError`, which names the field that is wrong."""
    fields = _MACROS.get(text.strip(), text).split()
    if len(fields) != len(_UNITS):
        raise ValueError("it needs five fields")
    return Schedule(*map(_field, fields, _UNITS))


def _field(text: str, unit: _Unit) -> _Field:
    values: set[int] = set()
    wildcard = False
    for term in filter(None, text.split(",")):
        if not (found := _TERM.fullmatch(term)):
            raise ValueError(f"{unit.noun} {term!r} is not a value, a range or *")
        if not _NUMBER.fullmatch(found["step"] or "1") or not (step := int(found["step"] or 1)):
            raise ValueError(f"the step of {unit.noun} {term!r} is not a positive number")
        first = unit.lowest if found["all"] else unit.value(found["first"])
        if found["last"]:
            last = unit.value(found["last"])
        else:
            last = unit.highest if found["all"] or found["step"] else first
        if first > last:
            raise ValueError(f"{unit.noun} {term!r} runs backwards")
        values.update(range(first, last + 1, step))
        wildcard |= bool(found["all"]) and step == 1
    return _Field(tuple(sorted(values)), wildcard)
