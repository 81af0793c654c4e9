"""Folders, deletions and Secrets."""

import base64
import json

import pytest

from fakes.cluster.install import NAMESPACE
from fakes.proxy import FaultProxy
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import settled
from tests.e2e.policy_hold import builders as policy_hold
from tests.e2e.policy_hold.builders import policy
from tests.e2e.sandboxes import builders as sandboxes

pytestmark = pytest.mark.slow


def actions(plan):
    return {each["name"]: each["action"] for each in plan["objects"]}


def effects(plan):
    return {(f["effect"], f["kind"], f["reason"]) for f in plan["findings"] if f["effect"]}


async def test_subfolders_are_read_or_named(start_service, repository):
    repository.env = (await start_service("policy-hold", start=False)).env
    top = repository.write("all/a.yaml", policy("a", "default")).parent
    repository.write("all/apps/web/b.yml", policy("b", "default"))
    repository.write("all/apps/kustomization.yaml", "resources: [web]")
    repository.write("all/notes/README.md", "[")
    (top / "apps" / "up").symlink_to(top)

    flat = (await repository.run("plan", "-f", top, "-o", "json")).json()
    assert (actions(flat), flat["skippedFolders"]) == ({"a": "created"}, [str(top / "apps")])
    deep = await repository.run("plan", "-Rf", top, "-o", "json")
    assert (set(actions(deep.json())), deep.json()["skippedFolders"]) == ({"a", "b"}, [])
    assert "kustomization.yaml:1: it is not built" in deep.stderr
    (top / "a.yaml").unlink()
    empty = await repository.run("plan", "-f", top)
    assert (empty.code, "pass -R" in empty.stderr) == (2, True)


async def test_prune_deletes_what_the_real_kubectl_does(kube, namespace, start_service, repository):
    repository.env = (await start_service("policy-hold", start=False)).env

    def owned(name, where="default", team="a"):
        return policy(name, where, labels={"team": team})

    repository.apply(
        [owned("stays"), owned("goes"), owned("theirs", team="b"), owned("far", namespace)]
    )
    await kube.create(owned("never-applied"))
    given = [owned("stays"), owned("unselected", team="b")]
    result = await repository.plan(given, "--prune", "-l", "team=a", "-o", "json")
    assert actions(result.json()) == {"stays": "unchanged", "goes": "deleted"}
    assert f"not pruned: NetworkPolicy {namespace}/far" in result.stderr

    listed = "allowlist" if kube.plane.at_least("1.26") else "whitelist"
    repository.apply(
        given, "--prune", "-lteam=a", f"--prune-{listed}=networking.k8s.io/v1/NetworkPolicy"
    )
    left = {each["metadata"]["name"] for each in await kube.list("NetworkPolicy")}
    assert left == {"stays", "theirs", "far", "never-applied"}
    assert (await repository.plan(given, "--prune")).code == 2


async def test_a_held_policy_goes_whether_deleted_or_applied_again(
    kube, kubelet, start_service, repository
):
    await kubelet.add_node("a")
    service = await start_service("policy-hold", env=policy_hold.limits(settle="1h"))
    repository.env, web, other = (
        service.env,
        policy("web", "default"),
        policy("x", "default", opted_in=False),
    )
    repository.apply([web, other])
    await policy_hold.run(kube, "web", "default")
    await policy_hold.finalizers_are(kube, "web", "default", policy_hold.FINALIZER)
    deleted = await repository.plan([other], "--fail-on=invalid,held", "-o", "json", base=[web])
    assert (deleted.code, effects(deleted.json())) == (
        3,
        {("delete", "NetworkPolicy", "PolicyHeld")},
    )

    service.kill()  # Or it frees the name at once.
    await kube.delete("NetworkPolicy", "web", "default")
    again = await repository.json([web])
    assert actions(again) == {"web": "deleting"}
    assert effects(again) == {("delete", "NetworkPolicy", "BeingDeleted")}


async def test_deleting_shows_the_pods_that_go_and_counts_those_in_use(
    kube, kubelet, crds, namespace, start_service, repository
):
    await crds("opensandbox")
    await kubelet.add_node("a")
    repository.env = (await start_service("sandboxes")).env
    space = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
    pool, box = sandboxes.pool("warm", namespace), sandboxes.sandbox("job", namespace, "warm")
    repository.apply([pool, box])

    async def stocked():
        status = (await kube.get("Pool", "warm", namespace))["status"]
        return (status["allocated"], status["available"]) == (1, 2)

    await eventually(stocked)
    unread = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "unread"}}
    for gone, expected in ((pool, (1, 0, 2)), (box, (3, 1, 1)), (space, (3, 1, 3))):
        result = await repository.plan([unread], "--max-disruptions=0", "-o", "json", base=[gone])
        going = {
            f["name"]
            for f in result.json()["findings"]
            if (f["effect"], f["kind"]) == ("delete", "Pod")
        }
        assert (result.code, result.json()["disruptions"], len(going)) == expected
    rolled = sandboxes.pool("warm", namespace, template=sandboxes.template("shell:2"))
    assert (await repository.plan([rolled], "--max-disruptions=0")).code == 1


async def test_deleting_a_pool_takes_its_nodes_and_a_class_stops_it(fleet, start, repository):
    node_class, pool = fleet.node_class(), fleet.node_pool(replicas=2)
    repository.apply([node_class, pool], "--server-side", "--field-manager=kustomize-controller")
    await start()
    await settled(fleet, 2)
    plan = await repository.json([node_class], base=[node_class, pool])
    assert (plan["disruptions"], plan["summaries"][0]["deleted"]) == (2, 2)
    assert ("delete", "NodeClaim", "OwnerDeleted") in effects(plan)
    plan = await repository.json([pool], base=[node_class, pool])
    assert [(f["state"], f["reason"]) for f in plan["findings"]] == [
        ("invalid", "NodeClassNotFound")
    ]

    pool["metadata"]["annotations"] = {"kustomize.toolkit.fluxcd.io/prune": "disabled"}
    repository.apply([pool], "--server-side", "--field-manager=kustomize-controller")
    plan = await repository.json([node_class], base=[node_class, pool])
    assert (actions(plan)["workers"], plan["findings"]) == ("kept", [])


async def test_user_data_in_the_input_counts_and_is_never_shown(fleet, start, repository):
    def secret(**content):
        metadata = {"name": "join", "namespace": NAMESPACE}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, **content}

    node_class = fleet.node_class(
        userDataSecretRef={"namespace": NAMESPACE, "name": "join", "key": "k"}
    )
    node_class["metadata"]["annotations"] = {"reconciler.internal/roll-on-user-data": "true"}
    repository.apply([secret(stringData={"k": "old"}), node_class, fleet.node_pool(replicas=1)])
    await start()
    await settled(fleet, 1)
    encoded = base64.b64encode(b"hunter2").decode()
    sops = secret(data={"k": "ENC[AES256_GCM,data:aa]"}, sops={"version": "3"})
    sealed = secret(spec={}) | {"apiVersion": "bitnami.com/v1alpha1", "kind": "SealedSecret"}
    for given, code in (
        (secret(data={"k": base64.b64encode(b"old").decode()}), 0),
        (secret(data={"k": encoded}), 3),
        (secret(stringData={"k": "hunter2"}), 3),
        (secret(data={"k": "hunter2!"}), 2),
        (secret(stringData={"other": "hunter2"}), 2),
        (sops, 2),
        (secret(stringData={"k": "ENC[AES256_GCM,data:aa]"}), 2),
        (sealed, 2),
    ):
        result = await repository.plan([given], "--max-replacements=0", role="admin")
        assert result.code == code, result
        assert not any(word in json.dumps(result) for word in ("hunter2", encoded))
    assert (await repository.plan([sops], "--max-replacements=0", base=[sops])).code == 0


async def test_a_deletion_is_unknown_to_a_feature_that_cannot_list(plane, namespace, start_service):
    space = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
    async with FaultProxy(plane) as proxy:
        service = await start_service("sandboxes", server=proxy.url, start=False)
        (service.log.parent / "base.json").write_text(json.dumps(space))
        (service.log.parent / "empty").mkdir()
        with proxy.on(resource="pods").answer(403, times=None):
            flags = ("-f", "empty", "--base", "base.json", "--max-disruptions=0")
            result = await service.cli("plan", *flags, token=plane.token)
    assert (result.code, "evidence is missing" in result.stderr) == (2, True), result
