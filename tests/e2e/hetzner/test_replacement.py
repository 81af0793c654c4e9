"""Standalone mode, from an edit to a replaced fleet."""

import asyncio
import contextlib
import json

import pytest

from fakes.hetzner import Fault
from fakes.hetzner.fleet import HASH, STAMP
from fakes.hetzner.fleet import condition as stored_condition
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import (
    cloud_writes,
    deployment,
    disrupted,
    every_state,
    findings,
    hourly_requests,
    inherit,
    is_deleting,
    is_ready,
    is_tainted,
    names,
    pdb,
    plan,
    pod,
    polls,
    reaches,
    reasons,
    settled,
    view,
    with_effect,
)

ROLL = "reconciler.internal/roll"
PAUSED = "reconciler.internal/paused"
NEXT = {"family": "talos", "version": "v1.10"}


@contextlib.contextmanager
def tracing(kube, kind, measure):
    """`measure` of all objects of a kind, after each change of one."""
    seen = []
    task = asyncio.create_task(every_state(kube, kind, lambda all_: seen.append(measure(all_))))
    try:
        yield seen
    finally:
        task.cancel()


def lowest_after_reaching(level, seen):
    return min(seen[seen.index(level) :])


async def fleet_of(fleet, count, budgets=({"nodes": "100%"},), **pool):
    await fleet.add_class()
    await fleet.add_pool(**{"replicas": count, "budgets": list(budgets)} | pool)
    await inherit(fleet, count)


@pytest.mark.slow
async def test_an_image_edit_replaces_twelve_nodes_within_budget_and_pdb(
    fleet, start, kube, namespace, plane
):
    await fleet.add_class()
    await fleet.add_pool(replicas=12, budgets=[{"nodes": "4"}])
    service = await start("standalone")
    old = names(await settled(fleet, 12))
    assert sorted(g["name"][10:] for g in fleet.project.placement_groups.values()) == [
        "6754af9632a2745e",
        "6754af9632a2745e-2",
    ]
    await kube.create(deployment(namespace, 12))
    await kube.create(pdb(namespace, 10))
    fleet.kubelet.start_delay = 0.5
    new = fleet.project.add_image("Talos v1.10.1")

    def serving(objects):
        return sum(is_ready(obj) and not is_deleting(obj) for obj in objects)

    with (
        tracing(kube, "Node", serving) as nodes,
        tracing(kube, "Pod", serving) as pods,
        tracing(kube, "NodeClaim", disrupted) as in_budget,
    ):
        await eventually(lambda: pods[-1] == 12)
        edited = fleet.node_class(imageSelector=NEXT)
        predicted = await plan(service, edited)
        assert with_effect(predicted, "replace") == old
        assert sum(f"gets image {new.id}" in each["message"] for each in predicted) == 12
        gate = await view(
            service, "plan", "-f", "-", "--max-replacements=11", stdin=json.dumps(edited)
        )
        assert gate.code == 3

        await fleet.edit_class(**edited["spec"])
        claims = await settled(fleet, 12, lambda server: server.image == new.id, timeout=240)
        await eventually(lambda: pods[-1] == 12)
    assert not names(claims) & old
    assert lowest_after_reaching(12, nodes) == 12
    assert lowest_after_reaching(12, pods) >= 10
    assert max(in_budget) == 4
    assert len(cloud_writes(fleet)) == 12 * 3

    assert await findings(service) == []
    await service.idle()
    mark = plane.audit.mark()
    await service.restart()
    await polls(fleet)
    assert service.writes(mark) == []
    assert (await kube.get("NodePool", "workers"))["status"]["nodes"] == 12


@pytest.mark.parametrize(
    ("version", "wanted"),
    [
        (4, False),
        (6, True),
        pytest.param(4, True, marks=pytest.mark.slow),
        pytest.param(6, False, marks=pytest.mark.slow),
    ],
)
async def test_flipping_an_address_replaces_only_the_nodes_that_disagree(
    fleet, start, kube, version, wanted
):
    field, has = f"enablePublicIPv{version}", f"ipv{version}"
    await fleet.add_class(**{field: not wanted})
    await fleet.add_pool(replicas=2, budgets=[{"nodes": "0"}])
    await fleet.add_inherited("agrees", **{has: wanted})
    await fleet.add_inherited("disagrees", **{has: not wanted})
    service = await start("standalone")
    await reaches(kube, "NodeClaim", "agrees", "Drifted", f"PublicIPv{version}Drift")

    predicted = await plan(service, fleet.node_class(**{field: wanted}))
    assert with_effect(predicted, "replace") == {"disagrees"}
    assert ("disagrees", "Budget") in {(each["name"], each["reason"]) for each in predicted}
    await fleet.edit_class(**{field: wanted})
    await fleet.edit_pool(disruption={"budgets": [{"nodes": "2"}]})
    claims = await settled(fleet, 2, lambda server: getattr(server, has) == wanted)
    assert "agrees" in names(claims)
    assert len(cloud_writes(fleet)) == 2


async def test_a_takeover_and_missing_evidence_replace_nothing(fleet, start, kube):
    await fleet_of(fleet, 2, replicas=3)
    await fleet.add_inherited("newer", image=fleet.project.add_image("Talos v1.9.6").id)
    marked = {HASH: f"{STAMP[HASH]}-drifted", "reconciler.internal/drift": "LabelsDrift"}
    claim = await kube.patch("NodeClaim", "n0", {"metadata": {"annotations": marked}})
    drifted = stored_condition("Drifted") | {"reason": "NodePoolDrifted"}
    status = {"conditions": [*claim["status"]["conditions"], drifted]}
    await kube.patch("NodeClaim", "n0", {"status": status}, subresource="status")
    await kube.patch(
        "NodeClaim", "n1", {"metadata": {"annotations": {HASH: "1", f"{HASH}-version": "v2"}}}
    )
    left = {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}
    await kube.patch("Node", "karpenter-newer", {"spec": left})

    async def resolved():
        return (await kube.get("HCloudNodeClass", "default"))["status"]["resolvedImages"][0][
            "imageID"
        ]

    async def is_untouched():
        await polls(fleet)
        claims = await settled(fleet, 3)
        assert (names(claims), cloud_writes(fleet)) == ({"n0", "n1", "newer"}, [])
        assert [claim["metadata"]["annotations"] for claim in claims] == [STAMP] * 3

    service = await start("standalone")
    await is_untouched()
    first = await resolved()
    newest = fleet.project.add_image("Talos v1.9.7")
    await is_untouched()
    assert await resolved() == first

    await kube.patch("HCloudNodeClass", "default", {"status": None}, subresource="status")
    await is_untouched()
    assert await resolved() == newest.id

    # A Node that is not Ready is the one that garbage collection would take.
    await fleet.kubelet.set_ready("karpenter-n1", False)
    for fault in (Fault("", html=502), Fault("", "rate_limit_exceeded")):
        fleet.api.inject(fault)
        await reaches(kube, "HCloudNodeClass", "default", "ImagesReady", "ImageResolutionFailed")
        await asyncio.wait_for(polls(fleet, 3, ""), 60)
        assert await resolved() == newest.id
        fault.lift()
        await reaches(kube, "HCloudNodeClass", "default", "Ready", "Ready")
        await is_untouched()
    assert await service.metric("reconciler_hetzner_requests_total", code="429") > 0

    newest.deprecated = True
    await eventually(lambda: _equals(resolved, first))
    await is_untouched()


async def _equals(read, value):
    return await read() == value


@pytest.mark.slow
async def test_an_image_that_never_joins_pauses_the_roll_across_a_restart(
    fleet, start, kube, plane
):
    await fleet_of(fleet, 2, budgets=[{"nodes": "1"}])
    broken = fleet.project.add_image("Talos v1.10.0", joins=False)
    env = {"RECONCILER_FINDINGS_PERIOD": "200ms"}
    service = await start("standalone", REGISTRATION_TIMEOUT="2s", env=env)
    await fleet.edit_class(imageSelector=NEXT)

    async def is_paused():
        roll = json.loads((await kube.get("NodePool", "workers"))["metadata"]["annotations"][ROLL])
        assert roll["paused"]
        assert names(await kube.list("NodeClaim")) == {"n0", "n1"}
        assert not any(map(is_tainted, await kube.list("Node")))
        return roll

    roll = await eventually(is_paused, 120)
    assert f"image {broken.id} did not join" in roll["lastFailure"]
    assert {server.name for server in fleet.project.servers.values()} == {
        "karpenter-n0",
        "karpenter-n1",
    }
    assert len(fleet.api.sent("POST /servers")) == len(roll["failed"]) == 3
    await reaches(kube, "NodePool", "workers", "NodeRegistrationHealthy", "RegistrationFailed")
    await eventually(lambda: kube.events(name="workers", reason="RollPaused"))
    await eventually(lambda: service.metric("reconciler_findings", reason="RollPaused"))

    status = (await view(service, "status", "-o", "json")).json()["features"][0]
    assert {("workers", "RollPaused"), ("n1", "RollHeld")} <= {
        (f["name"], f["reason"]) for f in status["findings"]
    }
    assert [(each["done"], each["total"]) for each in status["progress"]] == [(0, 2)]
    mark = plane.audit.mark()
    service.env["RECONCILER_HETZNER_REGISTRATION_TIMEOUT"] = "15m"
    await service.restart()
    await polls(fleet)
    assert [write for write in service.writes(mark) if write.resource != "events"] == []

    mended = fleet.project.add_image("Talos v1.10.1")
    await fleet.edit_pool(disruption={"budgets": [{"nodes": "0"}]})
    await fleet.edit_class(imageSelector={"version": "v1.10.1"})
    await fleet.edit_pool(disruption={"budgets": [{"nodes": "2"}]})
    await settled(fleet, 2, lambda server: server.image == mended.id)
    assert ROLL not in (await kube.get("NodePool", "workers"))["metadata"]["annotations"]


async def test_brakes_blockers_and_a_revert(fleet, start, kube, namespace, plane):
    await fleet_of(fleet, 4)
    fleet.project.add_image("Talos v1.10.0", joins=False)
    keep = {"karpenter.sh/do-not-disrupt": "true"}
    await kube.patch("Node", "karpenter-n0", {"metadata": {"annotations": keep}})
    await kube.create(pod(namespace, "job", "karpenter-n1", annotations=keep))
    await kube.create(pod(namespace, "web", "karpenter-n2", labels={"app": "web"}))
    await kube.create(pdb(namespace, 1))
    await fleet.edit_class(imageSelector=NEXT)

    mark = plane.audit.mark()
    dry = await start("standalone", env={"RECONCILER_DRY_RUN": "true"})
    await eventually(lambda: dry.logs(event="finding", effect="replace", object="NodeClaim n3"))
    assert await dry.stop() == 0
    assert dry.writes(mark) == []

    await kube.patch("NodePool", "workers", {"metadata": {"annotations": {PAUSED: "true"}}})
    service = await start("standalone")
    await polls(fleet)
    assert {write.resource for write in service.writes(mark)} == {"hcloudnodeclasses"}
    await kube.patch("NodePool", "workers", {"metadata": {"annotations": {PAUSED: None}}})
    await eventually(lambda: len(fleet.project.servers) == 5)
    await eventually(lambda: kube.events(name="n2", reason="DisruptionBlocked"))
    assert await reasons(service) >= {
        ("n0", "DoNotDisrupt"),
        ("n1", "DoNotDisrupt"),
        ("n2", "PodDisruptionBudget"),
        ("n3", "Replacing"),
    }

    await fleet.edit_class(imageSelector={"version": "v1.9"})
    assert names(await settled(fleet, 4)) == {"n0", "n1", "n2", "n3"}

    await fleet.edit_class(imageSelector=NEXT)
    await reaches(kube, "NodeClaim", "n3", "DisruptionReason", "Drifted")
    await service.stop()
    released = await service.cli("release", "--feature", "hetzner")
    assert "karpenter.sh/termination" in released.stdout
    for kind in ("Node", "NodeClaim", "NodePool"):
        for obj in await kube.list(kind):
            del obj["metadata"]["managedFields"]
            for mark in ("reconciler.internal", "karpenter.sh/disrupted", "DisruptionReason"):
                assert mark not in json.dumps(obj)


@pytest.mark.slow
async def test_a_dynamic_pool_keeps_sizes_and_reports_a_lost_node(fleet, start, kube):
    await fleet.add_class()
    await fleet.add_pool(budgets=[{"nodes": "2"}], limits={"cpu": "7"})
    await fleet.add_inherited("big", type="cpx32", location="fsn1")
    lost = await fleet.add_inherited("small")
    service = await start("standalone")
    startup = [{"key": "example.com/cni", "effect": "NoSchedule"}]
    await fleet.kube.patch(
        "Node", "karpenter-small", {"metadata": {"annotations": {PAUSED: "true"}}}
    )
    template = {"metadata": {"labels": {"tier": "a"}}, "spec": {"startupTaints": startup}}
    await fleet.edit_pool(template=template)
    await reaches(kube, "NodeClaim", "big", "Drifted", "NodePoolDrifted")
    assert ("big", "Limit") in await reasons(service)

    await fleet.edit_pool(limits={"cpu": "10"})
    await eventually(lambda: len(fleet.project.servers) == 3)
    new = list(fleet.project.servers.values())[-1]
    assert (new.type.name, new.location) == ("cpx32", "fsn1")
    await reaches(
        kube, "NodeClaim", new.labels["karpenter.sh/nodeclaim"], "Initialized", "StartupTaintsExist"
    )
    node = await kube.patch("Node", new.name, {"spec": {"taints": None}})
    assert node["metadata"]["labels"]["tier"] == "a"

    await fleet.edit_pool(disruption={"budgets": [{"nodes": "0"}]})
    await kube.patch("Node", "karpenter-small", {"metadata": {"annotations": {PAUSED: None}}})
    await kube.delete("Node", lost.name)
    await settled(fleet, 1, lambda server: server is new)
    await eventually(lambda: kube.events(name="workers", reason="NodeLost"))


@pytest.mark.slow
async def test_300_idle_nodes_cost_under_200_requests_an_hour_and_a_replacement_15(fleet, start):
    security = {
        "firewallIDs": [fleet.project.add_firewall()],
        "sshKeyIDs": [fleet.project.add_ssh_key()],
    }
    await fleet.add_class(**security)
    await fleet.add_pool(replicas=300)
    await inherit(fleet, 300, firewalls=security["firewallIDs"])
    fleet.project.add_image("Talos v1.9.6")
    service = await start("standalone", POLL="2s", env={"RECONCILER_FINDINGS_PERIOD": "2s"})
    idle = await hourly_requests(fleet, poll=2)

    service.env |= {"RECONCILER_HETZNER_POLL": "1h", "RECONCILER_FINDINGS_PERIOD": "1h"}
    await service.restart()
    await service.idle()
    before = len(fleet.api.requests)
    await fleet.kube.patch("NodeClaim", "n7", {"metadata": {"annotations": {HASH: "1"}}})

    async def is_gone():
        return await fleet.kube.get("NodeClaim", "n7") is None

    await eventually(is_gone, 120)
    await service.idle()
    replacement = len(fleet.api.requests) - before
    print(f"standalone: {idle} requests an hour, and {replacement} for a replacement")
    assert len(cloud_writes(fleet)) == 2
    assert idle < 200
    assert replacement <= 15


@pytest.mark.slow
async def test_one_replacement_that_is_born_drifted_pauses_the_roll(fleet, start, kube):
    await fleet_of(fleet, 1)

    async def ignore_the_order(request):
        for server in fleet.project.servers.values():
            server.ipv6 = True

    fleet.api.after_write = ignore_the_order
    await start("standalone")
    await fleet.edit_class(enablePublicIPv6=False)
    (event,) = await eventually(lambda: kube.events(name="workers", reason="RollPaused"))
    assert "PublicIPv6Drift from the start" in event["message"]
    await eventually(lambda: [s.name for s in fleet.project.servers.values()] == ["karpenter-n0"])
    await polls(fleet)
    assert len(fleet.api.sent("POST /servers")) == 1

    fleet.api.after_write = None
    await kube.patch("NodePool", "workers", {"metadata": {"annotations": {ROLL: None}}})
    await settled(fleet, 1, lambda server: not server.ipv6)
