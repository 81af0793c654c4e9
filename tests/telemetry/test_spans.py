import asyncio
import contextlib

import pytest

from fakes.collector import FakeCollector
from reconciler import __version__
from reconciler.settings import read
from reconciler.telemetry import traces


@pytest.fixture
def tracing(monkeypatch):
    """A collector, which holds every span once the block has ended."""

    @contextlib.asynccontextmanager
    async def start(**env):
        async with FakeCollector() as collector:
            env |= collector.environment()
            for name, value in env.items():
                monkeypatch.setenv(name, value)
            monkeypatch.setattr(traces, "_tracing", None)
            monkeypatch.setattr(traces, "_FLUSH_SECONDS", 60)
            traces.configure(read(traces.TraceSettings, env))
            yield collector
            await asyncio.to_thread(traces.shutdown)

    return start


async def test_a_failure_is_recorded_by_its_type_alone(tracing):
    async with tracing() as collector:
        with traces.span("handled", {}, outbound=False):
            with pytest.raises(KeyError), traces.child_span("raised", {}):
                raise KeyError("hunter2")
            with pytest.raises(asyncio.CancelledError), traces.child_span("cancelled", {}):
                raise asyncio.CancelledError
            traces.mark_failed(ValueError("hunter2"))

    assert [(s.name, s.kind, s.status, s.status_message, s.events) for s in collector.spans] == [
        ("raised", "CLIENT", "ERROR", "KeyError", ()),
        ("cancelled", "CLIENT", "UNSET", "", ()),
        ("handled", "INTERNAL", "ERROR", "ValueError", ()),
    ]
    assert "hunter2" not in repr(collector.spans)


async def test_a_call_outside_a_trace_makes_no_span(tracing):
    async with tracing() as collector:
        with traces.child_span("GET leases", {}):
            traces.annotate("code", 200)
            assert traces.current_ids() is None
    assert collector.spans == []


async def test_the_resource_names_the_pod_and_the_users_attributes_win(tracing):
    async with tracing(
        OTEL_K8S_POD_NAME="pod",
        OTEL_K8S_NAMESPACE_NAME="namespace",
        OTEL_K8S_NODE_NAME="node",
        OTEL_RESOURCE_ATTRIBUTES="k8s.node.name=mine,team=platform",
    ) as collector:
        with traces.span("reconcile", {}):
            pass

    expected = {
        "service.name": "reconciler",
        "service.version": __version__,
        "k8s.pod.name": "pod",
        "k8s.namespace.name": "namespace",
        "k8s.node.name": "mine",
        "team": "platform",
    }
    assert expected.items() <= collector.spans[0].resource.items()


@pytest.mark.parametrize(
    ("sampler", "fewest", "most"),
    [
        ("always_off", 0, 0),
        ("traceidratio", 40, 160),
        ("parentbased_traceidratio", 40, 160),
        ("parentbased_always_on", 400, 400),
    ],
)
async def test_the_sampler_keeps_or_drops_a_trace_whole(tracing, sampler, fewest, most):
    async def reconcile():
        with traces.span("reconcile", {}):
            await asyncio.sleep(0)
            with traces.child_span("call", {}):
                assert traces.current_ids()

    async with tracing(OTEL_TRACES_SAMPLER=sampler, OTEL_TRACES_SAMPLER_ARG="0.25") as collector:
        await asyncio.gather(*(reconcile() for _ in range(400)))

    roots = [span for span in collector.spans if span.parent_id is None]
    assert fewest <= len(roots) <= most
    assert len(collector.spans) == 2 * len(roots)
    for root in roots:
        assert [child.trace_id for child in collector.children(root)] == [root.trace_id]
