"""Without a bundle: somebody else deploys, and we clear up behind them."""

import json

from fakes.cluster.install import NAMESPACE
from fakes.proxy import FaultProxy
from fakes.waiting import eventually
from tests.e2e.outcomes import (
    after_more_reconciles,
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
from tests.e2e.teardown.builders import (
    COMPONENT,
    NEVER,
    PHASE_1,
    PHASE_2,
    QUICK,
    REMOVED,
    SMALL,
    condition,
    deploy,
    draining,
    hive_config,
    labelled,
    obj,
    pairs,
    pod_spec,
    present,
    running,
    settled,
    workload,
)
from tests.e2e.viewer import checker_token, stored_by_viewer, viewer_token

ACCOUNT = {"ServiceAccount": ["hive-controllers"]}


async def test_a_move_needs_to_label_only_the_namespaces_that_it_concerns(
    kube, start_service, tmp_path
):
    names = [{"op": "add", "path": "/rules/0/resourceNames", "value": ["old", "new"]}]
    patch = {"target": {"kind": "ClusterRole", "name": "reconciler-teardown"}}
    component = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component"}
    component["patches"] = [patch | {"patch": json.dumps(names)}]
    (tmp_path / "kustomization.yaml").write_text(json.dumps(component))
    await deploy(kube, "old", SMALL)
    await deploy(kube, "new", SMALL, labelled=False)
    await kube.create(hive_config("new"))
    service = await start_service("teardown", tmp_path, env=QUICK)
    await settled(kube, "new")
    assert await present(kube, "old", SMALL) == set()
    check, token = (
        ("check", "--service-account", f"{NAMESPACE}/reconciler"),
        await checker_token(kube),
    )
    assert (await service.cli(*check, token=token)).code == 0

    await service.stop()
    await kube.apply(hive_config("other"))
    refused = await service.cli(*check, token=token)
    assert (refused.code, "patch" in refused.stdout, "other" in refused.stdout) == (1, True, True)


async def test_workloads_go_first_and_policies_last_just_as_planned(
    plane, kube, kubelet, start_service
):
    await deploy(kube, "hive", PHASE_1, PHASE_2, NEVER, labelled=False)
    await deploy(kube, "bystander", ACCOUNT, labelled=False)
    old_pods = {each["metadata"]["name"] for each in await running(kube, "hive", 4)}
    for name, labels in {"operator": {COMPONENT: "hive-operator"}, "users": {}}.items():
        await kube.create(obj("Pod", name, "hive", labels, spec=pod_spec()))
    job = await kube.create(obj("Pod", "job", "hive", {COMPONENT: "job"}, spec=pod_spec()))
    await kubelet.finish(job)
    await kube.create(hive_config("ignored", name="another"))
    await kube.create(obj("HiveConfig", "hive"))
    foreign = {"type": "Ready", "status": "True", "reason": "Theirs"}
    await kube.patch("HiveConfig", "hive", {"status": {"conditions": [foreign]}}, None, "status")
    # So slow that only events can move it on.
    service = await start_service("teardown", env={"RECONCILER_TEARDOWN_RETRY": "1h"})
    await settled(kube, "hive")
    await service.idle()
    token = await viewer_token(kube)
    assert await findings(service, token=token) == []

    mark = plane.audit.mark()
    plan = await planned(service, hive_config("new"), token=plane.token)
    for reason, table in (("Phase1", PHASE_1), ("Phase2", PHASE_2)):
        deleted = [f for f in plan if (f["reason"], f["effect"]) == (reason, "delete")]
        assert {(f["kind"], f["name"]) for f in deleted} == pairs(table)
    assert {f["name"] for f in plan if f["reason"] == "Draining"} == old_pods
    # A viewer cannot tell whether a Secret exists, and says so.
    viewed = await planned(service, hive_config("new"), token=token)
    secrets = {"hive-additional-ca", "hiveadmission-sa-token"}
    assert {f["name"] for f in viewed if f["state"] == "unknown"} == secrets
    assert predicted(plan) - predicted(viewed) == {("secrets", "hive", name) for name in secrets}
    assert stored_by_viewer(plane, mark) == []

    await kube.apply(hive_config("new"))
    await condition(kube, "TargetNotReady", "new/hive-controllers")
    assert await labelled(kube) == ["hive", "new"]
    assert await present(kube, "hive", PHASE_1) == pairs(PHASE_1)

    with kubelet.hold_stops():
        await kube.create(workload("Deployment", "hive-controllers", "new"))
        waiting = await draining(kube, "hive")
        assert all(name in waiting["message"] for name in old_pods)
        assert await present(kube, "hive", PHASE_1, PHASE_2) == pairs(PHASE_2)
        found = await findings(service, token=token)
        assert {f["name"] for f in found if f["reason"] == "Draining" and f["since"]} == old_pods
    await settled(kube, "new")

    assert await present(kube, "hive", PHASE_1, PHASE_2, NEVER) == pairs(NEVER)
    assert changed(plane, mark) == predicted(plan) | {("hiveconfigs", "", "hive")}
    order = [each.resource for each in stored(plane, mark) if each.resource != "hiveconfigs"]
    assert order[-9:] == [
        *["serviceaccounts"] * 3,
        *["secrets", "leases", "configmaps"],
        *["networkpolicies"] * 2,
        "namespaces",
    ]
    status = (await kube.get("HiveConfig", "hive"))["status"]
    assert (list(status), status["conditions"][0]) == (["conditions"], foreign)
    await restart_in_silence(plane, service)


async def test_a_stray_replica_set_a_late_pod_and_a_failure_each_hold_only_their_namespace(
    plane, kube, start_service
):
    kept = {"NetworkPolicy": ["hive-controllers"]}
    for name in ("failing", "late", "stray", "unread", "well"):
        await deploy(kube, name, kept, ACCOUNT)
    await deploy(kube, "new", SMALL)
    stray = workload("ReplicaSet", "stray", "stray")
    stray["metadata"]["labels"], stray["spec"]["replicas"] = {COMPONENT: "stray"}, 0
    await kube.create(stray)
    await kube.create(hive_config("new"))
    async with FaultProxy(plane) as proxy:
        late = obj("Pod", "late", "late", {COMPONENT: "late"}, spec=pod_spec())
        accounts = proxy.on(method="DELETE", resource="serviceaccounts", namespace="late")
        accounts.after_write(lambda _: kube.create(late))
        proxy.on(method="DELETE", namespace="failing").answer(500, times=None)
        proxy.on(resource="pods", namespace="unread").answer(500, times=None)
        # Errors are ignored for the ConfigMaps that are found by label.
        proxy.on(resource="configmaps", list=True).answer(500, times=None)
        await start_service("teardown", env=QUICK, server=proxy.url)
        await condition(kube, "ErrorScrubbingOldNamespaces", "/failing/", "/unread/")
        assert await labelled(kube) == ["failing", "late", "new", "stray", "unread"]

        proxy.heal()
        await condition(kube, "Draining", "late waits for Pod late; stray waits for ReplicaSet")
        assert await labelled(kube) == ["late", "new", "stray"]
        assert await present(kube, "late", kept, ACCOUNT) == pairs(kept)
        assert await present(kube, "stray", kept, ACCOUNT) == pairs(kept, ACCOUNT)
        await kube.delete("Pod", "late", "late")
        await kube.delete("ReplicaSet", "stray", "stray")
        await settled(kube, "new")


async def test_the_brakes_a_live_operator_and_a_bad_name(plane, kube, kubelet, start_service):
    await deploy(kube, "old", SMALL)
    await deploy(kube, "new", SMALL, labelled=False)
    await running(kube, "old")
    await kube.create(hive_config("new"))
    mark = plane.audit.mark()
    service = await start_service("teardown", env=QUICK | {"RECONCILER_DRY_RUN": "true"})
    await eventually(lambda: service.logs(event="finding", reason="Phase1"))
    assert plane.audit.since(mark, user=service.user, writes=True) == []

    await kube.create(workload("Deployment", "hive-operator", "default"))
    del service.env["RECONCILER_DRY_RUN"]
    await service.restart()
    (event,) = await eventually(lambda: kube.events(reason="HiveOperatorRunning"))
    assert (event["type"], "default/hive-operator" in event["message"]) == ("Warning", True)
    checks = (await service.cli("check", "-o", "json", token=plane.token)).json()["checks"]
    assert [each["subject"] for each in checks if each["result"] == "failed"] == ["hive-operator"]
    await pause(kube, "HiveConfig", "hive")
    await kube.patch("Deployment", "hive-operator", {"spec": {"replicas": 0}}, "default")
    assert gist(await findings(service)) == {("hive", "paused", "Paused")}
    await service.idle()
    assert changed(plane, mark) == set()

    await kube.apply(hive_config("Not/A.Name"))
    await pause(kube, "HiveConfig", "hive", on=False)
    await condition(kube, "ErrorCreatingHiveNamespace", "'Not/A.Name'")
    assert changed(plane, mark) == {("hiveconfigs", "", "hive")}

    await pause(kube, "Namespace", "old")
    await pause(kube, "NetworkPolicy", "hive-controllers", "old")
    await kube.apply(hive_config("new"))
    await condition(kube, "Draining", "old waits for paused Namespace old")
    assert await present(kube, "old", SMALL) == pairs(SMALL)
    await pause(kube, "Namespace", "old", on=False)
    await gone(kube, "Deployment", "hive-controllers", "old")
    await condition(kube, "Draining", "old waits for paused NetworkPolicy")
    await after_more_reconciles(service)
    assert await labelled(kube) == ["new", "old"]

    await service.stop()
    result = await service.cli("release", "--feature", "teardown")
    assert (result.code, REMOVED in result.stdout) == (0, True)
    assert (await kube.get("HiveConfig", "hive"))["status"]["conditions"] == []
