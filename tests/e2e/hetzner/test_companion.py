"""Marks, where no Karpenter acts on them. So the first mark of a roll stays its only one."""

import pytest

from fakes.hetzner import Fault
from fakes.hetzner.fleet import HASH, STAMP
from fakes.kubelet.statuses import timestamp
from fakes.waiting import eventually, until_passes
from tests.e2e.hetzner.builders import (
    findings,
    hourly_requests,
    inherit,
    plan,
    polls,
    reasons,
    view,
    with_effect,
)

DRIFT = "reconciler.internal/drift"
PAUSED = "reconciler.internal/paused"


@pytest.fixture(autouse=True)
async def karpenter(fleet):
    await fleet.add_class()
    await fleet.resolve(fleet.image.id)
    await fleet.add_pool(budgets=[{"nodes": "100%"}])
    yield
    assert {request.method for request in fleet.api.requests} == {"GET"}


async def edit(fleet, image=None, **spec):
    await fleet.edit_class(**spec)
    await fleet.resolve((image or fleet.image).id)


async def marks(fleet):
    found = {}
    for claim in await fleet.kube.list("NodeClaim"):
        annotations = claim["metadata"]["annotations"]
        suffix = "-drifted" if DRIFT in annotations else ""
        assert annotations[HASH] == STAMP[HASH] + suffix
        if suffix:
            found[claim["metadata"]["name"]] = annotations[DRIFT]
    return found


async def marked(fleet, **expected):
    async def check():
        assert await marks(fleet) == expected

    await until_passes(check)


@pytest.mark.slow
async def test_nine_checks_are_reported_and_only_ours_are_marked(fleet, start, plane, kube):
    project, firewall = fleet.project, fleet.project.add_firewall()
    await edit(fleet, firewallIDs=[firewall], labels={"team": "a"})
    right = {"firewalls": [firewall], "labels": {"team": "a"}}
    wrongs = {
        "selector": ("ImageSelectorDrift", {"image": project.add_image("Talos v1.8").id}),
        "network": ("NetworkDrift", {"networks": [], "ipv4": False}),
        "firewall": ("FirewallDrift", {"firewalls": []}),
        "ipv4": ("PublicIPv4Drift", {"ipv4": False, "ipv6": False}),
        "ipv6": ("PublicIPv6Drift", {"ipv6": False}),
        "location": ("LocationDrift", {"location": "hel1"}),
        "labels": ("LabelsDrift", {"labels": {"team": "b"}}),
        "image": ("ImageDrift", {}),
        "type": ("ServerTypeDrift", {}),
    }
    servers = {n: await fleet.add_inherited(n, **right | wrong) for n, (_, wrong) in wrongs.items()}
    servers["image"].image = project.add_image("Talos v1.9 rebuilt").id
    servers["type"].type = project.server_types["cx33"]
    await fleet.add_inherited("fine", **right)
    await fleet.add_inherited("stopped", status="off", ipv4=False, **right)
    expected = {name: reason for name, (reason, _) in wrongs.items()}

    mark = plane.audit.mark()
    service = await start("companion")
    await marked(fleet, ipv4="PublicIPv4Drift")
    await eventually(lambda: kube.events(name="ipv4", reason="PublicIPv4Drift"))
    await service.idle()
    assert await reasons(service) >= {*expected.items(), ("stopped", "ServerUnknown")}
    written = {w.resource for w in service.writes(mark)}
    assert written == {"nodeclaims", "nodepools", "events", "configmaps"}

    mark = plane.audit.mark()
    await service.restart()
    await polls(fleet)
    assert service.writes(mark) == []

    servers["ipv4"].ipv4 = servers["ipv4"].ipv6 = True
    await marked(fleet, ipv6="PublicIPv6Drift")
    servers["ipv6"].ipv6 = True
    await marked(fleet, selector="ImageSelectorDrift")


async def test_an_edit_marks_what_plan_said_and_a_revert_takes_it_back(fleet, start):
    new = fleet.project.add_image("Talos v1.10.1")
    await fleet.add_inherited("old")
    await fleet.add_inherited("private", ipv4=False)
    service = await start("companion", POLL="1h", SKIP_CHECKS="PublicIPv4Drift")
    await service.idle()
    assert await findings(service) == []

    selector = {"family": "talos", "version": "v1.10"}
    predicted = await plan(service, fleet.node_class(imageSelector=selector))
    assert with_effect(predicted, "replace") == {"old", "private"}
    assert any(f"gets image {new.id}" in finding["message"] for finding in predicted)
    assert any("allows 2 at a time" in finding["message"] for finding in predicted)
    tainted = fleet.node_pool(template={"taints": [{"key": "a", "effect": "NoSchedule"}]})
    assert with_effect(await plan(service, tainted), "replace") == {"old", "private"}
    assert await plan(service, fleet.node_pool([{"nodes": "100%"}]), fleet.node_class()) == []

    secret = fleet.node_class(userDataSecretRef={"namespace": "a", "name": "b", "key": "c"})
    assert [each["reason"] for each in await plan(service, secret)] == ["SecretNotChecked"]

    # Until the provider has seen the edit, the class's status is no evidence.
    await fleet.edit_class(imageSelector=selector, enablePublicIPv6=False)
    assert ("old", "NodeClassNotReady") in await reasons(service)
    assert await marks(fleet) == {}
    await fleet.resolve(new.id)
    await marked(fleet, old="ImageSelectorDrift")

    no_token = {"HCLOUD_TOKEN": None}
    on_record = await reasons(service, env=no_token)
    assert {("old", "ImageSelectorDrift"), "NoToken"} <= on_record | {r for _, r in on_record}
    blind = await plan(service, fleet.node_class(networkID=1), env=no_token)
    assert "EffectUnknown" in {finding["reason"] for finding in blind}

    await edit(fleet, imageSelector={"version": "v1.9"}, enablePublicIPv6=True)
    await marked(fleet)


async def test_missing_evidence_neither_marks_nor_unmarks(fleet, start, plane, kube):
    server = await fleet.add_inherited("a")
    await fleet.add_inherited("drifted", ipv4=False)
    service = await start("companion")
    await marked(fleet, drifted="PublicIPv4Drift")
    await eventually(lambda: kube.events(name="drifted"))
    await service.idle()
    mark = plane.audit.mark()

    await kube.patch("HCloudNodeClass", "default", {"status": None}, subresource="status")
    await polls(fleet)
    outage = fleet.api.inject(Fault("", html=502))
    await polls(fleet, 1)
    server.ipv6 = False
    await polls(fleet)
    assert "HetznerUnavailable" in {reason for _, reason in await reasons(service)}
    assert service.writes(mark) == []

    outage.lift()
    await fleet.resolve(fleet.image.id)

    async def is_next():
        return await reasons(service) >= {("a", "PublicIPv6Drift"), ("a", "Canary")}

    await eventually(is_next)
    await marked(fleet, drifted="PublicIPv4Drift")


async def test_a_node_born_drifted_or_out_of_karpenters_reach_is_only_reported(fleet, start, kube):
    await fleet.add_inherited("first", ipv4=False)
    service = await start("companion")
    await marked(fleet, first="PublicIPv4Drift")
    (newest,) = (await kube.get("ConfigMap", "reconciler-hetzner", "reconciler-system"))[
        "data"
    ].values()
    await eventually(lambda: timestamp() > newest)
    await fleet.add_inherited("second", ipv4=False)
    await eventually(lambda: kube.events(name="second", reason="BornDrifted"))

    server = await fleet.add_inherited("unstamped")
    await kube.patch(
        "NodeClaim", "unstamped", {"metadata": {"annotations": {f"{HASH}-version": "v2"}}}
    )
    server.ipv6 = False
    await eventually(lambda: kube.events(name="unstamped", reason="CannotSignal"))
    assert await reasons(service) >= {("second", "BornDrifted"), ("unstamped", "CannotSignal")}
    assert await marks(fleet) == {"first": "PublicIPv4Drift"}


async def test_the_three_brakes(fleet, start, plane, kube):
    await fleet.add_inherited("a", ipv4=False)
    mark = plane.audit.mark()
    dry = await start("companion", env={"RECONCILER_DRY_RUN": "true"})
    await eventually(lambda: dry.logs(event="finding", reason="PublicIPv4Drift"))
    assert await dry.stop() == 0

    await kube.patch("NodePool", "workers", {"metadata": {"annotations": {PAUSED: "true"}}})
    service = await start("companion")
    await polls(fleet)
    assert ("workers", "Paused") in await reasons(service)
    assert service.writes(mark) == []

    await kube.patch("NodePool", "workers", {"metadata": {"annotations": {PAUSED: None}}})
    await marked(fleet, a="PublicIPv4Drift")
    service.kill()
    admin = plane.tokens["harness"]
    released = await service.cli("release", "--feature", "hetzner", "--force", token=admin)
    assert "karpenter.sh/termination" in released.stdout
    assert await marks(fleet) == {}


async def test_check_tests_the_token_and_the_cluster_name(fleet, start):
    await fleet.add_inherited("a")
    service = await start("companion", start=False)
    check = ("check", "--service-account", "reconciler-system/reconciler")
    changes = [{}, {"HCLOUD_TOKEN": "wrong"}, {"CLUSTER_NAME": "typo"}, {"HCLOUD_TOKEN": None}]
    good, wrong, typo, none = [await view(service, *check, env=env) for env in changes]
    assert (good.code, "sees 1 servers" in good.stdout) == (0, True), good
    assert (wrong.code, "unauthorized" in wrong.stdout) == (1, True)
    assert (typo.code, "correct CLUSTER_NAME" in typo.stdout) == (1, True)
    assert "set HCLOUD_TOKEN" in none.stdout


@pytest.mark.slow
async def test_300_idle_nodes_cost_under_200_requests_an_hour(fleet, start):
    await inherit(fleet, 300, node=False)
    await fleet.resolve(fleet.project.add_image("Talos v1.9.6").id)
    service = await start("companion", env={"RECONCILER_FINDINGS_PERIOD": "1s"})
    cost = await hourly_requests(fleet, poll=1)
    print(f"companion: {cost} requests an hour")
    assert cost < 200

    # An edit that all of them fail takes one more list, not one for each.
    service.env["RECONCILER_HETZNER_POLL"] = "1h"
    await service.restart()
    await service.idle()
    before = len(fleet.api.requests)
    await edit(fleet, enablePublicIPv6=False)
    await eventually(lambda: service.metric("reconciler_findings", reason="PublicIPv6Drift"))
    assert await service.metric("reconciler_findings", reason="PublicIPv6Drift") == 300
    assert len(fleet.api.requests) - before < 12
