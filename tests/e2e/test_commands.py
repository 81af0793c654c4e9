"""status, plan and check as a viewer at a laptop would run them."""

import asyncio
import json
import signal
import sys

import pytest
import yaml

from fakes.cluster.install import NAMESPACE, build, install_rights, remove_crds
from fakes.cluster.processes import process_group
from fakes.proxy import FaultProxy
from reconciler import __version__
from tests.e2e.hypervisors.builders import AGGREGATES, annotate, node, synced
from tests.e2e.viewer import (
    checker_token,
    let_viewer_get_config_map,
    stored_by_viewer,
    viewer_token,
)

DEPLOYMENT = f"{NAMESPACE}/reconciler"
HOW = "(client-side apply; merged locally: you may not patch nodes)"
NOT_ASKED = (
    "For what was merged locally, CEL rules and admission webhooks were not asked, "
    "nor the server's own checks of built-in kinds."
)
NO_SETTINGS = {"RECONCILER_HYPERVISORS": None, "RECONCILER_NAMESPACE": None}


@pytest.fixture
async def viewer(plane, kube, crds):
    await crds("hypervisor")
    mark = plane.audit.mark()
    yield await viewer_token(kube)
    assert stored_by_viewer(plane, mark) == []


async def deploy(kube, **container):
    (deployment,) = (each for each in build("hypervisors") if each["kind"] == "Deployment")
    deployment["spec"]["replicas"] = 0
    deployment["spec"]["template"]["spec"]["containers"][0].update(container)
    await kube.apply(deployment)


async def test_status_names_the_leader_and_narrows_to_an_object(kube, viewer, start_service):
    service = await start_service("hypervisors")
    await service.idle()
    leader = (await service.cli("status", "-o", "json", token=viewer)).json()["leader"]
    holder = (await kube.get("Lease", "reconciler", NAMESPACE))["spec"]["holderIdentity"]
    assert (leader["state"], leader["holder"], leader["version"], leader["features"]) == (
        "held",
        holder,
        __version__,
        ["hypervisors"],
    )

    await service.stop()
    for name in "ab":
        await kube.create(node(name))
    result = await service.cli("status", "hypervisor/b", "--feature", "hypervisors", token=viewer)
    first, summary, row = result.stdout.splitlines()
    assert first.startswith("Leader: none; nobody holds the Lease")
    assert summary == "hypervisors: 2 Nodes, 0 Hypervisors; 1 finding"
    assert row.startswith("  Hypervisor b\tpending\tMissing\t")
    off = await service.cli("status", "--feature", "snapshot-cpu", token=viewer)
    assert (off.code, off.stderr) == (2, "--feature snapshot_cpu: that feature is off\n")


async def test_status_watch_prints_each_change_until_interrupted(plane, kube, viewer):
    await install_rights(kube, build("hypervisors"))
    env = {"KUBECONFIG": str(plane.kubeconfig(token=viewer)), "RECONCILER_HYPERVISORS": "true"}
    arguments = ("-m", "reconciler", "status", "--watch", "-o", "json")
    child = await asyncio.create_subprocess_exec(
        sys.executable,
        *arguments,
        env=env,
        stdout=asyncio.subprocess.PIPE,
        process_group=process_group(),
    )

    async def next_names():
        report = json.loads(await asyncio.wait_for(child.stdout.readline(), 60))
        return [finding["name"] for finding in report["features"][0]["findings"]]

    try:
        assert await next_names() == []
        await kube.create(node("a"))
        assert await next_names() == ["a"]
    finally:
        child.send_signal(signal.SIGINT)
        code = await child.wait()
    assert code == 130


async def test_settings_come_from_the_deployment_and_its_config_maps(kube, viewer, start_service):
    metadata = {"name": "settings", "namespace": NAMESPACE}
    data = {"HYPERVISORS": "true", "SHARD": "a"}
    await kube.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    await deploy(
        kube,
        envFrom=[{"prefix": "RECONCILER_", "configMapRef": {"name": "settings"}}],
        env=[
            {"name": "S", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "SHARD"}}},
            {"name": "RECONCILER_HYPERVISORS_SELECTOR", "value": "shard=$(S)"},
            {"name": "RECONCILER_LEASE", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}},
        ],
    )
    for shard in "ab":
        await kube.create(node(shard, {"shard": shard}))
    laptop = await start_service("hypervisors", env=NO_SETTINGS, start=False)

    checker = await checker_token(kube)
    refused = await laptop.cli("status", "--from-deployment", DEPLOYMENT, token=checker)
    assert (refused.code, 'configmaps "settings" is forbidden' in refused.stderr) == (2, True)

    await let_viewer_get_config_map(kube, NAMESPACE, "settings")
    result = await laptop.cli("status", "--from-deployment", DEPLOYMENT, "-o", "json", token=viewer)
    assert [f["name"] for f in result.json()["features"][0]["findings"]] == ["a"]
    assert result.json()["leader"]["lease"] == DEPLOYMENT
    assert "unknown, so taken as unset: RECONCILER_LEASE" in result.stderr
    wrong = await laptop.cli("status", "--from-deployment", "default/nope", token=viewer)
    assert (wrong.code, "there is no Deployment default/nope" in wrong.stderr) == (2, True)


async def test_plan_reads_files_as_people_save_them(plane, kube, viewer, start_service, tmp_path):
    await kube.create(node("a", None, {AGGREGATES: "old"}))
    service = await start_service("hypervisors")
    await synced(kube, "a", aggregates=["old", "z1"])
    await service.stop()

    async def plan(*arguments, **how):
        return await service.cli("plan", *arguments, token=viewer, **how)

    exported = plane.kubectl("get", "nodes", "-o", "yaml", "--show-managed-fields")
    await annotate(kube, "a", {"later": "so the exported resourceVersion is stale"})
    unchanged = await plan("-f", "-", stdin=exported)
    assert (unchanged.code, unchanged.stdout) == (
        0,
        f"Node a: unchanged {HOW}\n{NOT_ASKED}\nPlan: no effect.\n",
    )

    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
    clean = await plan(
        "-f", "-", stdin=yaml.safe_dump_all([node("a", None, {AGGREGATES: "[b]\x1b"}), secret])
    )
    assert (clean.code, clean.stdout.splitlines()) == (
        1,
        [
            f"Node a: configured {HOW}",
            NOT_ASKED,
            "Skipped, as no feature that is on reads them: 1 Secret",
            "hypervisors: what would follow",
            "  update\tHypervisor a\tpending\tOutOfSync\t"
            'spec.aggregates: ["old", "z1"] -> ["[b]\\u001b", "z1"]',
            "Plan: 1 to update.",
        ],
    )
    edited = exported.replace("aggregates: old", r'aggregates: "[b]\e"').replace("\n", "\r\n")
    (tmp_path / "nodes.yml").write_text("# Exported\r\n" + edited, "utf-8-sig", newline="")
    (tmp_path / "secret.json").write_text(json.dumps(secret))
    assert await plan("-f", tmp_path) == clean


async def test_plan_never_calls_an_error_or_missing_evidence_no_effect(
    plane, kube, viewer, start_service
):
    async with FaultProxy(plane) as proxy:
        service = await start_service("hypervisors", server=proxy.url, start=False)

        async def plan(content, *flags):
            return await service.cli("plan", "-f", "-", *flags, stdin=content, token=viewer)

        good = yaml.safe_dump(node("a"))
        for content, error in (
            ("", "standard input: it holds no object"),
            (good.replace("kind: Node", "kind: node"), "expected apiVersion v1 and kind Node"),
            (good + "---\nkind: [\n", "standard input:15: did not find"),
            (good.replace("z1", "1"), "input:1: Node a: metadata.labels.topology.kubernetes"),
        ):
            result = await plan(content)
            assert (result.code, result.stdout, error in result.stderr) == (2, "", True), result

        with proxy.on(resource="hypervisors").answer(403, times=None):
            result = await plan(good, "-o", "json")
            assert (result.code, result.json()["unknown"]) == (1, 1)
            assert (await plan(good, "--max-replacements", "5")).code == 2
        await proxy.down()
        result = await plan(good)
        assert (result.code, "no answer from the API server" in result.stderr) == (2, True)


@pytest.mark.usefixtures("viewer")
async def test_check_says_what_is_missing_and_how_to_mend_it(kube, crds, start_service):
    await remove_crds(kube, "hypervisor")
    await deploy(kube)
    laptop = await start_service(env=NO_SETTINGS, start=False)
    checker = await checker_token(kube)

    async def check(*flags, **how):
        result = await laptop.cli("check", "-o", "json", *flags, **how)
        bad = {c["subject"]: c for c in result.json()["checks"] if c["result"] != "ok"}
        assert all(each["advice"] for each in bad.values())
        return result.code, bad

    code, bad = await check("--from-deployment", DEPLOYMENT, token=checker)
    assert (code, {subject: each["result"] for subject, each in bad.items()}) == (
        1,
        {
            f"pods of Deployment {DEPLOYMENT}": "failed",
            "CRD hypervisors.kvm.cloud.sap": "failed",
            "right to nodes": "failed",
            "right to hypervisors.kvm.cloud.sap": "failed",
            "right to hypervisors.kvm.cloud.sap/status": "failed",
            "leftover finalizers and marks of features that are off": "unknown",
        },
    )
    denied = f"ServiceAccount {DEPLOYMENT} may not get, list, watch"
    assert bad["right to nodes"]["message"] == denied

    await crds("hypervisor")
    await install_rights(kube, build("hypervisors"))
    code, bad = await check("--from-deployment", DEPLOYMENT, token=checker)
    assert {subject: each["result"] for subject, each in bad.items()} == {
        f"pods of Deployment {DEPLOYMENT}": "failed",
        "leftover finalizers and marks of features that are off": "unknown",
    }
    assert bad[f"pods of Deployment {DEPLOYMENT}"]["message"] == "it is scaled to zero"

    path = "/spec/versions/0/schema/openAPIV3Schema/properties/status"
    pruning = [{"op": "add", "path": path, "value": {"type": "object"}}]
    await kube.patch("CustomResourceDefinition", "hypervisors.kvm.cloud.sap", pruning)
    on = {"RECONCILER_HYPERVISORS": "true"}
    code, bad = await check(token=checker, env=on)
    assert "status.internalIp" in bad["CRD hypervisors.kvm.cloud.sap"]["message"]
    assert bad["right to hypervisors.kvm.cloud.sap"]["message"] == "you may not create, patch"

    nobody = await kube.token("default", "default")
    code, bad = await check("--service-account", DEPLOYMENT, token=nobody, env=on)
    assert (code, {each["result"] for each in bad.values()}) == (0, {"unknown"})
    assert "right to nodes" in bad
