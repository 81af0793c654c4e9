"""Marks, and what is judged by what it manages. kubectl applies here as Flux and Argo CD do."""

import json

import pytest

from fakes.cluster.binaries import HELM_VERSIONS
from fakes.cluster.helm import helm
from fakes.waiting import eventually
from tests.commands.gitops.repositories import (
    ROOT,
    Repository,
    application,
    helm_release,
    kustomization,
    obj,
    path_with,
)
from tests.e2e.plan.conftest import inherit_owned
from tests.e2e.policy_hold.builders import policy

pytestmark = pytest.mark.slow
GATE = ("--max-disruptions=0", "-o", "json")
FLUX, ARGO = "kustomize.toolkit.fluxcd.io/", "argocd.argoproj.io/"


def marked(body, marks, part="annotations"):
    return body | {"metadata": body["metadata"] | {part: marks}}


def by(manager):
    return "--server-side", f"--field-manager={manager}", "--force-conflicts"


def outcome(result):
    assert result.stdout, result.stderr
    return result.code, {f["reason"] for f in result.json()["findings"] if f["state"] == "unknown"}


def managed_by(body, name, group=FLUX):
    return marked(body, {f"{group}name": name, f"{group}namespace": "flux-system"}, "labels")


@pytest.fixture
async def private(fleet, start):
    """A class whose two nodes would be replaced by those of `fleet.node_class()`."""
    await start(start=False)
    return fleet.node_class(enablePublicIPv4=False)


async def running(fleet, repository, objects, manager):
    repository.apply(objects, *by(manager))
    await inherit_owned(fleet, 2)


async def serve(kube, *examples):
    """Stand-ins for Flux's CRDs, which take any content."""
    for each in examples:
        (group, version), kind = each["apiVersion"].split("/"), each["kind"]
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
        }
        crd = ("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{kind.lower()}s.{group}")
        await kube.create(obj(*crd, spec=spec))
    await kube.apply(obj("v1", "Namespace", "flux-system"))


@pytest.mark.parametrize(
    ("manager", "mark", "code"),
    [
        ("argocd-controller", {"helm.sh/resource-policy": "keep"}, 3),
        ("argocd-controller", {ARGO + "sync-options": "Prune=false"}, 0),
        ("kustomize-controller", {FLUX + "prune": "Disabled"}, 0),
        ("kubectl", {FLUX + "prune": "disabled"}, 3),
    ],
)
async def test_a_pool_is_kept_only_by_its_own_tools_mark(
    fleet, private, repository, manager, mark, code
):
    pool = marked(fleet.node_pool(replicas=2), mark)
    await running(fleet, repository, [private, pool], manager)
    assert outcome(await repository.plan([private], *GATE, base=[private, pool])) == (code, set())


async def test_what_flux_ignores_has_no_effect_and_what_it_forces_is_unknown(
    fleet, private, repository
):
    pool, public = fleet.node_pool(replicas=2), fleet.node_class()
    await running(fleet, repository, [private, pool], "kustomize-controller")
    ignored = await repository.plan([marked(public, {FLUX + "ssa": "IfNotPresent"})], *GATE)
    assert (ignored.code, ignored.json()["objects"][0]["action"]) == (0, "ignored")
    assert outcome(await repository.plan([marked(public, {FLUX + "ssa": "Merge"})], *GATE))[0] == 3

    grown = marked(fleet.node_pool(replicas=3), {FLUX + "force": "enabled"})
    assert outcome(await repository.plan([grown], *GATE)) == (2, {"Recreated"})
    assert outcome(await repository.plan([grown], *GATE, role="admin")) == (1, set())


async def test_argo_cd_recreates_a_forced_object_with_any_sync(fleet, private, repository):
    pool = marked(fleet.node_pool(replicas=2), {ARGO + "sync-options": "Force=true,Replace=true"})
    same = [private, pool]
    await running(fleet, repository, same, "argocd-controller")
    assert outcome(await repository.plan(same, *GATE, base=same)) == (0, set())
    more = [*same, obj("v1", "Service", "web")]
    assert outcome(await repository.plan(more, *GATE, base=same)) == (2, {"Recreated"})


async def test_a_hook_needs_no_name_and_a_misspelt_kind_is_refused(fleet, private, repository):
    metadata = {"generateName": "check-", "annotations": {ARGO + "hook": "PreSync"}}
    spec = {"containers": [{"name": "main", "image": "main"}]}
    hook = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    assert outcome(await repository.plan([hook, hook], *GATE)) == (0, set())
    refused = await repository.plan([private | {"kind": "HCloudNodeClass."}])
    assert (refused.code, "has no kind 'HCloudNodeClass.'" in refused.stderr) == (2, True)
    refused = await repository.plan([application("web", "web") | {"kind": "APPLICATION"}])
    assert (refused.code, "has no kind 'APPLICATION'" in refused.stderr) == (2, True)
    crd = obj(
        *("apiextensions.k8s.io/v1", "CustomResourceDefinition", "others.karpenter.sh"),
        spec={"names": {"kind": "Other"}},
    )
    assert (await repository.plan([crd, obj("karpenter.sh/v1", "Other", "a")])).code == 0


@pytest.mark.expects_forbidden
async def test_what_is_not_rendered_is_judged_by_what_it_manages(
    plane, kube, fleet, private, repository
):
    outer, nodes, web = kustomization("outer", "./far"), helm_release("nodes"), helm_release("web")
    await serve(kube, outer, nodes)
    await eventually(lambda: applies(repository, [outer, managed_by(nodes, "outer"), web]))
    helms = "helm.toolkit.fluxcd.io/"
    budget = obj("policy/v1", "PodDisruptionBudget", "web", "default", spec={"minAvailable": 1})
    objects = [private, managed_by(fleet.node_pool(replicas=2), "nodes", helms)]
    await running(
        fleet, repository, [*objects, managed_by(budget, "web", helms)], "helm-controller"
    )

    base, stopped = [outer, nodes, web], (2, {"NotRendered"})
    assert outcome(await repository.plan(base, *GATE, base=base)) == (0, set())
    bumped = await repository.plan([outer, nodes, helm_release("web", "2.0.0")], *GATE, base=base)
    assert (outcome(bumped), "manages nothing that" in bumped.stdout) == ((0, set()), True)
    for edited in ([outer, helm_release("nodes", "2.0.0"), web], [outer, web], [nodes, web]):
        result = await repository.plan(edited, *GATE, base=base)
        assert (outcome(result), "NodePool workers" in result.stdout) == (stopped, True)
    assert outcome(await repository.plan([nodes], *GATE)) == stopped
    assert (await repository.plan([nodes], *GATE, "--approved")).code == 1

    role = await kube.get("ClusterRole", "reconciler-viewer")
    rules = [each for each in role["rules"] if "helmreleases" not in each["resources"]]
    await kube.replace(role | {"rules": rules})

    async def cannot_tell():
        return outcome(await repository.plan([web], *GATE, base=[outer, web])) == (
            2,
            {"CannotRead"},
        )

    await eventually(cannot_tell)


async def applies(repository, objects):
    try:
        repository.apply(objects)
    except RuntimeError:
        return False
    return True


async def test_an_application_moves_an_object_or_begins_to_prune(
    start_service, repository, tmp_path
):
    repository.env = (await start_service("policy-hold", start=False)).env | {"PATH": path_with()}
    repo = Repository(tmp_path / "clone")

    async def plan():
        return await repository.run("plan", "--path", repo.folder / ROOT, "--base-ref=main", *GATE)

    def tracked(name):
        mark = f"one:networking.k8s.io/NetworkPolicy:default/{name}"
        return marked(policy(name, "default"), {ARGO + "tracking-id": mark})

    repository.apply([tracked("web"), tracked("left")], "--field-manager=argocd-controller")
    two = application("two", "two", namespace="new", options=["CreateNamespace=true"])
    repo.write(f"{ROOT}/apps.yaml", application("one", "one", prune=False), two)
    repo.write("one/web.yaml", policy("web", None))
    repo.commit()
    repo.write(f"{ROOT}/apps.yaml", application("one", "one"), two)
    repo.write("two/new.yaml", policy("new", None))
    found = {(e["namespace"], e["name"]): e["action"] for e in (await plan()).json()["objects"]}
    assert found == {
        ("default", "web"): "unchanged",
        ("default", "left"): "deleted",
        ("new", "new"): "created",
    }
    repo.commit()
    repo.remove("one")
    repo.write("two/web.yaml", policy("web", "default"))
    assert outcome(await plan()) == (2, {"Moved"})


@pytest.mark.parametrize("version", HELM_VERSIONS)
async def test_an_edit_by_hand_is_undone_or_kept_as_the_real_helm_does(
    plane, kube, fleet, private, repository, version
):
    await running(fleet, repository, [fleet.node_pool(replicas=2)], "kubectl")
    chart = repository.write(
        "chart/Chart.yaml", {"apiVersion": "v2", "name": "c", "version": "1.0.0"}
    )

    def upgrade(body, *flags):
        repository.write("chart/templates/it.yaml", json.dumps(body))
        arguments = ("upgrade", "--install", "--namespace=default", "it", chart.parent, *flags)
        helm(*arguments, kubeconfig=plane.kubeconfig(), version=version)

    flags = ["--server-side=false"] * version.startswith("4")
    public = fleet.node_class(enablePublicIPv4=True)
    upgrade(public, *flags)
    await fleet.edit_class(enablePublicIPv4=False)
    edited = marked(public, {"a": "b"})
    assert outcome(await repository.plan([edited], *GATE, base=[public])) == (0, set())
    assert "MergeUnknown" in outcome(await repository.plan([edited], *GATE))[1]
    upgrade(edited, *flags)
    assert (await kube.get("HCloudNodeClass", "default"))["spec"]["enablePublicIPv4"] is False
