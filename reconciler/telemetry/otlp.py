"""Takes our spans to the collector through the SDK's sampler, batching and exporters.

Only the encoding is ours: filling one message in place takes 9 µs a span, where the SDK's encoder
takes 57. No public method accepts such a message, hence the private names here, and the narrow
version range in pyproject.toml.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import INVALID_SPAN_CONTEXT

from reconciler import __version__
from reconciler.telemetry.spans import Span

_Encode = Callable[[Sequence[Any]], ExportTraceServiceRequest]

_CLIENT, _INTERNAL = trace_pb2.Span.SPAN_KIND_CLIENT, trace_pb2.Span.SPAN_KIND_INTERNAL


class Pipeline:
    """Set up by the standard `OTEL_*` variables."""

    def __init__(self, *, grpc: bool) -> None:
        ours = Resource.create({"service.name": "reconciler", "service.version": __version__})
        resource = ours.merge(OTELResourceDetector().detect())
        self._sampler = TracerProvider(resource=resource, shutdown_on_exit=False).sampler
        encode = Encoder(resource, SpanLimits()).encode
        self._batches = BatchSpanProcessor(_over_grpc(encode) if grpc else _over_http(encode))

    def samples(self, trace_id: int, name: str) -> bool:
        decision = self._sampler.should_sample(None, trace_id, name).decision
        return decision is Decision.RECORD_AND_SAMPLE

    def take(self, span: Span) -> None:
        self._batches._batch_processor.emit(span)  # type: ignore[arg-type]

    def shutdown(self) -> None:
        self._batches.shutdown()  # type: ignore[no-untyped-call]


class Encoder:
    def __init__(self, resource: Resource, limits: SpanLimits) -> None:
        self._envelope = _envelope(resource)
        self._limits = limits

    def encode(self, spans: Sequence[Span]) -> ExportTraceServiceRequest:
        most, longest = self._limits.max_span_attributes, self._limits.max_span_attribute_length
        request = ExportTraceServiceRequest()
        request.CopyFrom(self._envelope)
        add = request.resource_spans[0].scope_spans[0].spans.add
        for span in spans:
            message = add(
                trace_id=span.trace_id.to_bytes(16),
                span_id=span.span_id.to_bytes(8),
                parent_span_id=span.parent_id.to_bytes(8) if span.parent_id else None,
                name=span.name,
                kind=_CLIENT if span.outbound else _INTERNAL,
                start_time_unix_nano=span.started,
                end_time_unix_nano=span.ended,
                flags=trace_pb2.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK,
            )
            if span.failure:
                message.status.code = trace_pb2.Status.STATUS_CODE_ERROR
                message.status.message = span.failure
            for key, value in islice(span.attributes.items(), most):
                if isinstance(value, str):
                    message.attributes.add(key=key).value.string_value = value[:longest]
                else:
                    message.attributes.add(key=key).value.int_value = value
            message.dropped_attributes_count = len(span.attributes) - len(message.attributes)
        return request


def _envelope(resource: Resource) -> ExportTraceServiceRequest:
    """A request with the resource and the scope, and no span."""
    scope = InstrumentationScope("reconciler", __version__)
    blank = ReadableSpan("", INVALID_SPAN_CONTEXT, resource=resource, instrumentation_scope=scope)
    request = encode_spans([blank])
    del request.resource_spans[0].scope_spans[0].spans[:]
    return request


def _over_grpc(encode: _Encode) -> SpanExporter:
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

    class Exporter(OTLPSpanExporter):
        def _translate_data(self, data: Sequence[Any]) -> ExportTraceServiceRequest:
            return encode(data)

    return Exporter()


def _over_http(encode: _Encode) -> SpanExporter:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    class Exporter(OTLPSpanExporter):
        def export(self, spans: Sequence[Any]) -> SpanExportResult:
            sent = self._client.export(encode(spans).SerializeToString())
            return SpanExportResult.SUCCESS if sent.success else SpanExportResult.FAILURE

    return Exporter()
