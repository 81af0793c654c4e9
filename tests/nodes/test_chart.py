"""The Helm chart's life cycle, with the real helm."""

import asyncio

import pytest

from fakes.cluster.binaries import HELM_VERSIONS
from fakes.cluster.helm import CHART, helm
from fakes.cluster.nodes.supplies import IMAGE
from fakes.waiting import eventually
from tests.e2e.policy_hold.builders import FINALIZER, finalizers_are, policy
from tests.e2e.snapshot_cpu.builders import class_map, node_is
from tests.nodes.builders import kubectl, missing_rights, name_of, rolled_out

RELEASE, HOME, DEPLOYMENT = "guard", "platform", "reconciler-guard"
KINDS = (
    "all,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,networkpolicies,pdb"
)


@pytest.mark.expects_forbidden
@pytest.mark.parametrize("version", HELM_VERSIONS)
async def test_install_upgrade_and_uninstall(plane, kube, node, namespace, version):
    repository, _, tag = IMAGE.partition(":")
    values = {
        "image": {"repository": repository, "tag": tag},
        "policyHold": {"enabled": True},
        "snapshotCpu": {"enabled": True},
    }

    def run(*arguments, **how):
        arguments = (*arguments, f"--namespace={HOME}", "--timeout=150s")
        return asyncio.to_thread(
            helm, *arguments, kubeconfig=plane.kubeconfig(), version=version, **how
        )

    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    metadata = {"name": HOME, "labels": restricted}
    await kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    classes = class_map(node="A")
    classes["metadata"]["namespace"] = HOME
    await kube.create(classes)
    await kube.create(policy("api", namespace))

    # It starts as a dry run, which sees the work and leaves it.
    await run("install", RELEASE, CHART, "--wait", values=values)
    pod = name_of((await rolled_out(kube, DEPLOYMENT, HOME))[0])

    async def has_seen_the_work():
        return "NetworkPolicy" in await kubectl(kube, "logs", "-n", HOME, pod)

    await eventually(has_seen_the_work)
    assert plane.audit.since(user=f"system:serviceaccount:{HOME}:{DEPLOYMENT}", writes=True) == []

    await run("upgrade", RELEASE, CHART, "--wait", values=values | {"dryRun": False})
    await rolled_out(kube, DEPLOYMENT, HOME)
    await finalizers_are(kube, "api", namespace, FINALIZER)
    await node_is(kube, node, "A")

    assert missing_rights(plane) == []

    # Helm takes the service's rights away while it is still stopping.
    mark = plane.audit.mark()
    await run("uninstall", RELEASE)
    assert [each for each in missing_rights(plane) if each.user.endswith("-uninstall")] == []
    assert "finalizers" not in (await kube.get("NetworkPolicy", "api", namespace))["metadata"]
    by_accounts = [w for w in plane.audit.since(mark, writes=True) if w.name == "api"]
    assert [w.user.rpartition(":")[2] for w in by_accounts] == [f"{DEPLOYMENT}-uninstall"]

    async def nothing_is_left():
        ours = f"--selector=app.kubernetes.io/instance={RELEASE}"
        return not await kubectl(kube, "get", KINDS, "--all-namespaces", ours, "-oname")

    await eventually(nothing_is_left)
