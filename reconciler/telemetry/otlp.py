"""All that touches OpenTelemetry. `traces` imports it once an endpoint is set."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import SpanKind, StatusCode, get_current_span

from reconciler import __version__


class Tracing:
    """Set up by the standard `OTEL_*` variables, whose resource attributes override `resource`."""

    def __init__(self, resource: Mapping[str, str], *, grpc: bool) -> None:
        merged = Resource.create(resource).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=merged, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_exporter(grpc=grpc)))
        self._tracer = self._provider.get_tracer("reconciler", __version__)

    @contextmanager
    def span(
        self, name: str, attributes: Mapping[str, str | int], *, outbound: bool
    ) -> Iterator[None]:
        with self._tracer.start_as_current_span(
            name,
            kind=SpanKind.CLIENT if outbound else SpanKind.INTERNAL,
            attributes=attributes,
            # Both would record the exception's text, which can quote a Secret.
            record_exception=False,
            set_status_on_exception=False,
        ):
            try:
                yield
            except Exception as error:
                self.mark_failed(error)
                raise

    def annotate(self, key: str, value: str | int) -> None:
        get_current_span().set_attribute(key, value)

    def mark_failed(self, error: BaseException) -> None:
        get_current_span().set_status(StatusCode.ERROR, type(error).__name__)

    def current_ids(self) -> tuple[int, int] | None:
        context = get_current_span().get_span_context()
        return (context.trace_id, context.span_id) if context.is_valid else None

    def shutdown(self) -> None:
        self._provider.shutdown()


def _exporter(*, grpc: bool) -> SpanExporter:
    # Each takes memory and time to import, so only the one that is used.
    if grpc:
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter()
