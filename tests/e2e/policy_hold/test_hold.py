from datetime import UTC, datetime

import pytest

from fakes.cluster.install import NAMESPACE
from fakes.proxy import FaultProxy
from fakes.waiting import eventually
from tests.e2e.outcomes import (
    changed,
    findings,
    gist,
    gone,
    pause,
    planned,
    predicted,
    restart_in_silence,
    stored,
)
from tests.e2e.policy_hold.builders import (
    FINALIZER,
    OPT_IN,
    finalizers_are,
    guarded,
    handed_over,
    in_force,
    limits,
    policy,
    revoked,
    run,
)
from tests.e2e.viewer import stored_by_viewer, viewer_token

POLICY = "NetworkPolicy"
THEIRS = "example.com/theirs"


@pytest.fixture(autouse=True)
async def _a_node(kubelet):
    await kubelet.add_node("node")


async def delete(kube, name, namespace):
    """Returns the deletionTimestamp, from which every deadline counts."""
    deleted = await kube.delete(POLICY, name, namespace)
    return datetime.fromisoformat(deleted["metadata"]["deletionTimestamp"])


async def seconds_held(plane, kube, name, namespace, since):
    await revoked(kube, name, namespace)
    writes = (
        w for w in stored(plane, 0) if (w.resource, w.namespace) == ("networkpolicies", namespace)
    )
    release = [w for w in writes if w.name.startswith(name)][-1]
    return (release.received - since).total_seconds()


async def older_than(seconds, since):
    await eventually(lambda: (datetime.now(UTC) - since).total_seconds() > seconds)


def event(kube, name, reason):
    """Those about the policy or its stand-in."""

    async def found():
        events = await kube.events(kind=POLICY, reason=reason)
        return [each for each in events if each["involvedObject"]["name"].startswith(name)]

    return eventually(found)


async def test_opting_in_and_out_goes_just_as_planned(plane, kube, namespace, start_service):
    await kube.create(policy("own", namespace, finalizers=[THEIRS]))
    await kube.create(policy("plain", namespace, opted_in=False))
    await kube.create(policy("dying", namespace, opted_in=False, finalizers=[THEIRS]))
    await kube.delete(POLICY, "dying", namespace)
    await kube.create(policy("elsewhere", "default", opted_in=False))
    await kube.create(policy("ours", NAMESPACE))
    service = await start_service("policy-hold")
    await finalizers_are(kube, "own", namespace, THEIRS, FINALIZER)
    await kube.patch(POLICY, "own", {"metadata": {"finalizers": [THEIRS]}}, namespace)
    await finalizers_are(kube, "own", namespace, THEIRS, FINALIZER)
    await service.idle()

    token, mark = await viewer_token(kube), plane.audit.mark()
    metadata = {"name": namespace, "labels": {OPT_IN: "true"}}
    edit = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    plan = await planned(service, edit, token=token)
    await kube.apply(edit)
    await finalizers_are(kube, "plain", namespace, FINALIZER)
    await service.idle()
    assert changed(plane, mark) == predicted(plan) == {("networkpolicies", namespace, "plain")}
    assert gist(await findings(service, token=token)) == {("ours", "refused", "OwnNamespace")}
    assert stored_by_viewer(plane, mark) == []
    await finalizers_are(kube, "ours", NAMESPACE)
    await restart_in_silence(plane, service)

    await kube.patch("Namespace", namespace, {"metadata": {"labels": {OPT_IN: "false"}}})
    await finalizers_are(kube, "plain", namespace)
    await kube.patch(POLICY, "own", {"metadata": {"labels": None}}, namespace)
    await finalizers_are(kube, "own", namespace, THEIRS)


async def test_a_policy_outlasts_its_pods_but_is_revoked_after_the_settle_time(
    plane, kube, kubelet, namespace, start_service
):
    service = await start_service("policy-hold", env=limits(settle="4s"))
    pod = await guarded(kube, "web", namespace)
    for name in ("revoked", "opted-out", "abandoned"):
        await guarded(kube, name, namespace)
    # Its pod runs on unmarked, since the garbage collector cannot get past the ReplicaSet's owner.
    await kube.patch("Deployment", "abandoned", {"metadata": {"finalizers": [THEIRS]}}, namespace)

    with kubelet.hold_stops():
        for name in ("web", "opted-out", "abandoned"):
            await kube.delete("Deployment", name, namespace)
            await kube.delete(POLICY, name, namespace)
        since = await delete(kube, "revoked", namespace)
        assert await seconds_held(plane, kube, "revoked", namespace, since) >= 4

        names = {
            n: await handed_over(kube, n, namespace) for n in ("web", "opted-out", "abandoned")
        }
        found = {f["name"]: f for f in await findings(service, token=await viewer_token(kube))}
        assert {f["state"] for f in found.values()} == {"held"}
        assert found[names["web"]]["message"].endswith(f"{pod['metadata']['name']} (terminating)")
        assert found[names["abandoned"]]["message"].endswith("(its controller is being deleted)")
        assert found[names["web"]]["since"]
        await kube.patch(
            POLICY, names["opted-out"], {"metadata": {"labels": {OPT_IN: None}}}, namespace
        )
        await revoked(kube, "opted-out", namespace)
        assert await in_force(kube, "web", namespace)
    await revoked(kube, "web", namespace)
    assert [each["count"] for each in await event(kube, "web", "PolicyReleased")] == [1]
    assert [each["count"] for each in await event(kube, names["web"], "PolicyHeld")] == [1]

    assert await in_force(kube, "abandoned", namespace)
    await kube.patch("Deployment", "abandoned", {"metadata": {"finalizers": None}}, namespace)
    await revoked(kube, "abandoned", namespace)


async def test_a_stand_in_frees_the_name_and_a_stopping_client_holds_its_databases_policy(
    kube, kubelet, namespace, start_service
):
    selector = {"RECONCILER_POLICY_HOLD_NAMESPACE_SELECTOR": f"{OPT_IN}!=false"}
    await start_service("policy-hold", env=limits() | selector)
    database = policy("db", namespace, labels={"tool": "x"}, annotations={"tool": "x"})
    database["spec"]["ingress"] = [{"from": [{"podSelector": {"matchLabels": {"app": "web"}}}]}]
    spec = (await kube.create(database))["spec"]
    await run(kube, "web", namespace)
    kubelet.hold_stops()
    await kube.delete("Deployment", "web", namespace)

    async def hold():
        await finalizers_are(kube, "db", namespace, FINALIZER)
        await delete(kube, "db", namespace)
        return await kube.get(POLICY, await handed_over(kube, "db", namespace), namespace)

    stand_in = await hold()
    assert stand_in["spec"] == spec
    assert "tool" not in stand_in["metadata"]["labels"] | stand_in["metadata"]["annotations"]
    await kube.create(database)
    await gone(kube, POLICY, stand_in["metadata"]["name"], namespace)

    # Deleting a stand-in is the way out of a hold.
    await kube.delete(POLICY, (await hold())["metadata"]["name"], namespace)
    await revoked(kube, "db", namespace)


async def test_a_policy_is_held_itself_while_its_stand_in_is_refused(
    plane, kube, kubelet, namespace, start_service
):
    async with FaultProxy(plane) as proxy:
        proxy.on(resource="networkpolicies", method="POST").answer(403, times=None)
        await start_service("policy-hold", env=limits(), server=proxy.url)
        await guarded(kube, "web", namespace)
        with kubelet.hold_stops():
            await kube.delete("Deployment", "web", namespace)
            await older_than(2, await delete(kube, "web", namespace))
            await kube.patch(POLICY, "web", {"spec": {"egress": [{}]}}, namespace)
            await event(kube, "web", "PolicyWriteLost")
            await finalizers_are(kube, "web", namespace, FINALIZER)
        await revoked(kube, "web", namespace)


async def test_a_namespace_deletion_keeps_the_policy_until_the_pods_are_gone(
    kube, kubelet, namespace, start_service
):
    service = await start_service("policy-hold", env=limits())
    for name in ("web", "earlier"):
        await guarded(kube, name, namespace)
    with kubelet.hold_stops():
        await kube.delete("Deployment", "earlier", namespace)
        await delete(kube, "earlier", namespace)
        names = ("web", await handed_over(kube, "earlier", namespace))
        await kube.delete("Namespace", namespace)
        # As a namespace controller without ordered deletion does, at once.
        await older_than(3, max([await delete(kube, name, namespace) for name in names]))
        assert gist(await findings(service)) == {(name, "held", "PolicyHeld") for name in names}
    for name in names:
        await gone(kube, POLICY, name, namespace)


async def test_a_pod_on_a_lost_node_holds_only_a_while_past_its_grace(
    plane, kube, kubelet, namespace, start_service
):
    await start_service("policy-hold", env=limits(overdue="3s"))
    name = (await guarded(kube, "web", namespace, terminationGracePeriodSeconds=2))["metadata"][
        "name"
    ]
    kubelet.hold_stops()
    await kube.delete("Deployment", "web", namespace)
    await kube.delete(POLICY, "web", namespace)

    async def grace_ends():
        metadata = (await kube.get("Pod", name, namespace))["metadata"]
        return datetime.fromisoformat(metadata["deletionTimestamp"])

    assert await seconds_held(plane, kube, "web", namespace, await eventually(grace_ends)) >= 3
    assert await kube.get("Pod", name, namespace)
    await event(kube, "web", "PolicyReleased")


async def test_no_hold_outlasts_the_cap_across_a_restart_or_a_failing_read(
    plane, kube, kubelet, namespace, start_service
):
    async with FaultProxy(plane) as proxy:
        service = await start_service("policy-hold", env=limits(cap="6s"), server=proxy.url)
        pod = await guarded(kube, "web", namespace)
        await guarded(kube, "unread", namespace)
        kubelet.hold_stops()

        # A failed read is not an empty list.
        with proxy.on(resource="pods", namespace=namespace).answer(500, times=None):
            since = await delete(kube, "unread", namespace)
            assert await seconds_held(plane, kube, "unread", namespace, since) >= 6
        (expired,) = await event(kube, "unread", "PolicyHoldExpired")
        assert "its pods cannot be read" in expired["message"]

        service.kill()
        await kube.delete("Deployment", "web", namespace)
        await older_than(6, await delete(kube, "web", namespace))
        await service.restart()
        (expired,) = await event(kube, "web", "PolicyHoldExpired")
        assert (expired["type"], pod["metadata"]["name"] in expired["message"]) == ("Warning", True)
        assert await kube.get(POLICY, "web", namespace) is None
        # Released at first sight: the restart did not start the clock again.
        assert await kube.events(name="web", reason="PolicyHeld") == []


async def test_the_brakes(plane, kube, kubelet, namespace, start_service):
    await kube.create(policy("paused", namespace))
    await pause(kube, POLICY, "paused", namespace)
    await kube.create(policy("idle", namespace, finalizers=[THEIRS]))
    mark = plane.audit.mark()
    service = await start_service("policy-hold", env=limits() | {"RECONCILER_DRY_RUN": "true"})
    await eventually(lambda: service.logs(event="finding", reason="OptedIn"))
    assert plane.audit.since(mark, user=service.user, writes=True) == []

    del service.env["RECONCILER_DRY_RUN"]
    await service.restart()
    await guarded(kube, "web", namespace)
    await finalizers_are(kube, "idle", namespace, THEIRS, FINALIZER)
    assert gist(await findings(service)) == {("paused", "paused", "Paused")}
    await finalizers_are(kube, "paused", namespace)

    kubelet.hold_stops()
    await kube.delete("Deployment", "web", namespace)
    await kube.delete(POLICY, "web", namespace)
    stand_in = await handed_over(kube, "web", namespace)
    await pause(kube, POLICY, stand_in, namespace)
    assert await service.stop() == 0
    checks = (await service.cli("check", "-o", "json", token=plane.token)).json()["checks"]
    assert any(f"{POLICY} {namespace}/{stand_in}" in each["message"] for each in checks)
    assert (await service.cli("release", "--feature", "policy_hold")).code == 0
    assert await in_force(kube, "web", namespace) == []
    await finalizers_are(kube, "idle", namespace, THEIRS)


async def test_check_calls_no_finalizer_left_over_while_it_cannot_read_the_leases(
    plane, kube, namespace, start_service
):
    await kube.create(policy("api", namespace, finalizers=[FINALIZER]))
    async with FaultProxy(plane) as proxy:
        proxy.on(resource="leases").answer(500, times=None)
        laptop = await start_service("policy-hold", server=proxy.url, start=False)
        checks = (await laptop.cli("check", "-o", "json", token=plane.token)).json()["checks"]
    (leftovers,) = (each for each in checks if each["subject"].startswith("leftover"))
    assert leftovers["result"] == "unknown"
    assert "cannot tell whether a leader is running" in leftovers["message"]
