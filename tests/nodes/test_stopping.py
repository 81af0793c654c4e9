"""Under deny-all, on real packets: a pod that needs the API server while it stops."""

import asyncio
import contextlib
import json
from pathlib import Path

import pytest
import yaml

from fakes.cluster.helm import helm
from fakes.cluster.install import create_namespace
from fakes.cluster.nodes.enforcer import Enforcer
from fakes.cluster.nodes.plane import HOST
from fakes.cluster.nodes.supplies import IMAGE
from fakes.waiting import eventually
from tests.e2e.policy_hold.builders import FINALIZER, OPT_IN, finalizers_are, limits
from tests.e2e.teardown.builders import COMPONENT, hive_config, settled, workload
from tests.e2e.teardown.builders import deploy as leave_behind
from tests.nodes import lease_holder
from tests.nodes.builders import (
    PORT,
    answers,
    apply,
    deploy,
    kubectl,
    meanwhile,
    missing_rights,
    name_of,
    record,
    rolled_out,
    web_server,
)

NAME = "hive-controllers"
"""Of the application and all that it has, so that a teardown takes it for Hive's."""
ITS_PODS = {"matchLabels": {COMPONENT: NAME}}
CLEAN, CUT_OFF, REFUSED = (0, ""), (lease_holder.CUT_OFF, "app"), (lease_holder.REFUSED, "app")
"""The exit code, and who is left holding the Lease."""


def make(version, kind, name, namespace, **fields):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def policy(name, namespace, selector, *types, **rules):
    spec = {"podSelector": selector, "policyTypes": list(types), **rules}
    return make("networking.k8s.io/v1", "NetworkPolicy", name, namespace, spec=spec)


def surroundings(namespace):
    lease = make("coordination.k8s.io/v1", "Lease", "app", namespace)
    return [lease, policy("deny-all", namespace, {}, "Ingress", "Egress")]


def rights(namespace):
    group = "rbac.authorization.k8s.io"
    rule = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["patch"]}
    binding = {
        "roleRef": {"apiGroup": group, "kind": "Role", "name": "app"},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": namespace}],
    }
    return [
        make("v1", "ServiceAccount", NAME, namespace),
        make(f"{group}/v1", "Role", "app", namespace, rules=[rule]),
        make(f"{group}/v1", "RoleBinding", "app", namespace, **binding),
    ]


def application(namespace, *databases):
    program = Path(lease_holder.__file__).read_text()
    container = {"name": "main", "image": IMAGE, "command": ["python", "-c", program, *databases]}
    deployment = workload(
        "Deployment", NAME, namespace, containers=[container], serviceAccountName=NAME
    )
    deployment["metadata"]["labels"] = {"app.kubernetes.io/instance": "app"}
    to_api = {"to": [{"ipBlock": {"cidr": f"{HOST}/32"}}], "ports": [{"port": 443}]}
    egress = [to_api, {"to": [{"podSelector": {}}]}]
    return [policy(NAME, namespace, ITS_PODS, "Egress", egress=egress), deployment]


@contextlib.asynccontextmanager
async def running(kube, kubelets, namespace, **plugin):
    """Once the application has its Lease behind the enforcer. Gives a wait for how it ends."""

    async def holder():
        return (await kube.get("Lease", "app", namespace))["spec"]["holderIdentity"]

    def last_state():
        return [each for each in states if NAME in name_of(each)][-1]["status"][
            "containerStatuses"
        ][0]

    async def ending():
        terminated = await eventually(lambda: last_state()["state"]["terminated"], 90)
        return terminated["exitCode"], await holder()

    states = []
    await eventually(holder, 120)
    await rolled_out(kube, NAME, namespace)
    async with (
        Enforcer(kube, kubelets, namespace, **plugin) as enforcer,
        meanwhile(record(kube, "Pod", namespace, states)),
    ):
        await enforcer.sync()
        yield ending


@pytest.mark.expects_forbidden
async def test_an_uninstall_cuts_a_stopping_pod_off_unless_its_policies_are_held(
    plane, kube, kubelets, node, tmp_path
):
    await deploy(kube, "policy-hold", env=limits(settle="10s"))

    async def uninstall(namespace, *, held=True, with_rights=False, recipe=False, **plugin):
        await create_namespace(kube, namespace)
        await kube.patch(
            "Namespace", namespace, {"metadata": {"labels": {OPT_IN: json.dumps(held)}}}
        )
        database = workload("Deployment", "db", namespace, containers=[web_server()])
        await apply(
            kube, *surroundings(namespace), *rights(namespace) * (not with_rights), database
        )
        address = (await rolled_out(kube, "db", namespace))[0]["status"]["podIP"]
        clients = [{"from": [{"podSelector": ITS_PODS}], "ports": [{"port": PORT}]}]
        release = [
            *application(namespace, f"http://{address}:{PORT}/"),
            policy("db", namespace, database["spec"]["selector"], "Ingress", ingress=clients),
            *rights(namespace) * with_rights,
        ]
        (templates := tmp_path / namespace / "templates").mkdir(parents=True)
        chart = {"apiVersion": "v2", "name": "app", "version": "1.0.0"}
        (templates.parent / "Chart.yaml").write_text(json.dumps(chart))
        (templates / "all.yaml").write_text(yaml.safe_dump_all(json.loads(json.dumps(release))))
        cluster = {"kubeconfig": plane.kubeconfig(namespace=namespace)}
        await asyncio.to_thread(helm, "install", "app", templates.parent, **cluster)

        async with running(kube, kubelets, namespace, **plugin) as ending:
            assert not await answers(address), "the database's policy is not enforced"
            for name in (NAME, "db"):
                await finalizers_are(kube, name, namespace, *[FINALIZER] * held)
            if recipe:
                workloads = ("deployments,statefulsets,daemonsets", "--cascade=foreground")
                of_release = "--selector=app.kubernetes.io/instance=app"
                await kubectl(kube, "delete", *workloads, of_release, "-n", namespace)
            await asyncio.to_thread(helm, "uninstall", "app", **cluster)
            ended = await ending()

        async def only_deny_all_is_left():
            return [*map(name_of, await kube.list("NetworkPolicy", namespace))] == ["deny-all"]

        await eventually(only_deny_all_is_left)
        return ended

    cases = {
        "no-hold": ({"held": False}, CUT_OFF),
        "held": ({}, CLEAN),
        "plugin-drops-terminating": ({"drops_terminating": True}, CLEAN),
        "rights-go-too": ({"with_rights": True}, REFUSED),
        "recipe": ({"with_rights": True, "recipe": True}, CLEAN),
    }
    ended = await asyncio.gather(*(uninstall(name, **how) for name, (how, _) in cases.items()))
    assert dict(zip(cases, ended, strict=True)) == {n: end for n, (_, end) in cases.items()}
    assert {each.namespace for each in missing_rights(plane)} <= {"rights-go-too"}


async def test_a_teardown_lets_a_pod_release_its_lease_where_a_plain_delete_does_not(
    kube, kubelets, node, crds
):
    await crds("hive")
    await deploy(kube, "teardown")
    for namespace in ("old", "plain"):
        await leave_behind(kube, namespace, labelled=namespace == "old")
        await apply(kube, *surroundings(namespace), *rights(namespace), *application(namespace))
    await create_namespace(kube, "new")
    await kube.create(workload("Deployment", NAME, "new", containers=[web_server()]))
    async with (
        running(kube, kubelets, "old") as torn_down,
        running(kube, kubelets, "plain") as deleted,
    ):
        await kube.create(hive_config("new"))
        await kubectl(kube, "delete", "deployment,networkpolicy", NAME, "-n", "plain")
        assert (await torn_down(), await deleted()) == (CLEAN, CUT_OFF)
    await settled(kube, "new")
    assert await kube.get("NetworkPolicy", NAME, "old") is None
