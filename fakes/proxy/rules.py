"""Which fault meets which request, and how often."""

import enum
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from fakes.changes import PATIENCE, Changes
from fakes.proxy.request import Request


class Fault(enum.Enum):
    HOLD = enum.auto()
    ANSWER = enum.auto()
    BEFORE_WRITE = enum.auto()
    AFTER_WRITE = enum.auto()
    LOSE_REPLY = enum.auto()
    HOLD_EVENTS = enum.auto()
    DROP_EVENTS = enum.auto()
    INJECT = enum.auto()
    END = enum.auto()
    CUT = enum.auto()
    CUT_MID_LINE = enum.auto()
    GO_SILENT = enum.auto()


@attrs.define(eq=False)
class Rule:
    """The handle of a fault. As a context manager it is removed on leaving."""

    fault: Fault
    matches: Callable[[Request], bool] = attrs.field(repr=False)
    times: int | None
    detail: Any = attrs.field(repr=False)
    _changes: Changes = attrs.field(repr=False)
    hits: list[Request] = attrs.field(factory=list, init=False)
    removed: bool = attrs.field(default=False, init=False)

    @property
    def fired(self) -> int:
        return len(self.hits)

    async def wait(self, count: int | None = None, *, timeout: float = PATIENCE) -> Request:
        """Wait until it has fired `count` times (by default `times`); return that request."""
        wanted = count or self.times or 1
        await self._changes.until(
            lambda: self.fired >= wanted,
            timeout,
            lambda: f"{self.fault.name} fired {self.fired} of {wanted} times",
        )
        return self.hits[wanted - 1]

    def remove(self) -> None:
        """Fire no more, and let go of whatever is held."""
        self.removed = True
        self._changes.notify()

    release = remove

    def __enter__(self) -> "Rule":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def applies_to(self, request: Request) -> bool:
        spent = self.times is not None and self.fired >= self.times
        return not self.removed and not spent and self.matches(request)

    def fire(self, request: Request) -> None:
        self.hits.append(request)
        self._changes.notify()


@attrs.define
class Ledger:
    """What the proxy, its open watches and the test share."""

    requests: list[Request] = attrs.field(factory=list)
    watches: list[Request] = attrs.field(factory=list)
    rules: list[Rule] = attrs.field(factory=list)
    changes: Changes = attrs.field(factory=Changes)

    def due(self, fault: Fault, request: Request) -> Iterator[Rule]:
        """The rules of one kind that still apply to a request, oldest first."""
        return (rule for rule in self.rules if rule.fault is fault and rule.applies_to(request))

    def take(self, fault: Fault, request: Request) -> Rule | None:
        if rule := next(self.due(fault, request), None):
            rule.fire(request)
        return rule
