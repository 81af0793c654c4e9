"""Structured logs on standard error. Messages are constant; what varies is a field."""

import logging
import re
import sys
import time
from contextvars import ContextVar
from typing import Any, TextIO, cast

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor

from reconciler.telemetry import traces
from reconciler.telemetry.outlet import Outlet

log: FilteringBoundLogger = structlog.get_logger()

fields: ContextVar[dict[str, str] | None] = ContextVar("log_fields", default=None)
"""Added to every line logged in this context: the controller and the object at hand."""


def _add_context(_logger: Any, _method: str, entry: EventDict) -> EventDict:
    for key, value in (fields.get() or {}).items():
        entry.setdefault(key, value)
    if ids := traces.current_ids():
        entry["trace_id"], entry["span_id"] = f"{ids[0]:032x}", f"{ids[1]:016x}"
    return entry


def _without_credentials(record: logging.LogRecord) -> str:
    # This logger quotes the entry of OTEL_EXPORTER_OTLP_HEADERS that it cannot parse.
    text = str(record.msg) if record.name == "opentelemetry.util.re" else record.getMessage()
    return re.sub(r"://[^/\s]*@", "://", text)


class _Libraries(logging.Handler):
    """Passes libraries' records on, each call site once a minute: a dead collector is loud."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[tuple[str, int], float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        site, now = (record.pathname, record.lineno), time.monotonic()
        if now >= self._quiet_until.get(site, 0):
            self._quiet_until[site] = now + 60
            log.log(
                logging.ERROR if record.levelno >= logging.ERROR else logging.WARNING,
                "a library reported a problem",
                library=record.name,
                message=_without_credentials(record),
                exc_info=record.exc_info,
            )


def configure(level: str, style: str | None, outlet: Outlet | None = None) -> None:
    """Set up the log. Without an outlet, a line waits until standard error takes it."""
    renderer: Processor
    if style == "console" or (style is None and sys.stderr.isatty()):
        # As reprs, fields cannot carry an escape sequence to the terminal.
        renderer = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(),
            repr_native_str=True,
            exception_formatter=structlog.dev.plain_traceback,
        )
    else:
        renderer = structlog.processors.JSONRenderer(default=str)
    structlog.configure(
        processors=[
            _add_context,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            _exception_as_field,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(cast(TextIO, outlet or sys.stderr)),
        cache_logger_on_first_use=True,
    )
    # Whatever our level: at DEBUG the HTTP libraries print bodies, Secrets included.
    logging.basicConfig(handlers=[_Libraries()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)


def _exception_as_field(_logger: Any, _method: str, entry: EventDict) -> EventDict:
    # The console renderer prints a key named `exception` raw.
    if "exception" in entry:
        entry["traceback"] = entry.pop("exception")
    return entry
