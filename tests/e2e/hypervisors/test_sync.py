import json

import pytest

from fakes.waiting import eventually
from tests.e2e.hypervisors.builders import (
    AGGREGATES,
    PAUSED,
    TRAITS,
    ZONE,
    annotate,
    node,
    synced,
)

POOL = "worker.gardener.cloud/pool"


@pytest.fixture(autouse=True)
async def _hypervisor_crd(crds):
    await crds("hypervisor")


def condition(type_, status, reason):
    rest = {"message": "m", "lastTransitionTime": "2024-01-01T00:00:00Z"}
    return {"type": type_, "status": status, "reason": reason, **rest}


async def conditions(kube, name):
    stored = (await kube.get("Hypervisor", name))["status"].get("conditions", [])
    return {each["type"]: each for each in stored}


async def test_a_hypervisor_follows_its_node_through_life(plane, kube, start_service):
    service = await start_service("hypervisors", env={"RECONCILER_HYPERVISORS_SELECTOR": "!old"})
    mark = plane.audit.mark()
    await kube.create(node("plain") | {"metadata": {"name": "plain"}})
    await kube.create(node("legacy", {"old": "yes"}))
    created = await kube.create(node("a", addresses=["127.0.0.1", "127.0.0.2"]))

    hypervisor = await synced(
        kube, "a", aggregates=[], lifecycleEnabled=False, evacuateOnReboot=False
    )
    assert hypervisor["metadata"]["labels"] == {ZONE: "z1"}
    assert hypervisor["status"]["internalIp"] == "127.0.0.1"
    owner = {"apiVersion": "v1", "kind": "Node", "name": "a", "blockOwnerDeletion": True}
    assert hypervisor["metadata"]["ownerReferences"] == [
        owner | {"uid": created["metadata"]["uid"]}
    ]
    await service.idle()
    assert [(w.verb, w.subresource, w.name) for w in service.writes(mark)] == [
        ("create", "", "a"),
        ("patch", "status", "a"),
    ]

    await annotate(kube, "a", {AGGREGATES: "a,b", TRAITS: "CUSTOM_B, custom_a"})
    hypervisor = await synced(
        kube, "a", aggregates=["a", "b", "z1"], customTraits=["CUSTOM_B", "custom_a"]
    )
    ours = [m for m in hypervisor["metadata"]["managedFields"] if m["manager"] == "hypervisor"]
    assert [set(m["fieldsV1"]["f:spec"]) for m in ours if "f:spec" in m["fieldsV1"]] == [
        {"f:aggregates", "f:customTraits"}
    ]

    await kube.patch("Hypervisor", "a", {"spec": {"aggregates": ["x"], "version": "theirs"}})
    await synced(kube, "a", aggregates=["a", "b", "z1"], version="theirs")
    await kube.delete("Hypervisor", "a")
    await synced(kube, "a", aggregates=["a", "b", "z1"], version=None)

    # Removing the annotation hands the field over; the traits show when we have seen that.
    await annotate(kube, "a", {AGGREGATES: None, TRAITS: ""})
    await synced(kube, "a", aggregates=["a", "b", "z1"], customTraits=[])
    await kube.patch("Hypervisor", "a", {"spec": {"aggregates": ["x"], "customTraits": ["y"]}})
    await synced(kube, "a", aggregates=["x"], customTraits=[])

    await service.idle()
    mark = plane.audit.mark()
    await service.restart()
    await service.idle()
    assert service.writes(mark) == []
    assert [each["metadata"]["name"] for each in await kube.list("Hypervisor")] == ["a"]
    assert service.logs(level="error") == []


async def test_what_upstream_writes_from_the_same_node_never_makes_us_write(
    plane, kube, start_service
):
    await kube.create(node("a", None, {AGGREGATES: "z1,a,a"}, ["127.0.0.1", "127.0.0.2"]))
    service = await start_service("hypervisors")
    await synced(kube, "a", aggregates=["z1", "a"])
    await service.idle()
    mark = plane.audit.mark()

    async def upstream_writes(patch, **how):
        before = await service.metric("controller_runtime_reconcile_total")
        await kube.patch("Hypervisor", "a", patch, **how)

        async def reconciled():
            return await service.metric("controller_runtime_reconcile_total") > before

        await eventually(reconciled)

    await upstream_writes({"spec": {"aggregates": ["z1", "a", "a", "z1"]}})
    for address in ("127.0.0.2", "127.0.0.1"):
        await upstream_writes({"status": {"internalIp": address}}, subresource="status")
    await service.idle()
    assert service.writes(mark) == []


async def test_offboarding_freezes_the_spec_and_waits_for_agent_pods(
    kube, namespace, start_service
):
    await kube.create(node("a", None, {AGGREGATES: "a"}, finalizers=["example.com/hold"]))
    await kube.delete("Node", "a")
    service = await start_service(
        "hypervisors", env={"RECONCILER_HYPERVISORS_AGENT_NAMESPACES": namespace}
    )
    await synced(kube, "a", maintenance="termination", aggregates=["a", "z1"])
    terminating = (await conditions(kube, "a"))["Terminating"]
    assert (terminating["status"], terminating["message"]) == ("True", "Node is terminating")

    tolerant = [{"key": "kvm.cloud.sap/offboarding", "operator": "Exists"}]
    for name, tolerations in (("agent", []), ("stays", tolerant)):
        spec = {"nodeName": "a", "containers": [{"name": "c", "image": "i"}]}
        metadata = {"name": name, "namespace": namespace}
        pod = {"metadata": metadata, "spec": spec | {"tolerations": tolerations}}
        await kube.create({"apiVersion": "v1", "kind": "Pod", **pod})
    foreign = [condition("Ready", "False", "Theirs"), condition("Evicting", "False", "Done")]
    status = {"status": {"conditions": [*foreign, terminating]}}
    await kube.patch("Hypervisor", "a", status, subresource="status")
    edit = {
        "metadata": {"labels": {POOL: "p"}, "annotations": {AGGREGATES: "b"}},
        "spec": {"taints": [{"key": "kvm.cloud.sap/offboarding", "effect": "NoExecute"}]},
    }
    await kube.patch("Node", "a", edit)

    async def evicted(status):
        found = (await conditions(kube, "a"))["AgentPodsEvicted"]
        return found["status"] == status and found

    running = await eventually(lambda: evicted("False"))
    assert running["message"] == f"1 agent pod(s) still running on node: {namespace}/agent"
    hypervisor = await synced(kube, "a", aggregates=["a", "z1"])
    assert hypervisor["metadata"]["labels"][POOL] == "p"
    assert hypervisor["status"]["conditions"][:3] == [*foreign, terminating]
    findings = (await service.cli("status", "-o", "json")).json()["features"][0]["findings"]
    assert {each["reason"] for each in findings} == {"SpecFrozen", "AgentPodsRunning"}

    done = {"status": {"phase": "Succeeded"}}
    await kube.patch("Pod", "agent", done, namespace, subresource="status")
    assert (await eventually(lambda: evicted("True")))["reason"] == "NoAgentPods"
    assert service.logs(level="error") == []


async def test_a_paused_object_is_left_alone_until_the_annotation_goes(kube, start_service):
    await kube.create(node("a"))
    await kube.create(node("b", None, {PAUSED: "true"}))
    service = await start_service("hypervisors")
    await synced(kube, "a")
    await annotate(kube, "a", {PAUSED: "true"}, kind="Hypervisor")
    await service.restart()  # So that it has seen the pause before the edit.
    await annotate(kube, "a", {AGGREGATES: "x"})

    findings = (await service.cli("status", "-o", "json")).json()["features"][0]["findings"]
    assert {(f["kind"], f["name"], f["state"]) for f in findings} == {
        ("Hypervisor", "a", "paused"),
        ("Node", "b", "paused"),
    }
    await service.idle()
    await synced(kube, "a", aggregates=[])
    assert await kube.get("Hypervisor", "b") is None

    await annotate(kube, "a", {PAUSED: None}, kind="Hypervisor")
    await annotate(kube, "b", {PAUSED: None})
    await synced(kube, "a", aggregates=["x", "z1"])
    await synced(kube, "b")


async def test_exactly_what_plan_predicts_changes(plane, kube, start_service, tmp_path):
    for name in "abc":
        await kube.create(node(name, None, {AGGREGATES: "old"}))
    service = await start_service("hypervisors")
    for name in "abc":
        await synced(kube, name, aggregates=["old", "z1"])
    await service.idle()
    edits = [
        node("a", None, {AGGREGATES: "new"}),
        node("b", None, {AGGREGATES: " old,"}),
        node("d"),
    ]
    file = tmp_path / "nodes.json"
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": edits}))

    mark = plane.audit.mark()
    result = await service.cli("plan", "-f", file, "-o", "json")
    assert result.code == 1, result
    assert [e for e in service.writes(mark) if not (e.dry_run or "review" in e.resource)] == []
    predicted = {(f["kind"], f["name"], f["effect"]): f for f in result.json()["findings"]}
    assert predicted.keys() == {("Hypervisor", "a", "update"), ("Hypervisor", "d", "create")}
    assert predicted["Hypervisor", "a", "update"]["message"] == (
        'spec.aggregates: ["old", "z1"] -> ["new", "z1"]'
    )

    mark = plane.audit.mark()
    plane.kubectl("apply", "-f", file)
    await synced(kube, "a", aggregates=["new", "z1"])
    await synced(kube, "d")
    await service.idle()
    assert {(w.resource, w.name) for w in service.writes(mark)} == {
        ("hypervisors", "a"),
        ("hypervisors", "d"),
    }
    assert (await service.cli("plan", "-f", file)).code == 0


async def test_a_false_that_names_pods_beyond_our_namespaces_stands(kube, namespace, start_service):
    offboarding = {"taints": [{"key": "kvm.cloud.sap/offboarding", "effect": "NoExecute"}]}
    for name, where in (("theirs", "elsewhere"), ("ours", namespace)):
        await kube.create(node(name) | {"spec": offboarding})
        spec = {"maintenance": "termination"}
        identity = {"apiVersion": "kvm.cloud.sap/v1", "kind": "Hypervisor"}
        await kube.create(identity | {"metadata": {"name": name}, "spec": spec})
        running = condition("AgentPodsEvicted", "False", "AgentPodsRunning")
        running["message"] = f"1 agent pod(s) still running on node: {where}/nova"
        status = {"status": {"conditions": [condition("Evicting", "False", "Done"), running]}}
        path = f"/apis/kvm.cloud.sap/v1/hypervisors/{name}/status?fieldManager=hypervisor"
        await kube.request("PATCH", path, status, content_type="application/merge-patch+json")
    env = {"RECONCILER_HYPERVISORS_AGENT_NAMESPACES": namespace}
    service = await start_service("hypervisors", env=env)

    for name, status in (("theirs", "False"), ("ours", "True")):
        await synced(kube, name)
        assert (await conditions(kube, name))["AgentPodsEvicted"]["status"] == status
    findings = (await service.cli("status", "-o", "json")).json()["features"][0]["findings"]
    assert [(f["name"], f["reason"]) for f in findings] == [
        ("theirs", "AgentPodsReportedElsewhere")
    ]
