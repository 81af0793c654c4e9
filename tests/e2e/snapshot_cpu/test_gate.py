import asyncio
from itertools import pairwise

from fakes.cluster.install import NAMESPACE
from fakes.proxy import FaultProxy
from fakes.waiting import eventually, until_passes
from tests.e2e.outcomes import (
    changed,
    findings,
    gist,
    pause,
    planned,
    predicted,
    restart_in_silence,
)
from tests.e2e.snapshot_cpu.builders import (
    CLASS,
    HIBERNATE,
    MISMATCH,
    class_map,
    node_is,
    pod,
    pod_says,
    refusal,
    rule_map,
)
from tests.e2e.viewer import stored_by_viewer, viewer_token

OTHER_TAINT = {"key": "other", "value": "x", "effect": "PreferNoSchedule"}
REFUSALS = "reconciler_snapshot_cpu_refusals_total"


async def test_classes_are_published_and_reasserted(plane, kube, kubelet, start_service):
    for name in ("a", "cleared", "cocoon-pool", "unconfigured", "bad"):
        await kubelet.add_node(name, labels={CLASS: "old", "keep": "me"}, taints=[OTHER_TAINT])
    classes = {"a": "A", "cleared": "", "late": "A", "bad": "A\n", "cocoon-pool": "fleet"}
    await kube.create(class_map(**classes))
    mark = plane.audit.mark()
    service = await start_service("snapshot-cpu", env={"VK_SNAPSHOT_CPU_CLASS": "V"})
    await node_is(kube, "a", "A")
    await node_is(kube, "cleared", None)
    await node_is(kube, "cocoon-pool", "V")
    await service.idle()
    assert changed(plane, mark) == {("nodes", "", n) for n in ("a", "cleared", "cocoon-pool")}
    node = await kube.get("Node", "a")
    assert (node["metadata"]["labels"]["keep"], node["spec"]["taints"]) == ("me", [OTHER_TAINT])
    assert service.logs(node="cocoon-pool", level="warning")
    (event,) = await eventually(lambda: kube.events(reason="InvalidSnapshotCPUClass"))
    assert event["message"].startswith('bad: "A\\n" changes nothing')
    assert gist(await findings(service)) == {
        ("snapshot-cpu-classes", "invalid", "InvalidSnapshotCPUClass"),
        ("late", "waiting", "NodeAbsent"),
        *((n, "warning", "NotEnforced") for n in ("a", "cocoon-pool", "unconfigured", "bad")),
    }

    before = await service.metric("controller_runtime_reconcile_total")
    await kubelet.heartbeat("a")
    await kube.patch("Node", "unconfigured", {"metadata": {"labels": {CLASS: "new"}}})

    async def reconciles():
        return await service.metric("controller_runtime_reconcile_total") - before

    await eventually(reconciles)
    await service.idle()
    assert await reconciles() == 1

    await kube.patch("Node", "a", {"metadata": {"labels": {CLASS: "by-hand"}}})
    await node_is(kube, "a", "A")
    await kubelet.add_node("late")
    await node_is(kube, "late", "A")
    await kubelet.remove_node("a")
    await kubelet.add_node("a")
    await node_is(kube, "a", "A")

    await service.idle()
    mark = plane.audit.mark()
    await kube.delete("ConfigMap", "snapshot-cpu-classes", NAMESPACE)
    await restart_in_silence(plane, service)
    assert changed(plane, mark) == set()


async def test_a_change_is_planned_then_held_until_its_pods_go(
    plane, kube, kubelet, namespace, start_service
):
    for name in ("busy", "free", "done"):
        await kubelet.add_node(name, labels={CLASS: "A"})
    await kube.create(class_map(busy="A", free="A", done="A"))
    running = await kube.create(pod("running", namespace, "A", "busy"))
    await kube.create(pod("asleep", namespace, "A", "busy", {HIBERNATE: "true"}))
    await kube.create(pod("plain", namespace, None, "free"))
    await kubelet.finish(await kube.create(pod("finished", namespace, "A", "done")))
    service = await start_service("snapshot-cpu")
    await service.idle()

    edit, token = class_map(busy="B", free="B", done="B"), await viewer_token(kube)
    mark = plane.audit.mark()
    plan = await planned(service, edit, token=token)
    (held,) = (each for each in plan if each["state"] == "held")
    assert held["message"].endswith(f"for {namespace}/asleep, {namespace}/running")
    await kube.apply(edit)
    await node_is(kube, "busy", "A", tainted=True)
    await node_is(kube, "free", "B")
    await node_is(kube, "done", "B")
    for name in ("running", "asleep"):
        await pod_says(kube, name, namespace, refusal(namespace, name, "A", "busy", 'provides "B"'))
    await service.idle()
    assert changed(plane, mark) == predicted(plan)
    assert {w.subresource for w in service.writes(mark) if w.resource == "pods"} == {"status"}
    (event,) = await eventually(lambda: kube.events(kind="Node", name="busy"))
    assert (event["type"], event["message"]) == ("Warning", held["message"])
    (now_held,) = (f for f in await findings(service, token=token) if f["state"] == "held")
    assert now_held["since"]
    assert stored_by_viewer(plane, mark) == []

    # The scheduler keeps further pods of the old class away.
    await kube.create(pod("next", namespace, "A"))
    (why,) = await eventually(lambda: kube.events(name="next", reason="FailedScheduling"))
    assert "taint" in why["message"]
    await kube.delete("Pod", "next", namespace)

    await restart_in_silence(plane, service)
    await kubelet.finish(running)
    await pod_says(kube, "running", namespace, None)
    await node_is(kube, "busy", "A", tainted=True)
    await kube.delete("Pod", "asleep", namespace)
    await node_is(kube, "busy", "B")


async def test_a_pod_is_reported_at_startup_create_and_wake(
    plane, kube, kubelet, namespace, start_service
):
    kubelet.hold_starts()  # So that every write to a pod's status is ours or the test's.
    await kubelet.add_node("a", labels={CLASS: "A"})
    await kubelet.add_node("bare")
    await kube.create(class_map(a="A"))
    await kube.create(pod("early", namespace, "B", "bare"))
    service = await start_service("snapshot-cpu", env={"RECONCILER_SNAPSHOT_CPU_REASSERT": "2s"})
    unclassified = refusal(namespace, "early", "B", "bare", "is unclassified")
    await pod_says(kube, "early", namespace, unclassified)

    mark = plane.audit.mark()
    await kube.create(pod("vm", namespace, "B", "a", {HIBERNATE: "true"}))
    message = refusal(namespace, "vm", "B", "a", 'provides "A"')
    await pod_says(kube, "vm", namespace, message)
    await kube.patch("Pod", "vm", {"metadata": {"annotations": {HIBERNATE: None}}}, namespace)
    for _ in range(2):
        await kube.patch("Pod", "vm", {"status": {"conditions": []}}, namespace, "status")
        await pod_says(kube, "vm", namespace, message)
    times = [w.received for w in service.writes(mark) if w.resource == "pods"]
    assert len(times) == 3
    assert all((later - sooner).total_seconds() > 1 for sooner, later in pairwise(times))
    (event,) = await eventually(lambda: kube.events(name="vm", reason=MISMATCH))
    assert (event["type"], event["message"], event["count"]) == ("Warning", message, 1)
    assert await service.metric(REFUSALS, reason="snapshot_cpu_class_mismatch") == 2
    assert changed(plane, mark) == {("pods", namespace, "vm")}  # The node stays open.

    await kube.patch("Node", "bare", {"metadata": {"labels": {CLASS: "B"}}})
    await pod_says(kube, "early", namespace, None)


async def test_a_pod_that_is_bound_just_after_the_taint_holds_its_node_though_no_event_tells(
    plane, kube, kubelet, namespace, start_service
):
    await kubelet.add_node("a", labels={CLASS: "A"})
    async with FaultProxy(plane) as proxy:
        service = await start_service("snapshot-cpu", server=proxy.url)
        await service.idle()
        proxy.on(resource="pods").hold_events()
        proxy.on(resource="nodes").after_write(
            lambda _: kube.create(pod("vm", namespace, "A", "a"))
        )
        reads = proxy.on(resource="pods", list=True)
        before = len(reads.requests)
        await kube.create(class_map(a="B"))
        read = await reads.seen(before + 1)
        await service.idle()
        await node_is(kube, "a", "A", tainted=True)
        (taint,) = proxy.on(resource="nodes", write=True).requests
        assert read.time - taint.time > 1
        await kube.delete("ConfigMap", "snapshot-cpu-classes", NAMESPACE)
        await node_is(kube, "a", "A")


async def test_rules_classify_new_nodes_and_a_class_with_no_node_is_reported(
    kube, kubelet, namespace, start_service
):
    await kube.create(rule_map(("model=85", "A"), ("model", "B")))
    await kube.create(class_map(listed="C"))
    await kube.create(pod("vm", namespace, "A", schedulerName="nobody"))
    env = {"RECONCILER_FINDINGS_PERIOD": "100ms"}
    service = await start_service("snapshot-cpu", env=env)

    async def stranded():
        return await service.metric("reconciler_findings", reason="NoNodeOfClass")

    await eventually(stranded)
    assert ("vm", "warning", "NoNodeOfClass") in gist(await findings(service))
    for name, model in {"listed": "85", "first": "85", "second": "106"}.items():
        await kubelet.add_node(name, labels={"model": model})
    for name, cpu_class in {"listed": "C", "first": "A", "second": "B"}.items():
        await node_is(kube, name, cpu_class)

    async def has_a_node():
        assert not await stranded()

    await until_passes(has_a_node)

    async def losses(edit):
        found = await planned(service, edit, token=await viewer_token(kube))
        return [each["message"] for each in found if each["reason"] == "LastNodeOfClass"]

    (loss,) = await losses(rule_map(("model", "B")))
    assert loss.startswith('no node is left with the class "A" (first had it)')
    assert await losses(rule_map(("model=85", "B"), ("model", "A"))) == []

    await kube.apply(rule_map(("model=85", "A"), ("model in", "X"), ("model", "C")))
    (event,) = await eventually(lambda: kube.events(reason="InvalidSnapshotCPURule"))
    assert event["message"].startswith("rule 2: expected a label selector")
    await service.idle()
    await node_is(kube, "second", "B")


async def test_the_brakes(plane, kube, kubelet, namespace, start_service):
    for name in ("a", "paused"):
        await kubelet.add_node(name, labels={CLASS: "A"}, taints=[OTHER_TAINT])
    await kube.create(class_map(a="B", paused="B"))
    await kube.create(pod("vm", namespace, "A", "a"))
    await kube.create(pod("quiet", namespace, "A", "a"))
    await pause(kube, "Node", "paused")
    await pause(kube, "Pod", "quiet", namespace)

    mark = plane.audit.mark()
    service = await start_service("snapshot-cpu", env={"RECONCILER_DRY_RUN": "true"})
    await eventually(lambda: service.logs(event="finding", reason="SnapshotCPUClassChangeHeld"))
    assert {("paused", "paused", "Paused"), ("quiet", "paused", "Paused")} < gist(
        await findings(service)
    )
    assert plane.audit.since(mark, user=service.user, writes=True) == []

    del service.env["RECONCILER_DRY_RUN"]
    await service.restart()
    await node_is(kube, "a", "A", tainted=True)
    await pod_says(kube, "vm", namespace, refusal(namespace, "vm", "A", "a", 'provides "B"'))
    await service.idle()
    assert changed(plane, mark) == {("nodes", "", "a"), ("pods", namespace, "vm")}
    await pause(kube, "Node", "paused", on=False)
    await node_is(kube, "paused", "B")

    await service.stop()
    assert (await service.cli("release", "--feature", "snapshot_cpu")).code == 0
    assert (await kube.get("Node", "a"))["spec"]["taints"] == [OTHER_TAINT]
    await pod_says(kube, "vm", namespace, None)
    assert "Ready" in [
        c["type"] for c in (await kube.get("Pod", "vm", namespace))["status"]["conditions"]
    ]


async def test_bad_settings_stop_startup_naming_the_variable(start_service, tmp_path):
    service = await start_service("snapshot-cpu", start=False)
    address, directory = (f"RECONCILER_SNAPSHOT_CPU_WEBHOOK_{x}" for x in ("ADDRESS", "CERT_DIR"))
    cases = [
        ("VK_SNAPSHOT_CPU_CLASS", {"VK_SNAPSHOT_CPU_CLASS": "n2 "}),
        (directory, {address: "127.0.0.1:0", directory: str(tmp_path)}),
    ]
    results = await asyncio.gather(*(service.cli("run", env=env) for _, env in cases))
    for (variable, _), result in zip(cases, results, strict=True):
        assert (result.code, variable in result.stderr) == (2, True), result
