import asyncio

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context

from fakes.collector import FakeCollector
from reconciler import __version__
from reconciler.settings import read
from reconciler.telemetry import traces
from reconciler.telemetry.otlp import Encoder
from reconciler.telemetry.spans import Span


class Kept(list):
    take = list.append

    def samples(self, trace_id, name):
        return True


class SameIds(IdGenerator):
    def __init__(self, *spans):
        self._trace_id, self._span_ids = spans[0].trace_id, (span.span_id for span in spans)

    def generate_trace_id(self):
        return self._trace_id

    def generate_span_id(self):
        return next(self._span_ids)


@pytest.mark.parametrize(
    "limits", [{}, {"max_span_attributes": 2}, {"max_span_attribute_length": 3}], ids=str
)
def test_spans_are_encoded_as_the_sdk_would(limits):
    attributes = {"name": "żółw-1", "namespace": "", "code": 503}
    resource, limits, kept = Resource({"service.name": "mine"}), SpanLimits(**limits), Kept()
    with (
        Span(kept, "reconcile", attributes, outbound=False) as outer,
        pytest.raises(KeyError),
        Span(kept, "GET pods", {}, outbound=True) as inner,
    ):
        raise KeyError("a secret")

    provider = TracerProvider(
        resource=resource, span_limits=limits, id_generator=SameIds(outer, inner)
    )
    start = provider.get_tracer("reconciler", __version__).start_span
    parent = start("reconcile", attributes=attributes, start_time=outer.started)
    child = start(
        "GET pods", set_span_in_context(parent), SpanKind.CLIENT, start_time=inner.started
    )
    child.set_status(StatusCode.ERROR, "KeyError")
    child.end(inner.ended)
    parent.end(outer.ended)
    expected = encode_spans([child, parent])
    expected.resource_spans[0].scope_spans[0].spans[1].ClearField("status")  # Empty, so unset.

    assert Encoder(resource, limits).encode(kept) == expected


@pytest.mark.parametrize(
    ("sampler", "fewest", "most"),
    [("always_off", 0, 0), ("traceidratio", 40, 160), ("parentbased_always_on", 400, 400)],
)
async def test_the_sampler_keeps_or_drops_a_trace_whole(monkeypatch, sampler, fewest, most):
    async def reconcile():
        with traces.span("reconcile", {}):
            await asyncio.sleep(0)
            with traces.child_span("call", {}):
                assert traces.current_ids()

    async with FakeCollector() as collector:
        env = {"OTEL_TRACES_SAMPLER": sampler, "OTEL_TRACES_SAMPLER_ARG": "0.25"}
        for name, value in (env | collector.environment()).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(traces, "_pipeline", None)
        monkeypatch.setattr(traces, "_FLUSH_SECONDS", 60)
        traces.configure(read(traces.TraceSettings, collector.environment()))
        await asyncio.gather(*(reconcile() for _ in range(400)))
        await asyncio.to_thread(traces.shutdown)

    roots = [span for span in collector.spans if span.parent_id is None]
    assert fewest <= len(roots) <= most
    assert len(collector.spans) == 2 * len(roots)
    for root in roots:
        assert [child.trace_id for child in collector.children(root)] == [root.trace_id]
