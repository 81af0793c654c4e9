"""Spans over OTLP. Until an endpoint is configured, OpenTelemetry is not even imported."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from reconciler.settings import BadSettings, Settings, boolean, choice, setting, settings_class
from reconciler.telemetry.spans import Attributes, Span, current

if TYPE_CHECKING:
    from reconciler.telemetry.otlp import Pipeline

# A hung collector blocks the SDK's shutdown for 30 s, longer than a pod's grace.
_FLUSH_SECONDS = 2.0
_protocol = choice("http/protobuf", "grpc")


@settings_class
class TraceSettings(Settings):
    """The standard variables that decide what we build; the SDK reads the others itself."""

    disabled: bool = setting("OTEL_SDK_DISABLED", boolean, "false")
    exporter: str = setting("OTEL_TRACES_EXPORTER", choice("otlp", "none"), "otlp")
    endpoint: str | None = setting("OTEL_EXPORTER_OTLP_ENDPOINT", str)
    traces_endpoint: str | None = setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", str)
    protocol: str = setting("OTEL_EXPORTER_OTLP_PROTOCOL", _protocol, "http/protobuf")
    traces_protocol: str | None = setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", _protocol)

    @property
    def enabled(self) -> bool:
        wanted = not self.disabled and self.exporter == "otlp"
        return wanted and bool(self.traces_endpoint or self.endpoint)

    @property
    def grpc(self) -> bool:
        return (self.traces_protocol or self.protocol) == "grpc"

    def problems(self, *, serving: bool) -> Iterator[str]:
        url = self.traces_endpoint or self.endpoint or ""
        if self.enabled and not self.grpc and not _is_http(url):
            name = "TRACES_ENDPOINT" if self.traces_endpoint else "ENDPOINT"
            yield f"OTEL_EXPORTER_OTLP_{name}: expected a URL such as http://collector:4318"


def _is_http(url: str) -> bool:
    try:
        return urlsplit(url).scheme in ("http", "https")
    except ValueError:
        return False


_NO_SPAN = nullcontext()
_pipeline: "Pipeline | None" = None


def configure(settings: TraceSettings) -> None:
    global _pipeline
    if not settings.enabled:
        return
    from reconciler.telemetry.otlp import Pipeline

    try:
        _pipeline = Pipeline(grpc=settings.grpc)
    except Exception as error:
        raise BadSettings([f"OTEL_*: the OpenTelemetry SDK refused them: {error}"]) from error


def shutdown() -> None:
    if _pipeline is not None:
        flush = threading.Thread(target=_pipeline.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_SECONDS)


def span(
    name: str, attributes: Attributes, *, outbound: bool = True
) -> AbstractContextManager[object]:
    """A span under the current one. An exception marks it failed, by its type alone."""
    return _NO_SPAN if _pipeline is None else Span(_pipeline, name, attributes, outbound)


def child_span(name: str, attributes: Attributes) -> AbstractContextManager[object]:
    """As `span`, but only within a trace: Lease renewals and lists would be noise."""
    return _NO_SPAN if current.get() is None else span(name, attributes)


def annotate(key: str, value: str | int) -> None:
    """Add an attribute to the current span."""
    if (within := current.get()) is not None:
        within.attributes[key] = value


def mark_failed(error: BaseException) -> None:
    """Mark the current span failed, for an error that is handled within it."""
    if (within := current.get()) is not None:
        within.fail(error)


def current_ids() -> tuple[int, int] | None:
    """The trace and the span that we are in."""
    within = current.get()
    return None if within is None else (within.trace_id, within.span_id)
