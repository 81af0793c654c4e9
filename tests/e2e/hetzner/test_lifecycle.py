"""Standalone mode, from a claim to a server and back."""

import json

import pytest
import yaml

from fakes.cluster.install import MANIFESTS
from fakes.collector import FakeCollector
from fakes.hetzner import Fault
from fakes.hetzner.project import ROOT_PASSWORD
from fakes.waiting import eventually
from reconciler.kube.objects import PAUSED
from tests.e2e.hetzner.builders import (
    cloud_writes,
    condition,
    is_tainted,
    names,
    pdb,
    plan,
    pod,
    polls,
    reaches,
    reasons,
    settled,
    with_effect,
)
from tests.e2e.outcomes import pause

USER_DATA = "join-token-of-the-cluster"


def attachment(node):
    source = {"persistentVolumeName": "data"}
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "VolumeAttachment",
        "metadata": {"name": "data"},
        "spec": {"attacher": "csi.example.com", "nodeName": node, "source": source},
    }


async def static_pod(kube, namespace, node, **spec):
    uid = (await kube.get("Node", node))["metadata"]["uid"]
    made = pod(namespace, "stays", node, **spec)
    made["metadata"]["ownerReferences"] = [
        {"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}
    ]
    return made


async def gone(kube, kind, name, namespace=None):
    async def check():
        return await kube.get(kind, name, namespace) is None

    await eventually(check)


async def test_a_kill_a_lost_answer_and_a_late_list_each_leave_one_server(fleet, start):
    await fleet.add_class()
    await fleet.add_pool(replicas=1)
    held = fleet.api.inject(Fault("POST /servers", hold=True, times=1))
    service = await start("standalone")
    await eventually(held.hit.is_set)
    service.kill()
    held.lift()
    await service.restart()
    await settled(fleet, 1)

    fleet.api.inject(Fault("POST /servers", lose_answer=True, times=1))
    await fleet.edit_pool(replicas=2)
    await settled(fleet, 2)
    assert len(cloud_writes(fleet)) == 2

    # The list finds nothing, and then an earlier create lands: only the name is left to tell.
    late = fleet.api.inject(Fault("GET /servers.*nodeclaim", hold=True, times=1))
    before = names(await fleet.kube.list("NodeClaim"))
    await fleet.edit_pool(replicas=3)
    await eventually(late.hit.is_set)
    (name,) = names(await fleet.kube.list("NodeClaim")) - before
    owner = {"karpenter.sh/cluster": "prod", "karpenter.sh/nodeclaim": name}
    fleet.project.add_server(
        f"karpenter-{name}", fleet.image.id, "cx33", labels=owner, networks=[fleet.network]
    )
    late.lift()
    await settled(fleet, 3)
    assert cloud_writes(fleet)[-1].status == 409
    labels = (await fleet.kube.get("NodeClaim", name))["metadata"]["labels"]
    assert labels["node.kubernetes.io/instance-type"] == "cx33"


@pytest.mark.slow
async def test_a_claim_that_is_paused_during_its_launch_gets_no_server(fleet, start, kube):
    await fleet.add_class()
    await fleet.add_pool(replicas=1)
    lookup = fleet.api.inject(Fault("GET /servers.*nodeclaim", hold=True, times=1))
    service = await start("standalone")
    await eventually(lookup.hit.is_set)
    (name,) = names(await kube.list("NodeClaim"))
    await pause(kube, "NodeClaim", name)
    await polls(fleet, 1)
    lookup.lift()
    await service.idle()
    await polls(fleet)
    assert fleet.api.sent("^POST") == []

    await kube.patch("NodeClaim", name, {"metadata": {"annotations": {PAUSED: None}}})
    await settled(fleet, 1)


async def test_only_servers_with_our_cluster_label_are_ever_deleted(fleet, start, kube):
    await fleet.add_class()
    await fleet.add_pool()
    project, fleet.machines.deletes_nodes = fleet.project, False
    theirs = await fleet.add_inherited("theirs", labels={"karpenter.sh/cluster": "staging"})
    unlabelled = project.add_server("bastion", 0)
    orphan = project.add_server("orphan", 0, labels={"karpenter.sh/cluster": "prod"})
    vanished = await fleet.add_inherited("vanished")
    del project.servers[vanished.id]
    await fleet.kubelet.set_ready(theirs.name, False)
    service = await start("standalone", ORPHAN_AGE="1s")
    await polls(fleet, 3)
    assert names(await kube.list("NodeClaim")) == {"theirs", "vanished"}
    assert "OrphanedServer" in {reason for _, reason in await reasons(service)}
    assert cloud_writes(fleet) == []

    await kube.delete("NodeClaim", "theirs")
    await fleet.kubelet.set_ready(vanished.name, False)
    await gone(kube, "NodeClaim", "vanished")
    await gone(kube, "Node", vanished.name)
    service.env["RECONCILER_HETZNER_DELETE_ORPHANS"] = "true"
    await service.restart()
    await eventually(lambda: orphan.id not in project.servers)
    await reaches(kube, "NodeClaim", "theirs", "InstanceTerminating", "ServerNotOwned")
    assert project.servers.keys() == {theirs.id, unlabelled.id}

    await kube.patch("NodeClaim", "theirs", {"metadata": {"finalizers": None}})
    await kube.delete("Node", theirs.name)
    await gone(kube, "Node", theirs.name)
    assert len(cloud_writes(fleet)) == 1


async def test_bad_input_is_named_touches_no_node_and_leaks_no_secret(
    fleet, start, kube, plane, tmp_path
):
    reference = {"namespace": "reconciler-system", "name": "join", "key": "data"}
    await fleet.add_class(userData=f"inline-{USER_DATA}")
    await fleet.add_pool(replicas=1)
    await fleet.add_inherited("a")
    token = tmp_path / "token"
    token.write_text("a-wrong-token")
    mark = plane.audit.mark()
    async with FakeCollector() as collector:
        env = {
            "HCLOUD_TOKEN": None,
            "HCLOUD_TOKEN_FILE": str(token),
            "RECONCILER_LOG_LEVEL": "debug",
        }
        service = await start("standalone", env=env | collector.environment())

        async def names_it(type_, reason, text, kind="HCloudNodeClass", name="default"):
            assert text in await reaches(kube, kind, name, type_, reason)

        await names_it("NetworkReady", "NetworkLookupFailed", "HCLOUD_TOKEN")
        await fleet.edit_class(networkID=404, firewallIDs=[405], userDataSecretRef=reference)
        token.write_bytes(f"\ufeff{fleet.api.token}\r\n".encode())
        await names_it("NetworkReady", "NetworkNotFound", "404")
        await names_it("ResourcesReady", "FirewallsNotFound", "405")
        await names_it("UserDataReady", "UserDataSecretNotFound", "reconciler-system/join")
        await eventually(lambda: kube.events(name="a", reason="DisruptionBlocked"))

        await fleet.edit_class(networkID=fleet.network, firewallIDs=None, labels={"a": "b c"})
        metadata = {"namespace": "reconciler-system", "name": "join"}
        await kube.create(
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": metadata,
                "stringData": {"data": USER_DATA},
            }
        )
        await names_it("ResourcesReady", "LabelsInvalid", "'b c'")
        window = {"nodes": "1", "schedule": "0 25 * * *", "duration": "1h"}
        await fleet.edit_pool(replicas=2, disruption={"budgets": [window]})
        await fleet.edit_class(labels=None)
        await names_it("Ready", "Ready", "")
        await names_it(
            "ValidationSucceeded", "NodePoolValidationFailed", "0 25", "NodePool", "workers"
        )
        assert cloud_writes(fleet) == []
        assert "nodes" not in {write.resource for write in service.writes(mark)}

        await fleet.edit_pool(disruption={"budgets": None})
        await settled(fleet, 2)
        assert list(fleet.project.servers.values())[-1].user_data == USER_DATA
        await service.stop()
        assert "hetzner POST /servers" in {span.name for span in collector.spans}
    statuses = [
        obj["status"]
        for kind in ("HCloudNodeClass", "NodePool", "NodeClaim")
        for obj in await kube.list(kind)
    ]
    said = (
        service.log.read_text()
        + repr(collector.spans)
        + json.dumps([statuses, await kube.events()])
    )
    for secret in (fleet.api.token, "a-wrong-token", USER_DATA, ROOT_PASSWORD):
        assert secret not in said


async def test_a_drain_goes_by_tiers_and_waits_for_pdbs_and_volumes(fleet, start, kube, namespace):
    await fleet.add_class()
    await fleet.add_pool()
    node = (await fleet.add_inherited("a")).name
    keep = "karpenter.sh/do-not-disrupt"
    for each in (
        pod(namespace, "plain", node),
        pod(namespace, "guarded", node, labels={"app": "web"}),
        pod(namespace, "job", node, annotations={keep: "true"}),
        pod(namespace, "critical", node, priorityClassName="system-node-critical"),
        await static_pod(kube, namespace, node),
    ):
        await kube.create(each)
    await kube.create(pdb(namespace, 1))
    await kube.create(attachment(node))
    service = await start("standalone")

    async def waits_for(text, pods):
        async def check():
            assert text in condition(await kube.get("NodeClaim", "a"), "Drained")["message"]
            return names(await kube.list("Pod", namespace)) == {*pods, "critical", "stays"}

        await eventually(check)

    await kube.delete("NodeClaim", "a")
    await waits_for(f"PodDisruptionBudget {namespace}/web", ["guarded", "job"])
    assert ("a", "Draining") in await reasons(service)
    await kube.delete("PodDisruptionBudget", "web", namespace)
    await waits_for(f"pod {namespace}/job", ["job"])
    await kube.patch("Pod", "job", {"metadata": {"annotations": {keep: None}}}, namespace)
    await reaches(kube, "NodeClaim", "a", "VolumesDetached", "AwaitingVolumeDetachment")
    assert names(await kube.list("Pod", namespace)) == {"stays"}
    drained = await kube.get("Node", node)
    assert is_tainted(drained)
    assert (
        "node.kubernetes.io/exclude-from-external-load-balancers" in drained["metadata"]["labels"]
    )
    assert cloud_writes(fleet) == []

    await kube.delete("VolumeAttachment", "data")
    await gone(kube, "NodeClaim", "a")
    assert (await kube.get("Node", node), fleet.project.servers) == (None, {})


@pytest.mark.slow
async def test_a_grace_period_ends_a_blocked_drain(fleet, start, kube, namespace):
    await fleet.add_class()
    await fleet.add_pool(replicas=1, template={"terminationGracePeriod": "3s"})
    await start("standalone")
    (claim,) = await settled(fleet, 1)
    keep = {
        "karpenter.sh/do-not-disrupt": "true",
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
    }
    await kube.create(pod(namespace, "job", claim["status"]["nodeName"], annotations=keep))
    await fleet.edit_pool(replicas=0)
    await gone(kube, "NodeClaim", claim["metadata"]["name"])
    assert not fleet.project.servers


async def test_launches_go_round_what_is_sold_out_or_fails_and_plan_predicts_scaling(
    fleet, start, kube
):
    await fleet.add_class(placementGroupStrategy="none")
    await fleet.add_pool(replicas=0)
    fleet.project.server_types["cx23"].offered = {"nbg1"}
    fleet.api.inject(Fault("POST /servers", "resource_unavailable", times=1))
    fleet.api.inject(Fault("POST /servers", "server_error", times=1))
    fleet.api.inject(Fault("GET /actions", html=502, times=1))
    fleet.project.failing_actions.append("action_failed")
    service = await start("standalone", ACTION_POLL="1s")
    predicted = await plan(service, fleet.node_pool(replicas=2))
    assert [(each["name"], each["effect"]) for each in predicted] == [("workers-*", "create")] * 2

    await fleet.edit_pool(replicas=2)
    claims = await settled(
        fleet, 2, lambda server: (server.type.name, server.status) == ("cx33", "running")
    )
    assert "action_failed" in (await kube.events(reason="LaunchFailed"))[0]["message"]
    assert service.logs(event="cannot see whether new servers have started; retrying")
    assert not fleet.project.placement_groups
    server = next(iter(fleet.project.servers.values()))
    assert server.labels["karpenter.sh/server-family"] == "cx"
    (owner,) = (await kube.get("Node", server.name))["metadata"]["ownerReferences"]
    assert owner["name"] == server.labels["karpenter.sh/nodeclaim"]

    doomed = with_effect(await plan(service, fleet.node_pool(replicas=1)), "delete")
    await fleet.edit_pool(replicas=1)
    assert names(await settled(fleet, 1)) == names(claims) - doomed


async def test_it_writes_nothing_while_karpenter_holds_its_lease(fleet, start, kube, plane):
    await fleet.add_class()
    await fleet.add_pool(replicas=1)
    metadata = {"namespace": "default", "name": "karpenter"}
    spec = {"holderIdentity": "karpenter-0", "leaseDurationSeconds": 3600}
    await kube.create(
        {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": metadata,
            "spec": spec,
        }
    )
    mark = plane.audit.mark()
    env = {"RECONCILER_FINDINGS_PERIOD": "1s"}
    service = await start("standalone", RIVAL_LEASE="default/karpenter", env=env)
    await eventually(lambda: service.metric("reconciler_findings", reason="RivalActive"))
    await polls(fleet)
    assert (service.writes(mark), cloud_writes(fleet)) == ([], [])
    await kube.patch("Lease", "karpenter", {"spec": {"holderIdentity": ""}}, "default")
    await settled(fleet, 1)


@pytest.mark.slow
async def test_the_example_launches_once_its_secret_and_the_quota_allow(fleet, start, kube):
    node_class, pool = yaml.safe_load_all((MANIFESTS / "examples" / "hetzner.yaml").read_text())
    node_class["spec"]["networkID"] = fleet.network
    await kube.create(node_class)
    await kube.create(pool)
    metadata = {"namespace": "reconciler-system", "name": "worker-config"}
    await kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
    fleet.project.server_quota = 2
    fleet.api.inject(Fault("POST /servers", "placement_group_member_limit_reached", times=1))
    await start("standalone", LAUNCH_TIMEOUT="3s", LAUNCH_RETRY="1s")
    for reason, mended in {
        "UserDataSecretKeyMissing": {"stringData": {"userData": ""}},
        "UserDataSecretValueEmpty": {"data": {"userData": "/w=="}},
        "UserDataNotText": {"stringData": {"userData": "x" * 32769}},
        "UserDataTooLarge": {"stringData": {"userData": f"token: {fleet.api.token}"}},
        "UserDataHoldsToken": {"stringData": {"userData": USER_DATA}},
    }.items():
        await reaches(kube, "HCloudNodeClass", "workers", "UserDataReady", reason)
        assert not fleet.project.servers
        await kube.patch("Secret", "worker-config", mended, "reconciler-system")

    (event, *_) = await eventually(lambda: kube.events(reason="LaunchFailed"))
    assert "resource_limit_exceeded" in event["message"]
    await gone(kube, "NodeClaim", event["involvedObject"]["name"])
    fleet.project.server_quota = None
    await settled(fleet, 3, lambda server: (server.type.name, server.ipv4) == ("cx33", False))
    assert len(fleet.project.placement_groups) == 2


@pytest.mark.slow
async def test_two_nodes_for_one_server_register_neither(fleet, start, kube):
    await fleet.add_class()
    await fleet.add_pool(replicas=1)
    fleet.image.joins = False
    service = await start("standalone")
    (server,) = await eventually(lambda: list(fleet.project.servers.values()))
    await service.stop()
    for name in ("one", "other"):
        await fleet.kubelet.add_node(name, provider_id=f"hcloud://{server.id}")
    await service.restart()
    claim = server.labels["karpenter.sh/nodeclaim"]
    assert "one, other" in await reaches(
        kube, "NodeClaim", claim, "Registered", "MultipleNodesFound"
    )
    await kube.delete("Node", "one")
    assert (await settled(fleet, 1))[0]["status"]["nodeName"] == "other"


@pytest.mark.slow
async def test_the_volume_of_a_pod_that_stays_does_not_hold_a_server(fleet, start, kube, namespace):
    await fleet.add_class()
    node = (await fleet.add_inherited("a")).name
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    await kube.create(await static_pod(kube, namespace, node, volumes=volumes))
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "volumeName": "data",
    }
    metadata = {"name": "data", "namespace": namespace}
    await kube.create(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}
    )
    await kube.create(attachment(node))
    await start("standalone")
    await kube.delete("Node", node)
    await gone(kube, "NodeClaim", "a")
    assert not fleet.project.servers
