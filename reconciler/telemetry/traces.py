"""Spans over OTLP. Until an endpoint is configured, OpenTelemetry is not even imported."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import urlsplit

from reconciler import __version__
from reconciler.settings import BadSettings, Settings, boolean, choice, setting, settings_class

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SpanExporter
    from opentelemetry.trace import Tracer

Attributes = Mapping[str, str | int | bool]

# A hung collector blocks the provider's shutdown for 30 s, longer than a pod's grace.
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


class Span(Protocol):
    def set_attribute(self, key: str, value: Any) -> None: ...


class _NoSpan:
    def set_attribute(self, key: str, value: Any) -> None:
        pass


_NO_SPAN: AbstractContextManager[Span] = nullcontext(_NoSpan())
_provider: "TracerProvider | None" = None
_tracer: "Tracer | None" = None


def configure(settings: TraceSettings) -> None:
    global _provider, _tracer
    if not settings.enabled:
        return
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    ours = Resource.create({"service.name": "reconciler", "service.version": __version__})
    try:
        resource = ours.merge(OTELResourceDetector().detect())
        _provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        _provider.add_span_processor(BatchSpanProcessor(_exporter(settings)))
    except Exception as error:
        raise BadSettings([f"OTEL_*: the OpenTelemetry SDK refused them: {error}"]) from error
    _tracer = _provider.get_tracer("reconciler", __version__)


def _exporter(settings: TraceSettings) -> "SpanExporter":
    if settings.grpc:
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        return grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return http.OTLPSpanExporter()


def shutdown() -> None:
    if _provider is not None:
        flush = threading.Thread(target=_provider.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_SECONDS)


def span(
    name: str, attributes: Attributes | None = None, *, outbound: bool = True
) -> AbstractContextManager[Span]:
    """A span under the current one. An exception marks it failed, by its type alone."""
    return _NO_SPAN if _tracer is None else _span(_tracer, name, attributes, outbound)


def child_span(name: str, attributes: Attributes) -> AbstractContextManager[Span]:
    """As `span`, but only within a trace: Lease renewals and lists would be noise."""
    return span(name, attributes) if current_ids() else _NO_SPAN


@contextmanager
def _span(
    tracer: "Tracer", name: str, attributes: Attributes | None, outbound: bool
) -> Iterator[Span]:
    from opentelemetry.trace import SpanKind, StatusCode

    with tracer.start_as_current_span(
        name,
        kind=SpanKind.CLIENT if outbound else SpanKind.INTERNAL,
        attributes=attributes,
        # An exception's text can quote whatever was being handled.
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield current
        except Exception as error:
            current.set_status(StatusCode.ERROR, type(error).__name__)
            raise


def mark_failed(error: BaseException) -> None:
    """Mark the current span failed, for an error that is handled within it."""
    if _tracer is not None:
        from opentelemetry.trace import StatusCode, get_current_span

        get_current_span().set_status(StatusCode.ERROR, type(error).__name__)


def current_ids() -> tuple[int, int] | None:
    """The trace and the span that we are in."""
    if _tracer is None:
        return None
    from opentelemetry.trace import get_current_span

    context = get_current_span().get_span_context()
    return (context.trace_id, context.span_id) if context.is_valid else None
