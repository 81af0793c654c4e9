"""A pool gets out of what goes wrong in operations, and says so when it cannot."""

import pytest

from fakes.hetzner import Fault
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import (
    findings,
    pdb,
    polls,
    reaches,
    reasons,
    settled,
    view,
)
from tests.e2e.hetzner.stories.modes import Standalone
from tests.e2e.hetzner.stories.script import Script
from tests.e2e.hetzner.stories.test_stories import told
from tests.e2e.hetzner.test_health_gates import CLASS, LOCATION, POOL, up
from tests.e2e.hetzner.test_removals import ALLOW, add_volume, web
from tests.e2e.hetzner.test_replacement import fleet_of
from tests.e2e.hetzner.test_user_data import NAMESPACE, OPT_IN
from tests.features.hetzner.scheduling import builders as wire

pytestmark = pytest.mark.slow
REPLACE = {"metadata": {"annotations": {"reconciler.internal/replace": "true"}}}


async def test_a_dead_node_is_repaired_in_a_freeze_and_through_an_outage(
    fleet, start, kube, namespace
):
    await fleet_of(fleet, 2, [{"nodes": "0", "schedule": "* * * * *", "duration": "1h"}])
    await kube.create(web(namespace, 1, terminationGracePeriodSeconds=7 * 24 * 3600))
    (slow,) = await up(kube, 1)
    await kube.patch(
        *POOL, {"metadata": {"annotations": {"reconciler.internal/repair-after": "1s"}}}
    )
    outage = fleet.api.inject(Fault("POST /servers", "unavailable"))
    service = await start("standalone", LAUNCH_TIMEOUT="1s", STUCK_POD_AGE="1s")
    fleet.kubelet.hold_stops()
    await fleet.kubelet.set_ready(dead := slow["spec"]["nodeName"], False)

    async def three_have_failed():
        events = await kube.events(reason="ReplacementCalledOff")
        return sum(event.get("count", 1) for event in events) >= 3

    await eventually(three_have_failed)
    assert await service.metric("reconciler_hetzner_pool_unhealthy_nodes", pool="workers") == 1
    outage.lift()
    await settled(fleet, 2, lambda server: server.name != dead)

    (event,) = await eventually(lambda: kube.events(reason="NodeRemoved"))
    said = f"{dead} was replaced by karpenter-workers-"
    assert event["message"].startswith(said)
    (line,) = await eventually(lambda: service.logs(event="removed a node"))
    assert (line["node"], line["reason"]) == (dead, "Unhealthy")
    assert said in (await view(service, "status", "nodepool/workers")).stdout


async def test_a_lost_database_node_comes_back_where_its_volume_is(fleet, start, kube, namespace):
    await fleet_of(fleet, 1, replicas=2)
    lost = await fleet.add_inherited("db", location="fsn1")
    await add_volume(kube, namespace, wire.term(LOCATION, "In", "fsn1"))
    spec = {"containers": [wire.container()], "volumes": wire.mounts(namespace)}
    await kube.create(wire.workload("StatefulSet", "db", spec, namespace, serviceName="db"))
    await up(kube, 1)
    for kind in fleet.project.server_types.values():
        kind.sold_out.add("fsn1")
    await start("standalone", SOLD_OUT_PERIOD="3s")
    del fleet.project.servers[lost.id]
    await reaches(kube, *POOL, "RolledOut", "InsufficientCapacity")
    await polls(fleet, 4)
    assert len(fleet.project.servers) == 1
    for kind in fleet.project.server_types.values():
        kind.sold_out.clear()
    await settled(fleet, 2)
    assert sorted(server.location for server in fleet.project.servers.values()) == ["fsn1", "nbg1"]


@pytest.mark.min_kube("1.26")
async def test_a_location_that_is_dropped_under_a_zone_spread_is_held_until_it_can_be_left(
    fleet, start, kube, namespace
):
    await fleet.add_class(locations=["nbg1", "fsn1", "hel1"])
    await fleet.add_pool(replicas=4, budgets=[{"nodes": "100%"}])
    for number, location in enumerate(["nbg1", "fsn1", "hel1", "hel1"]):
        await fleet.add_inherited(f"n{number}", location=location)
    await kube.create(web(namespace, 9, topologySpreadConstraints=[wire.spread("web", LOCATION)]))
    await up(kube, 9)
    await kube.create(pdb(namespace, 8))
    await start("standalone")
    await fleet.edit_class(locations=["nbg1", "fsn1"])
    assert "nodeTaintsPolicy" in await reaches(kube, *POOL, "Stalled", "WouldStrandPods")
    await up(kube, 9)

    honouring = {
        "topologySpreadConstraints": [wire.spread("web", LOCATION, nodeTaintsPolicy="Honor")]
    }
    await kube.patch("Deployment", "web", {"spec": {"template": {"spec": honouring}}}, namespace)

    async def all_honour():
        assert all("nodeTaintsPolicy" in str(pod["spec"]) for pod in await kube.list("Pod"))
        return await up(kube, 9)

    await eventually(all_honour)
    # Each node there counts as a zone for the other's pods, but not as a place for them.
    await kube.patch(*POOL, ALLOW)
    await settled(fleet, 4, lambda server: server.location != "hel1")
    await up(kube, 9)
    assert sorted(s.location for s in fleet.project.servers.values()) == ["fsn1"] * 2 + ["nbg1"] * 2


async def test_pods_that_want_a_node_are_reported_until_the_advice_is_followed(
    fleet, start, kube, namespace
):
    await fleet_of(fleet, 1)
    await kube.create(web(namespace, 2, affinity=wire.apart("web")))
    service = await start(
        "standalone", env={"RECONCILER_FINDINGS_PERIOD": "1s"}, REPLACEMENT_TIMEOUT="3s"
    )
    await eventually(lambda: service.metric("reconciler_findings", reason="PodsPending"))
    (found,) = await findings(service)
    assert (found["reason"], found["advice"]) == ("PodsPending", "raise spec.replicas")
    await fleet.edit_pool(replicas=2)
    await up(kube, 2)
    assert ("workers", "PodsPending") not in await reasons(service)


@pytest.mark.expects_forbidden  # `check` runs as the service here, and reads more than it may.
async def test_a_token_that_is_revoked_for_the_service_shows_with_a_good_one(fleet, start, kube):
    await fleet_of(fleet, 1)
    service = await start("standalone")
    await reaches(kube, *CLASS, "Ready", "Ready")
    fleet.api.token = "a-new-token"
    await reaches(kube, *CLASS, "NetworkReady", "NetworkLookupFailed")
    await reaches(kube, *POOL, "Ready", "UnhealthyDependents")
    own = {"HCLOUD_TOKEN": fleet.api.token}
    found = await findings(service, env=own)
    assert "unauthorized" in next(
        f["message"] for f in found if f["reason"] == "NetworkLookupFailed"
    )
    assert [f for f in found if (f["kind"], f["state"]) == (CLASS[0], "pending")] == []
    check = await service.cli("check", "-o", "json", env=own)
    failed = [each["subject"] for each in check.json()["checks"] if each["result"] == "failed"]
    assert (check.code, failed) == (1, ["HCloudNodeClass default"])
    assert await service.metric("reconciler_hetzner_requests_total", code="401")


async def test_status_waits_for_what_changes_no_generation(fleet, start, kube):
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"data": "first"}}
    await kube.create(secret | {"metadata": {"namespace": NAMESPACE, "name": "join"}})
    await fleet.add_class(userDataSecretRef={"namespace": NAMESPACE, "name": "join", "key": "data"})
    await kube.patch(*CLASS, {"metadata": OPT_IN})
    await fleet.add_pool(replicas=1)
    service = await start("standalone", POLL="5s")

    async def wait(*more):
        result = await service.cli("status", "--wait", *more)
        return result.code, result.stderr.splitlines()[-1]

    async def only_server_after_waiting():
        code, why = await wait("--timeout=2m", "nodepool/workers")
        assert code == 0, why
        (server,) = fleet.project.servers.values()
        return server

    await only_server_after_waiting()
    await kube.patch("Secret", "join", {"stringData": {"data": "second"}}, NAMESPACE)
    second = await only_server_after_waiting()
    assert second.user_data == "second"
    await kube.patch("Node", second.name, REPLACE)
    third = await only_server_after_waiting()
    assert third.id != second.id
    assert (await wait("nodepool/misspelt"))[0] == 2

    await fleet.edit_pool(disruption={"budgets": [{"nodes": "0"}]})
    await kube.patch("Node", third.name, REPLACE)
    code, why = await wait()
    assert (code, "stalled: " in why, "raise spec.disruption.budgets" in why) == (1, True, True)
    await service.stop()
    await fleet.edit_pool(replicas=2)
    code, why = await wait("--timeout=1s")
    assert (code, "timed out: " in why) == (1, True)


def script(seed, apps, *events, replicas=4):
    # On a busy machine a good node can miss the short timeout, and the roll is then resumed.
    return Script(seed, replicas, "10%", False, apps, True, events, "remove the pool's annotation")


@pytest.mark.min_kube("1.26")
async def test_reverts_and_operators_get_out_with_no_help(fleet, start):
    scripts = [
        script(1, ("web",), ("bad_image", 6), ("scale_down", 3)),
        script(2, ("web",), ("bad_image", 20), ("scale_up", 3)),
        script(3, ("web",), ("bad_image", 0), ("scale_up", 8)),
        script(4, ("spread-by-host",), ("bad_image", 8)),
        script(5, ("operator",), ("good_image", 0), replicas=3),
    ]
    stories = await told(fleet, start, Standalone(), scripts)
    assert [why for story in stories for why in story.monitor.broken] == []


async def test_status_waits_beside_karpenter_too(fleet, start):
    await fleet_of(fleet, 1)
    await fleet.resolve(fleet.image.id)
    service = await start("companion")
    waiting = "status", "--wait", "nodepool/workers"
    assert (await service.cli(*waiting, "--timeout=1m")).code == 0
    await fleet.edit_class(enablePublicIPv4=False)
    assert (await service.cli(*waiting, "--timeout=1s")).code == 1
