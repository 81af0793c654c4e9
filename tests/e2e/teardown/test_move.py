"""With a bundle: changing the target is the whole move."""

import itertools

import pytest

from fakes.cluster.kube import Kube
from fakes.proxy import FaultProxy
from fakes.waiting import eventually, until_passes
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
    SMALL,
    Bundle,
    condition,
    deploy,
    draining,
    hive_config,
    labelled,
    obj,
    pairs,
    present,
    running,
    settled,
    workload,
)
from tests.e2e.viewer import viewer_token

NAME = "hive-controllers"
KEPT_WHILE_DRAINING = {"NetworkPolicy": [NAME], "ServiceAccount": [NAME]}
EXAMPLE = {**KEPT_WHILE_DRAINING, "Deployment": [NAME], "ConfigMap": [f"{NAME}-config"]}
KEEP = {"metadata": {"finalizers": ["example.com/keep"]}}
LET_GO = {"metadata": {"finalizers": None}}


@pytest.fixture
def bundle(tmp_path):
    return Bundle(tmp_path)


@pytest.fixture(autouse=True)
def _never_two_namespaces_at_once(kubelet):
    live, overlaps = {}, []

    def started(pod):
        live[pod["metadata"]["uid"]] = pod["metadata"]["namespace"]
        if len(set(live.values())) > 1:
            overlaps.append(sorted(live.values()))

    kubelet.on_start.append(started)
    kubelet.on_end.append(lambda pod: live.pop(pod["metadata"]["uid"]))
    yield
    assert overlaps == []


@pytest.fixture
def install(kube, bundle, start_service):
    async def in_a(pods=1, **how):
        await kube.create(hive_config("a"))
        service = await start_service("teardown", "teardown-bundle", env=bundle.env, **how)
        await settled(kube, "a")
        await running(kube, "a", pods)
        return service

    return in_a


async def moved(kube, target, *former, pods=1):
    await settled(kube, target)
    await running(kube, target, pods)
    assert await present(kube, target, EXAMPLE) == pairs(EXAMPLE)
    assert await subject(kube) == target
    for name in former:
        assert await present(kube, name, EXAMPLE) == set()


async def subject(kube):
    return (await kube.get("ClusterRoleBinding", NAME))["subjects"][0]["namespace"]


async def readiness(kube):
    config = await kube.get("HiveConfig", "hive")
    status = config["status"]
    assert status["observedGeneration"] == config["metadata"]["generation"]
    (ready,) = (each for each in status["conditions"] if each["type"] == "Ready")
    return ready["status"], ready["reason"], status["configApplied"]


@pytest.mark.slow
async def test_old_pods_keep_their_rights_to_the_end_and_then_the_new_ones_start(
    plane, kube, kubelet, bundle, install
):
    client = {"service": {"name": "hook", "namespace": "anywhere"}}
    hook = {"name": "a.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    role = {"kind": "Role", "name": "extra", "apiGroup": "rbac.authorization.k8s.io"}
    bundle.write(
        "more.yml",
        workload("StatefulSet", "sync", label="app"),
        workload("DaemonSet", "agent", label="app"),
        obj("Service", "hook"),
        obj("Secret", "key", stringData={"where": "${TARGET_NAMESPACE}"}),
        obj("Role", "extra", rules=[{"apiGroups": [""], "resources": ["*"], "verbs": ["*"]}]),
        obj(
            "RoleBinding",
            "extra",
            roleRef=role,
            subjects=[{"kind": "ServiceAccount", "name": NAME}],
        ),
        # With no rules, so that nothing calls them.
        obj("ValidatingWebhookConfiguration", "hook", webhooks=[hook | {"clientConfig": client}]),
        obj("MutatingWebhookConfiguration", "hook", webhooks=[hook | {"clientConfig": client}]),
    )
    service = await install(pods=3)
    assert await readiness(kube) == ("True", "DeploymentSuccess", True)
    await kube.create(obj("Lease", f"{NAME}-leader", "a"))
    await kube.create(obj("ConfigMap", "domains-x7k", "a", {"managed-domains": "true"}))
    (old,) = await kube.list("Pod", "a", labels={"app": NAME})
    bound = {"kind": "Pod", "name": old["metadata"]["name"], "uid": old["metadata"]["uid"]}
    path = f"/api/v1/namespaces/a/serviceaccounts/{NAME}/token"
    token = (await kube.request("POST", path, {"spec": {"boundObjectRef": bound}}))["status"][
        "token"
    ]
    # From a laptop, where the bundle is not at hand.
    laptop = {"token": await viewer_token(kube), "env": {"RECONCILER_TEARDOWN_BUNDLE": "/absent"}}
    assert await findings(service, **laptop) == []
    assert ("hive", "unknown", "CannotRead") in gist(
        await planned(service, hive_config("b"), **laptop)
    )

    plan = await planned(service, hive_config("b"), token=plane.token)
    mark = plane.audit.mark()
    with kubelet.hold_stops():
        await kube.apply(hive_config("b"))
        await draining(kube, "a")
        await after_more_reconciles(service)
        # Its first use, so no cache of the server's can vouch for the token.
        async with Kube(plane, token=token) as old_pod:
            await old_pod.patch("Lease", f"{NAME}-leader", {"spec": {"holderIdentity": ""}}, "a")
        assert await present(kube, "a", EXAMPLE) == pairs(KEPT_WHILE_DRAINING)
        assert await present(kube, "b", EXAMPLE) == pairs(EXAMPLE) - {("Deployment", NAME)}
        assert await kube.get("RoleBinding", "extra", "a")
        assert await kube.get("ConfigMap", "domains-x7k", "a") is None
        assert await readiness(kube) == ("False", "Draining", False)
    await moved(kube, "b", "a", pods=3)
    assert changed(plane, mark) == predicted(plan) | {("hiveconfigs", "", "hive")}
    assert [each.resource for each in stored(plane, mark)[:2]] == ["namespaces", "networkpolicies"]
    assert (await kube.get("ConfigMap", f"{NAME}-config", "b"))["data"] == {"HIVE_NS": "b"}
    configuration = await kube.get("MutatingWebhookConfiguration", "hook")
    assert configuration["webhooks"][0]["clientConfig"]["service"]["namespace"] == "b"

    await restart_in_silence(plane, service)
    assert await findings(service) == []

    # Hand edits are undone, and edits of the bundle applied, except to a paused object.
    await pause(kube, "Service", "hook", "b")
    await kube.patch("Service", "hook", {"spec": {"ports": [{"port": 1}]}}, "b")
    await kube.patch("Secret", "key", {"data": {"where": "eA=="}}, "b")
    await kube.patch("ConfigMap", f"{NAME}-config", {"data": None}, "b")
    bundle.write(
        "new.json", text='{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"new"}}'
    )

    async def mended():
        assert (await kube.get("Secret", "key", "b"))["data"] == {"where": "Yg=="}
        assert (await kube.get("ConfigMap", f"{NAME}-config", "b"))["data"] == {"HIVE_NS": "b"}
        assert await kube.get("ConfigMap", "new", "b")

    await until_passes(mended)
    assert [p["port"] for p in (await kube.get("Service", "hook", "b"))["spec"]["ports"]] == [1]

    await kube.delete("HiveConfig", "hive")
    await gone(kube, "Deployment", NAME, "b")
    await gone(kube, "ClusterRoleBinding", NAME)


async def test_a_to_b_and_back_in_mid_drain(kube, kubelet, install):
    await install()
    policy = await kube.get("NetworkPolicy", NAME, "a")
    with kubelet.hold_stops():
        await kube.apply(hive_config("b"))
        await draining(kube, "a")
        await kube.apply(hive_config("a"))
        await moved(kube, "a", "b")
    assert await kube.get("NetworkPolicy", NAME, "a") == policy


async def test_a_target_that_changes_back_during_a_pass_loses_nothing(plane, kube, install):
    async with FaultProxy(plane) as proxy:
        await install(server=proxy.url)
        mark = plane.audit.mark()
        back = proxy.on(resource="deployments", namespace="b").after_write(
            lambda _: kube.apply(hive_config("a"))
        )
        await kube.apply(hive_config("b"))
        await back.wait()
        await gone(kube, "NetworkPolicy", NAME, "b")
        await moved(kube, "a", "b")
        assert [each for each in stored(plane, mark) if each.namespace == "a"] == []


async def test_a_to_b_to_c(kube, kubelet, install):
    await install()
    with kubelet.hold_stops():
        await kube.apply(hive_config("b"))
        await draining(kube, "a")
        await kube.apply(hive_config("c"))

        async def b_has_finished():
            assert await labelled(kube) == ["a", "c"]

        await until_passes(b_has_finished)
        assert await present(kube, "b", EXAMPLE) == set()
        assert await present(kube, "a", EXAMPLE) == pairs(KEPT_WHILE_DRAINING)
        assert (await kube.get("Deployment", NAME, "c"), await subject(kube)) == (None, "a")
    await moved(kube, "c", "a", "b")


async def test_a_former_namespace_that_is_terminating_or_deleted(plane, kube, kubelet, install):
    async with FaultProxy(plane) as proxy:
        await install(server=proxy.url)
        await kube.create(obj("ConfigMap", "anchor", "a"))
        await kube.patch("ConfigMap", "anchor", KEEP, "a")
        with kubelet.hold_stops():
            await kube.apply(hive_config("b"))
            await draining(kube, "a")
            await kube.delete("Namespace", "a")
        await moved(kube, "b", "a")
        assert (await kube.get("Namespace", "a"))["status"]["phase"] == "Terminating"

        # This one vanishes between our last deletion and the unlabelling.
        unlabel = proxy.on(method="PATCH", resource="namespaces", name="b").hold()
        await kube.apply(hive_config("c"))
        request = await unlabel.wait()
        await kube.delete("Namespace", "b")
        await gone(kube, "Namespace", "b")
        unlabel.release()
        await moved(kube, "c")
        assert request.status == 404
        assert not [e for e in await kube.events(kind="HiveConfig") if e["type"] == "Warning"]


async def test_a_terminating_target_or_a_dying_object_in_it_stops_the_move(plane, kube, install):
    await install()
    for name in ("b", "c"):
        await deploy(kube, name, {"ConfigMap": [f"{NAME}-config"]}, labelled=False)
        await kube.patch("ConfigMap", f"{NAME}-config", KEEP, name)
    await kube.delete("Namespace", "b")
    await kube.delete("ConfigMap", f"{NAME}-config", "c")
    mark = plane.audit.mark()

    await kube.apply(hive_config("b"))
    await condition(kube, "TargetNotReady", "Namespace b is terminating")
    await kube.apply(hive_config("c"))
    await condition(kube, "TargetNotReady", f"ConfigMap c/{NAME}-config is terminating")
    assert await readiness(kube) == ("False", "TargetNotReady", False)
    assert [each for each in stored(plane, mark) if each.verb == "delete"] == []
    await kube.patch("ConfigMap", f"{NAME}-config", LET_GO, "c")
    await moved(kube, "c", "a")


async def test_a_bundle_that_would_not_work_deletes_nothing(plane, kube, bundle, install):
    service = await install()
    mark = plane.audit.mark()
    bundle.write("bad.yaml", obj("Pod", "stray"))
    await kube.apply(hive_config("b"))
    said = await condition(kube, "InvalidBundle", "bad.yaml:1", "cannot hold a Pod")
    assert [f["message"] for f in await findings(service)] == [said["message"]]

    refused = workload("Deployment", "extra", label="app")
    refused["spec"]["replicas"] = -1
    bundle.write("bad.yaml", refused)
    await condition(kube, "ErrorDeployingHive", "bad.yaml:1", "spec.replicas")
    assert ("hive", "refused", "ErrorDeployingHive") in gist(await findings(service))

    volume = {"name": "cert", "secret": {"secretName": "serving-cert"}}
    bundle.write("bad.yaml", workload("Deployment", "extra", label="app", volumes=[volume]))
    await condition(kube, "TargetNotReady", "needs Secret b/serving-cert")
    assert [each for each in stored(plane, mark) if each.verb == "delete"] == []
    assert await subject(kube) == "a"
    await kube.create(obj("Secret", "serving-cert", "b"))
    await moved(kube, "b", "a", pods=2)


async def test_an_install_by_another_deployer_is_taken_over_with_its_api_service(
    kube, bundle, start_service
):
    name, service = "v1.admission.hive.openshift.io", {"name": "hiveadmission", "namespace": "a"}
    spec = {"group": name[3:], "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    api_service = obj("APIService", name, spec=spec | {"service": service})
    bundle.write("admission.yaml", api_service, obj("Service", "hiveadmission"))
    await deploy(kube, "a", SMALL)
    await running(kube, "a")
    await kube.create(hive_config("b"))
    try:
        await kube.create(api_service)
        await start_service("teardown", "teardown-bundle", env=bundle.env)
        await moved(kube, "b", "a")
        assert (await kube.get("APIService", name))["spec"]["service"]["namespace"] == "b"
    finally:
        # Nothing serves it, and a broken group stalls the namespace controller.
        await kube.delete("HiveConfig", "hive")
        await gone(kube, "APIService", name)


@pytest.mark.slow
async def test_a_move_survives_being_killed_after_every_fourth_write(plane, kube, kubelet, install):
    async with FaultProxy(plane) as proxy:
        service = await install(server=proxy.url)
        kubelet.stop_delay = 1
        writes, kills = itertools.count(1), 0

        async def kill(_request):
            if next(writes) % 4 == 0:
                service.kill()

        def counts(request):
            return request.resource not in ("leases", "events") and "dryRun" not in request.query

        rule = proxy.on(counts).after_write(kill, times=None)
        await kube.apply(hive_config("b"))

        async def has_finished():
            nonlocal kills
            if not service.running:
                kills += 1
                await service.restart(wait=False)
            conditions = (await kube.get("HiveConfig", "hive"))["status"]["conditions"]
            return any("is b," in each["message"] for each in conditions)

        await eventually(has_finished, timeout=280)
        rule.remove()
        await moved(kube, "b", "a")
        assert kills >= 3


@pytest.mark.slow
async def test_a_setting_that_we_do_not_act_on_is_named_and_not_claimed(plane, kube, install):
    service = await install()
    unset = {"exportMetrics": False, "backup": {"velero": {}}, "disabledControllers": []}
    spec = {"maintenanceMode": True, "logLevel": "debug", **unset}
    edited = hive_config("a")
    edited["spec"] |= spec
    refusal = ("hive", "refused", "UnsupportedSettings")
    assert refusal in gist(await planned(service, edited, token=await viewer_token(kube)))

    async def is_ready(*expected):
        assert await readiness(kube) == expected
        stored = (await kube.get("HiveConfig", "hive"))["status"]["conditions"]
        return {each["type"]: each["message"] for each in stored}

    await kube.patch("HiveConfig", "hive", {"spec": spec})
    said = await eventually(lambda: is_ready("False", "UnsupportedSettings", False))
    assert said["UnsupportedSettings"].endswith("act on spec.logLevel, spec.maintenanceMode")
    assert gist(await findings(service)) == {refusal}
    await restart_in_silence(plane, service)

    await kube.patch("HiveConfig", "hive", {"spec": {"maintenanceMode": False, "logLevel": None}})
    said = await eventually(lambda: is_ready("True", "DeploymentSuccess", True))
    assert "UnsupportedSettings" not in said
