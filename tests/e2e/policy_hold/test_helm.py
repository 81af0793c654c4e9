"""The real Helm during a hold. A release must end as it does in a namespace with no hold."""

import asyncio
import json

import pytest

from fakes.cluster.binaries import HELM_VERSIONS
from fakes.cluster.helm import helm
from fakes.cluster.install import create_namespace
from fakes.waiting import eventually, until_passes
from tests.e2e.policy_hold.builders import (
    FINALIZER,
    OPT_IN,
    finalizers_are,
    handed_over,
    limits,
    policy,
)
from tests.e2e.teardown.builders import workload

pytestmark = pytest.mark.slow

STORIES = {
    "upgrade and rollback": (["upgrade", "app", "CHART", "--set=name=new"], ["rollback", "app"]),
    "uninstall and install": (["uninstall", "app"], ["install", "app", "CHART"]),
}


@pytest.fixture
def chart(tmp_path):
    allow = policy("web", None, opted_in=False)
    allow["metadata"] = {"name": "{{ .Values.name }}"}
    allow["spec"] |= {"policyTypes": ["Egress"], "egress": [{}]}
    application = workload("Deployment", "web", "{{ .Release.Namespace }}", label="app")
    (tmp_path / "templates").mkdir()
    for file, content in {
        "Chart.yaml": {"apiVersion": "v2", "name": "app", "version": "1.0.0"},
        "values.yaml": {"name": "allow"},
        "templates/policy.yaml": allow,
        "templates/application.yaml": application,
    }.items():
        (tmp_path / file).write_text(json.dumps(content, indent=1))
    return tmp_path


@pytest.mark.parametrize("story", STORIES)
@pytest.mark.parametrize("version", HELM_VERSIONS)
async def test_a_release_ends_as_it_does_without_the_hold(
    version, story, plane, kube, kubelet, chart, start_service
):
    await kubelet.add_node("node")
    plain, held = [await create_namespace(kube) for _ in range(2)]
    await kube.patch("Namespace", held, {"metadata": {"labels": {OPT_IN: "true"}}})
    service = await start_service("policy-hold", env=limits(settle="1h"))

    async def in_both(arguments):
        arguments = [chart if each == "CHART" else each for each in arguments]
        for namespace in (plain, held):
            kubeconfig = plane.kubeconfig(namespace=namespace)
            await asyncio.to_thread(helm, *arguments, kubeconfig=kubeconfig, version=version)

    async def policies(namespace):
        found = [(p["metadata"], p["spec"]) for p in await kube.list("NetworkPolicy", namespace)]
        return {m["name"]: (spec, m.get("labels"), m.get("deletionTimestamp")) for m, spec in found}

    await in_both(["install", "app", "CHART"])
    await eventually(lambda: kube.list("Pod", held, fields={"status.phase": "Running"}))
    await finalizers_are(kube, "allow", held, FINALIZER)
    change, change_back = STORIES[story]
    with kubelet.hold_stops():
        await in_both(change)
        await handed_over(kube, "allow", held)
        await in_both(change_back)

    service.env |= limits()  # So that whatever is still held comes to its end.
    await service.restart()

    async def both_are_alike():
        assert await policies(held) == await policies(plain)

    await until_passes(both_are_alike)
    assert list(await policies(held)) == ["allow"]
