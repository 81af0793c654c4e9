"""The real process: leadership, shutdown, endpoints, and healing without a restart."""

import asyncio
import signal

import pytest

from fakes import everything
from fakes.cluster.install import NAMESPACE, build, install_rights, remove_crds
from fakes.hetzner import FakeHetzner
from fakes.proxy import FaultProxy
from fakes.waiting import eventually
from tests.e2e.hypervisors.builders import AGGREGATES, annotate, node, synced

LEADS = "leader_election_master_status"


@pytest.fixture(autouse=True)
async def _hypervisor_crd(crds):
    await crds("hypervisor")


@pytest.fixture
async def proxy(plane):
    async with FaultProxy(plane) as proxy:
        yield proxy


async def lease(kube):
    return await kube.get("Lease", "reconciler", NAMESPACE)


async def test_sigterm_drains_then_releases_and_the_standby_relists(
    plane, kube, proxy, start_service
):
    async with FaultProxy(plane) as standbys:
        leader = await start_service("hypervisors", server=proxy.url)
        await leader.idle()
        other = {"RECONCILER_HYPERVISORS_SELECTOR": "!other"}
        standby = await start_service("hypervisors", server=standbys.url, env=other)
        assert await standby.metric(LEADS) == 0
        assert await standby.metric("reconciler_leader_differs") == 1
        # So its stores will lack the leader's last writes.
        standbys.on(resource="hypervisors").hold_events()

        slow = proxy.on(method="POST", resource="hypervisors").hold()
        await kube.create(node("a"))
        await slow.wait()
        leader.signal(signal.SIGTERM)
        await eventually(lambda: leader.logs(event="draining"))
        renewals = proxy.on(method="PUT", resource="leases")
        await renewals.seen(len(renewals.requests) + 1)
        assert standbys.on(write=True).requests == []
        slow.release()
        assert await leader.exited() == 0

        *_, last_status, release = (
            r for r in proxy.on(write=True).requests if r.subresource or r is renewals.requests[-1]
        )
        assert (last_status.subresource, last_status.status) == ("status", 200)
        assert release.json["spec"]["holderIdentity"] == ""
        await standby.idle()
        assert standbys.on(write=True, resource="hypervisors").requests == []
        assert (await lease(kube))["spec"]["leaseTransitions"] == 1
        assert await standby.metric("reconciler_leader_differs") == 0


async def test_a_reconcile_that_outlasts_the_drain_is_cancelled(kube, proxy, start_service):
    env = {"RECONCILER_DRAIN_TIMEOUT": "1s"}
    service = await start_service("hypervisors", server=proxy.url, env=env)
    stuck = proxy.on(method="POST", resource="hypervisors").hold()
    await kube.create(node("a"))
    await stuck.wait()
    assert await service.stop() == 0
    assert service.logs(event="cancelling unfinished reconciles")
    assert (await lease(kube))["spec"]["holderIdentity"] == ""


async def test_a_leader_frozen_past_its_lease_starts_no_write_and_exits(kube, proxy, start_service):
    env = {"RECONCILER_LEASE_DURATION": "6s"}
    frozen = await start_service("hypervisors", server=proxy.url, env=env)
    await frozen.idle()
    standby = await start_service("hypervisors", env=env)

    async def freeze(_request):
        frozen.signal(signal.SIGSTOP)

    # It wakes in mid-reconcile, with the status write still to come.
    created = proxy.on(method="POST", resource="hypervisors").after_write(freeze)
    await kube.create(node("a"))
    await created.wait()
    await synced(kube, "a")
    assert await standby.metric(LEADS) == 1
    frozen.signal(signal.SIGCONT)
    assert await frozen.exited() == 1
    assert [r.method for r in proxy.on(write=True, resource="hypervisors").requests] == ["POST"]
    assert await standby.metric(LEADS) == 1


async def test_an_unreachable_server_is_said_once_and_heals(kube, proxy, start_service):
    await proxy.down()
    service = await start_service("hypervisors", server=proxy.url, wait=False)
    await eventually(lambda: service.logs(event="cannot watch a resource; retrying"))

    async def failed_again():
        return await service.metric("reconciler_watch_failures_total", reason="unreachable") >= 4

    await eventually(failed_again)
    ready = await service.get("/readyz")
    assert (ready.status, "no answer from the API server" in ready.text) == (503, True)
    assert (await service.get("/healthz")).status == 200
    assert await service.metric("reconciler_watch_up") == 0
    said = [(line["event"], line.get("resource")) for line in service.logs(level="warning")]
    assert len(said) == len(set(said)) == 3  # The Lease and two streams.

    await proxy.up()
    await kube.create(node("a"))
    await synced(kube, "a")
    await service.ready()


@pytest.mark.expects_forbidden
async def test_a_missing_right_or_crd_is_named_and_heals(kube, crds, start_service):
    await remove_crds(kube, "hypervisor")
    service = await start_service(env={"RECONCILER_HYPERVISORS": "true"}, wait=False)
    await eventually(lambda: len(service.logs(reason="forbidden")) == 2)
    ready = await service.get("/readyz")
    assert (ready.status, 'cannot list resource "nodes"' in ready.text) == (503, True)

    await install_rights(kube, build("hypervisors"))
    await service.ready()
    assert "hypervisors.kvm.cloud.sap is not served" in (await service.get("/readyz")).text
    assert await service.metric("reconciler_controller_blocked") == 1
    await kube.create(node("a"))
    await crds("hypervisor")
    await synced(kube, "a")
    assert (await service.get("/readyz")).text == "ok\n"
    assert (len(service.logs(reason="forbidden")), len(service.logs(reason="absent"))) == (2, 1)


async def test_a_dry_run_reports_and_writes_nothing_not_even_a_lease(plane, kube, start_service):
    mark = plane.audit.mark()
    env = {"RECONCILER_DRY_RUN": "TRUE", "RECONCILER_TYPO": "1", "RECONCILER_TEARDOWN_BUNDLE": "x"}
    service = await start_service("hypervisors", env=env)
    await kube.create(node("a", None, {AGGREGATES: "x"}))
    (line,) = await eventually(lambda: service.logs(event="finding", object="Hypervisor a"))
    assert (line["reason"], line["effect"]) == ("Missing", "create")
    labels = {"feature": "hypervisors", "state": "pending", "reason": "Missing"}
    assert await service.metric("reconciler_findings", **labels) == 1
    assert "Hypervisor a\tpending\tMissing" in (await service.cli("status")).stdout

    await kube.delete("Node", "a")
    await eventually(lambda: service.logs(event="finding cleared", object="Hypervisor a"))
    assert await service.metric("reconciler_findings", **labels) == 0
    assert await service.stop() == 0
    everything = plane.audit.since(mark, user=service.user)
    assert {entry.verb for entry in everything} == {"get", "list", "watch"}
    # It was `status` that listed the Events.
    assert {entry.resource for entry in everything} == {"", "events", "nodes", "hypervisors"}
    assert service.logs(event="ignoring unknown variables")[0]["variables"] == ["RECONCILER_TYPO"]


async def test_one_malformed_object_is_reported_and_stops_no_other(kube, start_service):
    name = "hypervisors.kvm.cloud.sap"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    path = "/spec/versions/0/schema/openAPIV3Schema"
    await kube.patch(
        "CustomResourceDefinition", name, [{"op": "add", "path": path, "value": anything}]
    )
    odd = {"apiVersion": "kvm.cloud.sap/v1", "kind": "Hypervisor", "metadata": {"name": "odd"}}

    async def accepted():
        created = await asyncio.gather(
            kube.create(odd | {"spec": {"aggregates": 5}}), return_exceptions=True
        )
        return isinstance(created[0], dict)

    await eventually(accepted)
    for each in ("odd", "fine"):
        await kube.create(node(each, None, {AGGREGATES: "a"}))
    service = await start_service("hypervisors")
    await synced(kube, "fine")
    assert await service.metric("reconciler_undecodable_objects") == 1
    (finding,) = (await service.cli("status", "-o", "json")).json()["features"][0]["findings"]
    assert (finding["name"], finding["state"]) == ("odd", "invalid")
    assert "$.spec.aggregates" in finding["message"]
    assert (await kube.get("Hypervisor", "odd"))["spec"] == {"aggregates": 5}

    await kube.patch("Hypervisor", "odd", {"spec": {"aggregates": []}})
    await synced(kube, "odd", aggregates=["a", "z1"])


async def test_dashboard_metrics_exist_from_the_start_and_a_heartbeat_wakes_nothing(
    kube, kubelet, start_service
):
    service = await start_service("hypervisors")
    samples = await service.samples()
    ours = {(s.name, *sorted(s.labels)) for s in samples}
    queue = ("controller", "name")
    per_controller = (
        "reconcile_errors_total",
        "terminal_reconcile_errors_total",
        "reconcile_panics_total",
        "reconcile_timeouts_total",
        "reconcile_time_seconds_count",
        "active_workers",
        "max_concurrent_reconciles",
    )
    per_queue = (
        "adds_total",
        "retries_total",
        "queue_duration_seconds_count",
        "work_duration_seconds_count",
        "unfinished_work_seconds",
        "longest_running_processor_seconds",
    )
    assert ours >= {
        ("controller_runtime_reconcile_total", "controller", "result"),
        *((f"controller_runtime_{name}", "controller") for name in per_controller),
        *((f"workqueue_{name}", *queue) for name in per_queue),
        ("workqueue_depth", *queue, "priority"),
        ("rest_client_requests_total", "code", "host", "method"),
        ("rest_client_request_duration_seconds_count", "host", "verb"),
        ("leader_election_master_status", "name"),
        ("reconciler_build_info", "features", "python", "version"),
    }

    await kubelet.add_node("a", labels=node("a")["metadata"]["labels"])
    await kube.create(node("last"))
    await synced(kube, "last")
    await service.idle()
    before = await service.metric("workqueue_adds_total")
    for _ in range(10):
        await kubelet.heartbeat("a")
        await annotate(kube, "a", {"unread": str(_)})
    await annotate(kube, "last", {AGGREGATES: "x"})
    await synced(kube, "last", aggregates=["x", "z1"])
    await service.idle()
    assert await service.metric("workqueue_adds_total") - before == 1  # The edit alone.


async def test_it_works_with_every_feature_on_though_each_searching_list_times_out(
    plane, kube, crds, start_service
):
    def searches(request):
        fields = request.query.get("fieldSelector", "metadata.name=")
        return request.list and ("labelSelector" in request.query or "metadata.name=" not in fields)

    await crds(*everything.CRDS)
    await kube.create(node("a"))
    async with FakeHetzner() as hetzner, FaultProxy(plane) as proxy:
        timeout = proxy.on(searches).answer(504, times=None)
        env = everything.environment(hetzner)
        service = await start_service(*everything.COMPONENTS, env=env, server=proxy.url)
        await synced(kube, "a")
        await service.idle()
        assert {"pods", "nodes", "namespaces"} <= {each.resource for each in timeout.hits}
        assert await service.metric("reconciler_controller_blocked") == 0
