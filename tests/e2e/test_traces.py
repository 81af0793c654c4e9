import pytest

from fakes.cluster.install import NAMESPACE, build
from fakes.collector import FakeCollector
from fakes.proxy import FaultProxy
from reconciler.commands.deployment import read_deployment
from reconciler.kube.credentials import Credentials
from reconciler.kube.objects import Key
from reconciler.wiring import Configuration, connect
from tests.e2e.hypervisors.builders import node, synced

PROMPT = {"OTEL_BSP_SCHEDULE_DELAY": "50"}


@pytest.fixture
async def collector(crds):
    await crds("hypervisor")
    async with FakeCollector() as collector:
        yield collector


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
async def test_a_reconcile_is_a_span_with_a_child_per_call_and_logs_carry_its_id(
    plane, kube, collector, start_service, protocol
):
    env = collector.environment(protocol) | PROMPT | {"RECONCILER_LOG_LEVEL": "debug"}
    env |= {"OTEL_SERVICE_NAME": "mine", "OTEL_EXPORTER_OTLP_HEADERS": "x-team=platform"}
    async with FaultProxy(plane) as proxy:
        proxy.on(subresource="status").answer(500)
        service = await start_service("hypervisors", env=env, server=proxy.url)
        await kube.create(node("a"))
        await synced(kube, "a")
        assert await service.stop() == 0

    (failed,) = (span for span in collector.spans if span.attributes.get("result") == "error")
    assert (failed.name, failed.status, failed.protocol) == (
        "reconcile hypervisors",
        "ERROR",
        protocol,
    )
    assert failed.attributes == {
        "controller": "hypervisors",
        "kind": "Node",
        "namespace": "",
        "name": "a",
        "result": "error",
    }
    assert (failed.resource["service.name"], failed.headers["x-team"]) == ("mine", "platform")
    calls = collector.children(failed)
    assert [(c.name, c.kind, c.attributes["http.response.status_code"]) for c in calls] == [
        ("POST hypervisors", "CLIENT", 201),
        ("PATCH hypervisors", "CLIENT", 500),
    ]
    assert {span.name for span in collector.spans if not span.parent_id} == {failed.name}
    (line,) = service.logs(event="reconcile failed")
    assert (line["trace_id"], line["name"]) == (failed.trace_id, "a")
    assert service.token not in service.log.read_text() + repr(collector.spans)


async def test_a_hung_collector_stops_neither_reconciles_nor_shutdown(
    kube, collector, start_service
):
    collector.hang()
    env = collector.environment("http/protobuf") | PROMPT | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
    service = await start_service("hypervisors", env=env)
    await kube.create(node("a"))
    await collector.wait_for_exports()
    await kube.create(node("b"))
    await synced(kube, "b")
    service.signal(15)
    assert await service.exited(timeout=25) == 0


@pytest.mark.parametrize(
    ("env", "warning"),
    [
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "the SDK refused them"),
        ({"OTEL_EXPORTER_OTLP_HEADERS": "Authorization: Bearer hunter2"}, "Header format invalid"),
    ],
)
@pytest.mark.slow
async def test_what_the_sdk_cannot_read_is_a_warning_that_holds_no_credential(
    kube, collector, start_service, env, warning
):
    service = await start_service("hypervisors", env=collector.environment("http/protobuf") | env)
    await kube.create(node("a"))
    await synced(kube, "a")
    assert await service.stop() == 0
    assert warning in service.log.read_text()
    assert "hunter2" not in service.log.read_text()


async def test_the_deployment_names_the_pod_in_variables_that_nothing_warns_about(plane, kube):
    (deployment,) = (each for each in build("hypervisors") if each["kind"] == "Deployment")
    variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    env = {v["name"]: v.get("value") or v["valueFrom"]["fieldRef"]["fieldPath"] for v in variables}
    assert "OTEL_RESOURCE_ATTRIBUTES" not in env  # That one is the user's.
    configuration = Configuration.read(env, serving=True)
    assert configuration.unknown == ()
    assert {k: v for k, v in configuration.traces.resource.items() if k.startswith("k8s.")} == {
        "k8s.pod.name": "metadata.name",
        "k8s.namespace.name": "metadata.namespace",
        "k8s.node.name": "spec.nodeName",
    }

    deployment["spec"]["replicas"] = 0
    await kube.create(deployment)
    credentials = await Credentials.load({"KUBECONFIG": str(plane.kubeconfig())})
    async with connect(credentials, timeout=30) as api:
        assert (await read_deployment(api, Key(NAMESPACE, "reconciler"), {})).unread == []
