"""The manifests, held against the code and the real API server."""

import json
import re
import subprocess

import pytest
import yaml

from fakes import everything
from fakes.cluster.control_plane import kubectl
from fakes.cluster.install import MANIFESTS, NAMESPACE, build, create_namespace
from fakes.hetzner import FakeHetzner
from fakes.hetzner.fleet import Fleet
from fakes.waiting import eventually
from reconciler.commands.check import base_rights
from reconciler.commands.plan.tools import Applier, Tool
from reconciler.features import SWITCHES
from reconciler.kube.client import Client
from reconciler.wiring import Configuration, assemble
from tests.e2e.sandboxes.builders import pool
from tests.e2e.viewer import checker_token, stored_by_viewer, viewer_token

SETTINGS = {
    "CLUSTER_NAME": "prod",
    "RECONCILER_HETZNER_RIVAL_LEASE": "karpenter/karpenter",
    "RECONCILER_HYPERVISORS_AGENT_NAMESPACES": "agents",
}
INSTALLS = [
    ("hypervisors",),
    ("snapshot-cpu",),
    ("snapshot-cpu", "snapshot-cpu-policy", "snapshot-cpu-webhook"),
    ("snapshot-cpu", "snapshot-cpu-webhook-legacy"),
    ("hetzner-companion",),
    ("hetzner-standalone",),
    ("teardown",),
    ("teardown", "teardown-bundle"),
    ("policy-hold",),
    ("sandboxes",),
    ("sandboxes", "sandboxes-exec", "sandboxes-snapshots"),
]


def granted(objects):
    """(group, resource, verb, namespace, name) for every right of the ServiceAccount."""
    roles = {(o["kind"], o["metadata"]["name"]): o for o in objects}
    return {
        (group, resource, verb, binding["metadata"].get("namespace", ""), name)
        for binding in objects
        if binding["kind"].endswith("RoleBinding")
        for rule in roles[binding["roleRef"]["kind"], binding["roleRef"]["name"]]["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
        for name in rule.get("resourceNames", [""])
    }


def viewer_rules(objects):
    return next(each for each in objects if "-viewer" in each["metadata"]["name"])["rules"]


def covers(grant, need):
    return grant[:3] == need[:3] and all(
        g in ("", n) for g, n in zip(grant[3:], need[3:], strict=True)
    )


@pytest.mark.parametrize("components", INSTALLS, ids="+".join)
async def test_an_install_grants_the_rights_that_check_asks_for_and_no_other(plane, components):
    objects = build(*components)
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    env = SETTINGS | {each["name"]: each["value"] for each in variables if "value" in each}
    env.pop("HCLOUD_TOKEN_FILE", None)
    configuration = Configuration.read(env, serving=False)
    async with assemble(configuration, Client(None, None), NAMESPACE, serving=False) as runtime:
        (feature,) = runtime.features.values()
        rights = [*base_rights(runtime), *feature.rights()]
    needs = {
        (
            right.resource.group,
            "/".join(filter(None, (right.resource.plural, right.subresource))),
            verb,
            right.namespace,
            right.name,
        ): right.optional
        for right in rights
        for verb in right.verbs
    }
    grants = granted(objects)
    required = [need for need, optional in needs.items() if not optional]
    assert [need for need in required if not any(covers(g, need) for g in grants)] == []
    assert [grant for grant in grants if not any(covers(grant, n) for n in needs)] == []


def test_every_component_is_in_an_install_above():
    shipped = {folder.name for folder in (MANIFESTS / "components").iterdir()}
    assert shipped == {"lease-priority", *(name for components in INSTALLS for name in components)}


@pytest.mark.parametrize("components", INSTALLS, ids="+".join)
def test_a_viewer_reads_no_secret_no_stranger_config_map_and_no_more_than_the_service(components):
    def kinds(rules):
        return {(g, r) for rule in rules for g in rule["apiGroups"] for r in rule["resources"]}

    objects = build(*components)
    added = viewer_rules(objects)[len(viewer_rules(build())) :]
    assert kinds(added) <= {grant[:2] for grant in granted(objects)} - {("", "secrets")}
    assert {verb for rule in added for verb in rule["verbs"]} <= {"get", "list", "watch"}
    unnamed = kinds(rule for rule in viewer_rules(objects) if "resourceNames" not in rule)
    assert (("", "configmaps") in unnamed) == ("teardown-bundle" in components)


@pytest.mark.slow
@pytest.mark.parametrize("components", INSTALLS, ids="+".join)
async def test_the_viewer_of_an_install_can_run_the_commands(kube, crds, start_service, components):
    await crds(*everything.CRDS)
    service = await start_service(*components, env={"HCLOUD_TOKEN_FILE": None}, start=False)
    account = ("--service-account", f"{NAMESPACE}/reconciler")
    checked = await service.cli("check", *account, "-o", "json", token=await checker_token(kube))
    assert checked.code == 0, checked.stdout
    assert "forbidden" not in checked.stdout
    assert "features that are off" in checked.stdout
    viewer = await viewer_token(kube)
    (feature,) = (await service.cli("status", "-o", "json", token=viewer)).json()["features"]
    released = await service.cli("release", "--dry-run", "--feature", feature["name"], token=viewer)
    assert released.code == 0, released.stderr


@pytest.mark.min_kube("1.29")
async def test_the_lease_is_renewed_at_the_priority_of_leader_election(plane, kube, start_service):
    def flow_schema(**how):
        return next(e for e in build("lease-priority", **how) if e["kind"] == "FlowSchema")

    def dispatched():
        wanted = 'dispatched_requests_total{flow_schema="reconciler-lease",priority_level="leader-'
        return wanted in plane.kubectl("get", "--raw", "/metrics")

    (subject,) = flow_schema(namespace="ops")["spec"]["rules"][0]["subjects"]
    assert subject["serviceAccount"] == {"name": "reconciler", "namespace": "ops"}
    await kube.apply(flow_schema())
    await start_service("policy-hold")
    await eventually(dispatched)


def test_the_example_overlay_works_when_copied_as_its_comment_says(tmp_path):
    example = MANIFESTS / "overlays" / "example"
    subprocess.run(["cp", "-RL", example, tmp_path / "mine"], check=True)
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))
    assert kubectl("kustomize", tmp_path / "mine") == kubectl("kustomize", example)


@pytest.mark.parametrize("tool", [Tool.ARGO, Tool.FLUX, Tool.HELM])
@pytest.mark.parametrize("going", [False, True])
def test_no_tool_prunes_our_crds(tool, going):
    shipped = [yaml.safe_load(path.read_text()) for path in MANIFESTS.glob("crds/*/*.yaml")]
    assert {bool(Applier(tool, going=going).keeps(crd)) for crd in shipped} == {True}


def undescribed(schema, path):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        if not field.get("description"):
            yield f"{path}.{name}"
        yield from undescribed(field, f"{path}.{name}")


@pytest.mark.parametrize("path", sorted(MANIFESTS.glob("crds/*/*.yaml")), ids=lambda p: p.stem)
def test_every_field_of_our_crds_is_described(path):
    (version,) = yaml.safe_load(path.read_text())["spec"]["versions"]
    schema = version["schema"]["openAPIV3Schema"]
    assert schema["description"]
    assert list(undescribed(schema, path.stem)) == []


def test_the_kustomizations_of_the_crds_list_every_one():
    built = yaml.safe_load_all(kubectl("kustomize", MANIFESTS / "crds"))
    shipped = [yaml.safe_load(path.read_text()) for path in MANIFESTS.glob("crds/*/*.yaml")]
    assert {crd["metadata"]["name"] for crd in built} == {c["metadata"]["name"] for c in shipped}


async def test_the_server_accepts_the_example_overlay_and_every_example(plane, kube, crds):
    await crds(*everything.CRDS)
    overlay = yaml.safe_load_all(kubectl("kustomize", MANIFESTS / "overlays" / "example"))
    served = [each for each in overlay if each["kind"] != "FlowSchema" or plane.at_least("1.29")]
    plane.kubectl("apply", "--dry-run=server", "-f", "-", stdin=yaml.safe_dump_all(served))
    plane.kubectl("apply", "--dry-run=client", "-R", "-f", MANIFESTS / "crds")
    for path in (MANIFESTS / "examples").glob("*.yaml"):
        for obj in yaml.safe_load_all(path.read_text()):
            if not obj["apiVersion"].startswith("cert-manager.io/"):
                if namespace := obj["metadata"].get("namespace"):
                    await create_namespace(kube, namespace)
                plane.kubectl("apply", "--dry-run=server", "-f", "-", stdin=json.dumps(obj))


async def test_with_every_feature_on_it_is_silent_checks_out_and_exports_what_monitoring_names(
    plane, kube, crds, start_service
):
    await crds(*everything.CRDS)
    viewer = await viewer_token(kube)
    mark = plane.audit.mark()
    async with FakeHetzner() as hetzner:
        env = {**everything.environment(hetzner), "RECONCILER_FINDINGS_PERIOD": "1s"}
        service = await start_service(*everything.COMPONENTS, env=env)
        await service.idle()
        account = ("--service-account", f"{NAMESPACE}/reconciler")
        checks = (await service.cli("check", *account, "-o", "json", token=viewer)).json()["checks"]
        assert [each for each in checks if each["result"] in ("failed", "unknown")] == []
        status = (await service.cli("status", "-o", "json", token=viewer)).json()
        assert [feature["findings"] for feature in status["features"]] == [[]] * len(SWITCHES)
        released = await service.cli("release", "--dry-run", token=viewer)
        assert (released.code, released.stdout.count("nothing is left")) == (0, len(SWITCHES))
        assert service.writes(mark) == stored_by_viewer(plane, mark) == []

        # The findings gauge has no series until there is a finding.
        hive = {"apiVersion": "hive.openshift.io/v1", "kind": "HiveConfig", "spec": {}}
        paused = {"name": "hive", "annotations": {"reconciler.internal/paused": "true"}}
        await kube.create(hive | {"metadata": paused})
        await eventually(lambda: service.metric("reconciler_findings", state="paused"))
        await kube.create(pool("a", buffer=(0, 0)))
        await eventually(lambda: service.metric("reconciler_sandbox_pool_max_pods"))
        await kube.create(Fleet(kube, None).node_pool(replicas=0))
        await eventually(lambda: service.metric("reconciler_hetzner_pool_stalled"))
        exported = {sample.name for sample in await service.samples()}

    folder = MANIFESTS / "monitoring"
    (group,) = yaml.safe_load((folder / "alerts.yaml").read_text())["groups"]
    panels = json.loads((folder / "dashboard.json").read_text())["panels"]
    queries = [rule["expr"] for rule in group["rules"]]
    queries += [target["expr"] for panel in panels for target in panel["targets"]]
    for query in queries:
        bare = re.sub(r"\{.*?\}|\[.*?\]|by \(.*?\)", "", query)
        named = set(re.findall(r"\b[a-z]+(?:_[a-z]+)+\b(?!\()", bare))
        assert named, query
        assert named <= exported, query


def test_the_reasons_that_alerts_select_are_reasons_that_we_give():
    alerts = (MANIFESTS / "monitoring" / "alerts.yaml").read_text()
    selected = re.findall(r'feature="(\w+)", reason="(\w+)"', alerts)
    assert selected
    for feature, reason in selected:
        folder = MANIFESTS.parent / "reconciler" / "features" / feature
        assert any(f'"{reason}"' in path.read_text() for path in folder.rglob("*.py"))
