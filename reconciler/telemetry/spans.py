"""A span as a plain record.

The SDK's tracer spends some 170 µs of the event loop's time on a span, a fifth of what an API
call costs us, on locks, events and links that we do not use.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from random import getrandbits
from time import time_ns
from typing import Protocol, Self

Attributes = Mapping[str, str | int]

current: "ContextVar[Span | None]" = ContextVar("span", default=None)


class Sink(Protocol):
    def samples(self, trace_id: int, name: str) -> bool:
        """Asked once per trace."""

    def take(self, span: "Span") -> None:
        """Called as a sampled span ends, in any thread."""


class Span:
    def __init__(self, sink: Sink, name: str, attributes: Attributes, outbound: bool) -> None:
        parent = current.get()
        self.name = name
        self.attributes = dict(attributes)
        self.outbound = outbound
        self.failure = ""
        self.span_id = getrandbits(64) or 1
        self.parent_id = parent.span_id if parent else 0
        self.trace_id: int = parent.trace_id if parent else getrandbits(128) or 1
        self.sampled: bool = parent.sampled if parent else sink.samples(self.trace_id, name)
        self._sink = sink

    def fail(self, error: BaseException) -> None:
        # An exception's text can quote whatever was being handled.
        self.failure = type(error).__name__

    def __enter__(self) -> Self:
        self._outer = current.set(self)
        self.started = time_ns()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.ended = time_ns()
        current.reset(self._outer)
        del self._outer  # It holds the whole context, for as long as the span is queued.
        if isinstance(error, Exception):
            self.fail(error)
        if self.sampled:
            self._sink.take(self)
