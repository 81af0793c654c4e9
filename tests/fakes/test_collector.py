import asyncio

import aiohttp
import pytest
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc
from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from fakes.collector import FakeCollector, SpanEvent

EXPORTERS = {"http/protobuf": over_http.OTLPSpanExporter, "grpc": over_grpc.OTLPSpanExporter}
ATTRIBUTES = {"text": "näme", "count": 3, "ratio": 0.5, "flag": False, "list": ["a", "b"]}


@pytest.fixture
async def collector():
    async with FakeCollector() as collector:
        yield collector


@pytest.fixture(params=EXPORTERS)
def protocol(request, collector, monkeypatch):
    for name, value in collector.environment(request.param).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "60")
    return request.param


@pytest.fixture
def finished():
    memory = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource({"service.name": "sut"}), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(memory))
    tracer = provider.get_tracer("test")
    with (
        tracer.start_as_current_span("parent", attributes=ATTRIBUTES),
        tracer.start_as_current_span("child", kind=SpanKind.CLIENT) as child,
    ):
        child.add_event("retry", {"attempt": 2})
        child.set_status(StatusCode.ERROR, "refused")
    return memory.get_finished_spans()


async def export(protocol, spans):
    exporter = EXPORTERS[protocol]()
    try:
        return await asyncio.to_thread(exporter.export, spans)
    finally:
        exporter.shutdown()


@pytest.mark.parametrize("gzip", [False, True])
async def test_decodes_what_a_real_exporter_sends(collector, protocol, finished, gzip, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "X-Tenant=blue")
    if gzip:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")

    assert await export(protocol, finished) is SpanExportResult.SUCCESS

    [parent] = await collector.wait_for(lambda span: span.name == "parent")
    [child] = collector.children(parent)
    sent = finished[0].context
    assert (child.trace_id, child.span_id) == (f"{sent.trace_id:032x}", f"{sent.span_id:016x}")
    assert (child.kind, child.status, child.status_message) == ("CLIENT", "ERROR", "refused")
    assert child.events == (SpanEvent("retry", {"attempt": 2}),)
    assert (parent.parent_id, parent.kind, parent.status) == (None, "INTERNAL", "UNSET")
    assert parent.attributes == ATTRIBUTES
    assert parent.resource == {"service.name": "sut"}
    assert (parent.protocol, parent.headers["x-tenant"]) == (protocol, "blue")
    if protocol == "http/protobuf":
        assert parent.headers.get("content-encoding") == ("gzip" if gzip else None)


async def test_a_hung_collector_answers_only_once_resumed(collector, protocol, finished):
    collector.hang()
    exporting = asyncio.create_task(export(protocol, finished))
    await collector.wait_for_exports()
    with pytest.raises(TimeoutError, match="fewer than 1 such spans"):
        await collector.wait_for(timeout=0.2)
    assert not exporting.done()

    collector.resume()
    assert await exporting is SpanExportResult.SUCCESS
    assert len(collector.spans) == 2


@pytest.mark.parametrize(
    ("content_type", "status"), [("application/json", 415), ("application/x-protobuf", 400)]
)
async def test_refuses_what_is_not_otlp(collector, content_type, status):
    url, headers = f"{collector.http_url}/v1/traces", {"Content-Type": content_type}
    async with aiohttp.request("POST", url, data=b"{not otlp", headers=headers) as response:
        assert response.status == status
    assert collector.spans == []
