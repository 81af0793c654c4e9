"""Gated rolls beside the stand-in Karpenter, and what `plan` says of that one's own."""

import asyncio
import base64
import json

import pytest

from fakes.karpenter import ECHOHELLO, PAPERCLIP
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import (
    condition,
    filling,
    findings,
    inherit,
    is_deleting,
    is_ready,
    names,
    pdb,
    plan,
    polls,
    reaches,
    reasons,
    settled,
    view,
    with_effect,
)
from tests.e2e.hetzner.test_replacement import lowest_after_reaching, tracing
from tests.e2e.outcomes import pause

ALL = [{"nodes": "100%"}]
NEXT = {"family": "talos", "version": "v1.10"}
OURS = "reconciler.internal/"
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def only_reads_hetzner(fleet):
    yield
    assert {request.method for request in fleet.api.requests} <= {"GET"}


def serving(objects):
    return sum(is_ready(obj) and not is_deleting(obj) for obj in objects)


async def up(kube, count):
    async def are_up():
        return serving(await kube.list("Pod")) == count

    await eventually(are_up)


async def record(kube, pool="workers"):
    annotations = (await kube.get("NodePool", pool))["metadata"]["annotations"]
    return json.loads(annotations[f"{OURS}marks"])


async def phases(kube, *wanted):
    async def are_reached():
        return tuple(r["gate"]["phase"] for r in (await record(kube)).get("removals", ())) == wanted

    await eventually(are_reached)


async def says(service, reason):
    async def found():
        return next((each for each in await findings(service) if each["reason"] == reason), None)

    return await eventually(found)


@pytest.fixture
def shop(fleet, kube, namespace, start, run_karpenter):
    """Full nodes under a budget of 100%, with both controllers at rest."""

    async def shop(provider=PAPERCLIP, nodes=3, node_class=None, **settings):
        await kube.create(node_class or fleet.node_class())
        await fleet.add_pool(budgets=ALL)
        await inherit(fleet, nodes)
        await kube.create(filling(namespace, nodes))
        await up(kube, nodes)
        karpenter = await run_karpenter(provider)
        service = await start("companion", **settings)

        async def are_stamped():
            claims = await kube.list("NodeClaim")
            return all(f"{OURS}revision" in claim["metadata"]["annotations"] for claim in claims)

        await eventually(are_stamped)
        return karpenter, service

    return shop


@pytest.mark.parametrize(
    ("provider", "times_out"), [(PAPERCLIP, False), pytest.param(ECHOHELLO, True, marks=slow)]
)
async def test_an_image_that_breaks_the_application_costs_one_node_and_a_revert_restores_it(
    fleet, shop, kube, namespace, provider, times_out
):
    broken = fleet.publish("Talos v1.10.0")
    fleet.kubelet.hold_starts(lambda pod: fleet.runs_image(pod, broken.id))
    karpenter, service = await shop(provider, REPLACEMENT_TIMEOUT="8s" if times_out else "20m")
    with tracing(kube, "Pod", serving) as pods:
        await eventually(lambda: 3 in pods)
        await fleet.edit_class(imageSelector=NEXT)
        await phases(kube, "Failed" if times_out else "Recovering")
        if times_out:
            await service.restart()
        told = await says(service, "RollPaused" if times_out else "WaitingForWorkloads")
        assert f"Deployment {namespace}/web (2 of 3 ready)" in told["message"]
        assert len(karpenter.replaced) == 1
        await eventually(lambda: service.metric("reconciler_hetzner_pool_due_nodes"))
        assert await service.metric("reconciler_hetzner_pool_stalled") == times_out

        await fleet.edit_class(imageSelector={"version": "v1.9"})
        await settled(fleet, 3, lambda server: server.image == fleet.image.id)
        await up(kube, 3)
        await phases(kube)
    assert (lowest_after_reaching(3, pods), len(karpenter.replaced)) == (2, 2)
    assert await findings(service) == []


@slow
async def test_a_good_image_goes_to_one_canary_and_then_to_all(fleet, shop, kube):
    new = fleet.publish("Talos v1.10.0")
    karpenter, service = await shop()
    predicted = await plan(service, fleet.node_class(imageSelector=NEXT))
    assert with_effect(predicted, "replace") == {"n0", "n1", "n2"}

    def marked(claims):
        return sum(f"{OURS}drift" in claim["metadata"]["annotations"] for claim in claims)

    with tracing(kube, "NodeClaim", marked) as counts:
        with fleet.kubelet.hold_starts():
            await fleet.edit_class(imageSelector=NEXT)
            await phases(kube, "Recovering")
            await polls(fleet)
            assert max(counts) == 1
            karpenter.disrupts = False
        await eventually(lambda: 2 in counts)
        karpenter.disrupts = True
        await settled(fleet, 3, lambda server: server.image == new.id)
    await phases(kube)
    assert await kube.events(name="workers", reason="Replaced")


@slow
async def test_an_image_that_never_joins_pauses_the_roll(fleet, shop, kube):
    fleet.publish("Talos v1.10.0", joins=False)
    karpenter, service = await shop(nodes=2, REPLACEMENT_TIMEOUT="4s")
    await fleet.edit_class(imageSelector=NEXT)
    assert "did not join" in (await says(service, "RollPaused"))["message"]
    karpenter.replacement_timeout = 0
    await phases(kube)
    assert (karpenter.replaced, len(fleet.project.servers)) == ([], 3)


@slow
async def test_the_advice_gets_a_revert_past_the_budget_that_it_used_up(
    fleet, shop, kube, namespace, plane
):
    broken = fleet.publish("Talos v1.10.0")
    fleet.kubelet.hold_starts(lambda pod: fleet.runs_image(pod, broken.id))
    await kube.create(pdb(namespace, 1))
    _, service = await shop(nodes=2)
    await fleet.edit_class(imageSelector=NEXT)
    await phases(kube, "Recovering")
    await fleet.edit_class(imageSelector={"version": "v1.9"})

    async def advice():
        held = (each for each in await findings(service) if each["state"] == "held")
        return next((each["advice"] for each in held if "kubectl" in each["advice"]), None)

    for command in (await eventually(advice)).split(" && "):
        await asyncio.to_thread(plane.kubectl, *command.split()[1:])
    await settled(fleet, 2, lambda server: server.image == fleet.image.id)
    await up(kube, 2)


@slow
async def test_user_data_in_a_secret_rolls_and_its_revert_takes_only_the_canary(fleet, shop, kube):
    source = {"namespace": "reconciler-system", "name": "join"}

    def secret(text):
        data = {"data": base64.b64encode(text.encode()).decode()}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": source, "data": data}

    await kube.create(secret("good"))
    node_class = fleet.node_class(userDataSecretRef=source | {"key": "data"})
    node_class["metadata"]["annotations"] = {f"{OURS}roll-on-user-data": "true"}
    karpenter, service = await shop(nodes=2, node_class=node_class)
    assert with_effect(await plan(service, secret("bad")), "replace") == {"n0", "n1"}

    with fleet.kubelet.hold_starts(lambda pod: "workers" in pod["spec"]["nodeName"]):
        await kube.apply(secret("bad"))
        await phases(kube, "Recovering")
        karpenter.disrupts = False
        await kube.apply(secret("good"))
        await phases(kube, "Recovering", "Waiting")
    karpenter.disrupts = True
    await phases(kube)
    assert "n1" in names(await settled(fleet, 2))
    assert len(karpenter.replaced) == 2

    await kube.delete("Secret", **source)
    assert "does not exist" in (await says(service, "UserDataUnreadable"))["message"]


@slow
async def test_two_pools_of_a_class_share_one_canary(fleet, shop, kube, namespace):
    new = fleet.publish("Talos v1.10.0")
    karpenter, service = await shop(nodes=1)
    idle = fleet.node_pool(budgets=ALL, replicas=2) | {"metadata": {"name": "idle"}}
    await kube.create(idle)
    await settled(fleet, 3)
    with fleet.kubelet.hold_starts():
        await fleet.edit_class(imageSelector=NEXT)
        await phases(kube, "Recovering")
        await says(service, "WaitingForWorkloads")
        assert karpenter.replaced == ["n0"]
        assert "removals" not in await record(kube, "idle")
    await eventually(
        lambda: {server.image for server in fleet.project.servers.values()} == {new.id}
    )


@slow
async def test_a_pool_rolls_after_another_and_on_request(fleet, shop, kube):
    karpenter, service = await shop(nodes=1)
    later = fleet.node_pool(budgets=ALL, replicas=1)
    await kube.create(
        later | {"metadata": {"name": "later", "annotations": {f"{OURS}roll-after": "workers"}}}
    )
    (second,) = names(await settled(fleet, 2)) - {"n0"}
    karpenter.disrupts = False
    for name in ("n0", second):
        await kube.patch(
            "NodeClaim", name, {"metadata": {"annotations": {f"{OURS}replace": "true"}}}
        )
        await phases(kube, "Waiting")
    assert (await says(service, "RollAfter"))["name"] == second
    karpenter.disrupts = True
    await eventually(lambda: karpenter.replaced == ["n0", second])


@slow
async def test_plan_predicts_karpenter_by_its_own_rules(fleet, shop, kube):
    fleet.project.add_image("Talos v1.10.0")
    karpenter, service = await shop(ECHOHELLO, nodes=2)

    region = {"key": "topology.kubernetes.io/region", "operator": "In", "values": ["nbg1"]}
    found = await plan(service, fleet.node_pool(ALL, {"requirements": [region]}))
    assert with_effect(found, "replace") == {"n0", "n1"}
    assert ("EndlessRoll", "invalid") in {(each["reason"], each["state"]) for each in found}

    found = await plan(service, fleet.node_class(imageSelector=NEXT))
    assert with_effect(found, "replace") == set()
    assert any("no arm64 snapshot" in each["message"] for each in found)

    await pause(kube, "NodePool", "workers")
    found = await plan(service, fleet.node_class(labels={"a": "b"}))
    assert with_effect(found, "replace") == {"n0", "n1"}
    assert "Ungated" in {each["reason"] for each in found}

    # Karpenter finishes what it has begun, so a revert costs those nodes and their successors.
    fleet.machines.boot_ready = False
    await fleet.edit_class(enablePublicIPv6=False, labels={"a": "b"})
    for old in ("n0", "n1"):
        await reaches(kube, "NodeClaim", old, "DisruptionReason", "Drifted")

    async def launched():
        claims = await kube.list("NodeClaim")
        return sum(bool(condition(c, "Registered")) for c in claims) == 4 and names(claims)

    everything = await eventually(launched)
    await pause(kube, "NodePool", "workers", on=False)
    await fleet.edit_class(enablePublicIPv6=True, labels=None)

    async def counts_all():
        return with_effect(await findings(service), "replace") == everything

    await eventually(counts_all)
    assert ("n0", "Replacing") in await reasons(service)
    assert karpenter.replaced == []


@slow
async def test_a_version_that_the_provider_takes_for_another_is_a_warning(fleet, shop, kube):
    fleet.project.add_image("Talos v1.10.1")
    fleet.project.add_image("Talos v1.10.12")
    karpenter, service = await shop(nodes=1)
    await fleet.edit_class(imageSelector={"version": "v1.10.1"})
    assert "Talos v1.10.12" in (await says(service, "VersionMismatch"))["message"]
    await polls(fleet)
    assert (karpenter.replaced, "removals" in await record(kube)) == ([], False)


@slow
@pytest.mark.expects_forbidden
async def test_without_a_new_right_it_marks_nothing_and_names_the_right(fleet, shop, kube):
    new = fleet.publish("Talos v1.10.0")
    karpenter, service = await shop(nodes=1)
    role = await kube.get("ClusterRole", "reconciler-hetzner-companion")
    fewer = [rule for rule in role["rules"] if "daemonsets" not in rule["resources"]]
    await kube.patch("ClusterRole", "reconciler-hetzner-companion", {"rules": fewer})
    account = ("--service-account", "reconciler-system/reconciler")

    async def check_fails():
        result = await view(service, "check", *account)
        return result.code == 1 and "daemonsets" in result.stdout

    await eventually(check_fails)
    await fleet.edit_class(imageSelector=NEXT)
    assert "the right to list daemonsets" in (await says(service, "CannotRead"))["message"]
    assert (karpenter.replaced, "removals" in await record(kube)) == ([], False)
    await kube.patch("ClusterRole", "reconciler-hetzner-companion", {"rules": role["rules"]})
    await settled(fleet, 1, lambda server: server.image == new.id)
