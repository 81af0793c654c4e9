"""Our local merges against what the real kubectl and API server make of the same files."""

import copy
import json
import os
import random

import pytest

from fakes.cluster.binaries import HELM_VERSIONS
from fakes.cluster.helm import helm
from reconciler.commands.plan.merging import fields, local, methods, openapi, server_side
from reconciler.commands.plan.merging.methods import Method
from reconciler.features.hetzner.kinds.views import POOLS
from reconciler.features.hetzner.scheduling.views import PDBS
from reconciler.kube.kinds import CONFIG_MAPS, DEPLOYMENTS, NODES
from reconciler.kube.objects import Key, Ref, now

ROUNDS = int(os.environ.get("MERGE_ROUNDS", "10"))
CLASS = {"group": "karpenter.hetzner.cloud", "kind": "HCloudNodeClass", "name": "default"}
TAINT = {"key": "a", "effect": "NoSchedule"}
APP = {"matchLabels": {"app": "a"}}
POD = "spec/template/spec"
METADATA = {
    "metadata/labels/a": ["1", "2"],
    "metadata/labels/b": ["1"],
    "metadata/annotations/a": ["1", "2"],
}


def container(name, *variables):
    env = {"env": [{"name": each, "value": "1"} for each in variables]} if variables else {}
    filled = {"imagePullPolicy": "Never", "resources": {}, "terminationMessagePolicy": "File"}
    return {"name": name, "image": "a", "terminationMessagePath": "/a", **filled, **env}


# For each kind: what every manifest has, and the values that a path may have.
KINDS = {
    CONFIG_MAPS: ({}, {"data/a": ["1", "2"], "data/b": ["1", "2"]}),
    NODES: (
        {},
        {
            "spec/taints": [[TAINT], [TAINT | {"key": "b"}]],
            "spec/unschedulable": [True],
            "metadata/finalizers": [["a.io/1"], ["a.io/1", "a.io/2"], ["a.io/3"]],
        },
    ),
    PDBS: (
        {"spec/minAvailable": 1, "spec/selector": APP},
        {"spec/minAvailable": [2, "50%"], "spec/selector": [{"matchLabels": {"b": "1"}}]},
    ),
    DEPLOYMENTS: (
        {
            "spec/selector": APP,
            "spec/paused": True,
            "spec/template/metadata/labels": {"app": "a"},
            f"{POD}/containers": [container("a")],
        },
        {
            f"{POD}/containers": [
                [container("a", "X", "Y")],
                [container("a", "Y"), container("b")],
            ],
            f"{POD}/nodeSelector": [{"a": "1"}, {"b": "1"}],
        },
    ),
    POOLS: (
        {f"{POD}/nodeClassRef": CLASS, f"{POD}/requirements": []},
        {
            "spec/limits/nodes": [1, 2],
            "spec/template/metadata/labels/a": ["1", "2"],
            "spec/template/metadata/labels/b": ["1"],
            "spec/disruption": [
                {"consolidateAfter": "1m"},
                {"consolidateAfter": "2m", "budgets": [{"nodes": "1"}]},
            ],
            f"{POD}/expireAfter": ["Never", "1h"],
            f"{POD}/taints": [[TAINT]],
        },
    ),
}


def nested(values):
    found = {}
    for path, value in values.items():
        *parents, last = path.split("/")
        place = found
        for name in parents:
            place = place.setdefault(name, {})
        place[last] = copy.deepcopy(value)
    return found


def unordered(value):
    """The order of a merged list is not copied, and no feature reads it."""
    if isinstance(value, dict):
        return {name: unordered(inner) for name, inner in value.items()}
    return sorted(map(unordered, value), key=str) if isinstance(value, list) else value


def essence(ref, obj):
    found = json.loads(json.dumps(local.configuration(ref, obj), sort_keys=True))
    found["metadata"].get("annotations", {}).pop("deployment.kubernetes.io/revision", None)
    return unordered(found)


class Asker:
    def __init__(self, plane):
        self.plane = plane

    async def ask(self, path):
        if "/v3/" in path and not self.plane.at_least("1.24"):
            raise openapi.errors.KindAbsent(path, 404, "")
        return json.loads(self.plane.kubectl("get", "--raw", path))


@pytest.mark.slow
@pytest.mark.parametrize("resource", KINDS, ids=str)
@pytest.mark.parametrize(
    "styles", ["c", "s", pytest.param("cs", marks=pytest.mark.min_kube("1.26"))]
)
async def test_each_merge_is_the_real_one(plane, kube, crds, resource, styles):
    await crds("hetzner")
    ref = Ref(resource, Key("default" if resource.namespaced else "", "x"))
    if resource.custom:
        schema = openapi.of_crd(await kube.get("CustomResourceDefinition", str(POOLS)), POOLS)
    else:
        schema = await openapi.of_built_in(Asker(plane), resource)
    always, choices = KINDS[resource]
    choices, chosen = choices | METADATA, random.Random(f"{resource} {styles}")

    for _ in range(ROUNDS):
        values = {
            path: chosen.choice(each) for path, each in choices.items() if chosen.random() < 0.5
        }
        head = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata/name": "x"}
        manifest = nested(head | always | values)
        method, flags = Method("client-side"), []
        if chosen.choice(styles) == "s":
            method = Method("server-side", chosen.choice(["kubectl", "ci"]), chosen.random() < 0.6)
            flags = ["--server-side", f"--field-manager={method.manager}"]
            flags += ["--force-conflicts"] * method.force
        live = await kube.get(resource.kind, "x", ref.key.namespace or None)
        edit = local.Edit(ref=ref, schema=schema, live=live, manifest=manifest)
        ours = edit.stored(edit.merged(method), now())
        conflicts = [] if method.force else list(edit.conflicts(method))
        story = json.dumps({"method": method, "manifest": manifest, "live": live})
        arguments = ("apply", "-n", "default", "--validate=false", "-f", "-", *flags)
        if conflicts:
            with pytest.raises(RuntimeError, match="conflict"):
                plane.kubectl(*arguments, stdin=json.dumps(manifest))
            continue
        if flags and resource.custom and any(server_side.emptied(live, edit.merged(method))):
            continue  # The server may refuse this, and `plan` says that it cannot tell.
        plane.kubectl(*arguments, stdin=json.dumps(manifest))
        real = await kube.get(resource.kind, "x", ref.key.namespace or None)
        differing = list(fields.differences(essence(ref, ours), essence(ref, real)))
        if resource.custom:
            before = live["metadata"]["generation"] if live else 0
            moved = [each["metadata"]["generation"] > before for each in (ours, real)]
            assert moved[0] == moved[1], story
        else:  # It gets defaults that its schema does not show, and a new Node gets a taint.
            chosen_paths = tuple(path.replace("/", ".") for path in always | choices)
            differing = [path for path in differing if live and path.startswith(chosen_paths)]
        assert differing == [], story
        if chosen.random() < 0.4:
            path = chosen.choice(list(choices))
            by_hand = nested({path: chosen.choice(choices[path])})
            await kube.patch(resource.kind, "x", by_hand, ref.key.namespace or None)


@pytest.mark.slow
@pytest.mark.parametrize("resource", [CONFIG_MAPS, POOLS], ids=str)
async def test_each_upgrade_is_that_of_the_real_helm_3(plane, kube, crds, tmp_path, resource):
    await crds("hetzner")
    ref = Ref(resource, Key("default" if resource.namespaced else "", "x"))
    where = resource.kind, "x", ref.key.namespace or None
    if resource.custom:
        schema = openapi.of_crd(await kube.get("CustomResourceDefinition", str(POOLS)), POOLS)
    else:
        schema = await openapi.of_built_in(Asker(plane), resource)
    always, choices = KINDS[resource]
    choices, chosen, base = choices | METADATA, random.Random(str(resource)), None
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: x, version: 1.0.0}")

    for _ in range(ROUNDS):
        values = {p: chosen.choice(each) for p, each in choices.items() if chosen.random() < 0.7}
        head = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata/name": "x"}
        manifest = nested(head | always | values)
        live = await kube.get(*where)
        edit = local.Edit(ref=ref, schema=schema, live=live, manifest=manifest, base=base)
        ours = edit.stored(edit.merged(Method("helm", "helm")), now())
        (tmp_path / "templates/x.yaml").write_text(json.dumps(manifest))
        arguments = ("upgrade", "--install", "--namespace=default", "x", tmp_path)
        helm(*arguments, kubeconfig=plane.kubeconfig(), version=HELM_VERSIONS[1])
        real = await kube.get(*where)
        differing = list(fields.differences(essence(ref, ours), essence(ref, real)))
        assert not (live and differing), (differing, base, manifest, live)
        base = manifest
        by_hand = nested({p: chosen.choice(choices[p]) for p in chosen.sample(list(choices), 3)})
        await kube.patch(resource.kind, "x", by_hand, ref.key.namespace or None)


def entry(manager, operation, *names, annotation=False):
    owned = {"f:data": {f"f:{name}": {} for name in names}}
    if annotation:
        owned["f:metadata"] = {"f:annotations": {f"f:{methods.LAST_APPLIED}": {}}}
    return {"manager": manager, "operation": operation, "fieldsV1": owned}


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (
            [entry("kustomize-controller", "Apply", "a")],
            ["server-side apply by kustomize-controller"],
        ),
        ([entry("argocd-controller", "Update", "a", annotation=True)], ["client-side apply"]),
        ([entry("helm", "Update", "a")], ["Helm"]),
        ([entry("helm", "Apply", "a")], ["server-side apply by helm"]),
        ([entry("other", "Apply", "z"), entry("ci", "Apply", "a")], ["server-side apply by ci"]),
        (
            [entry("ci", "Apply", "a"), entry("helm", "Update", "a")],
            ["server-side apply by ci", "Helm"],
        ),
        ([entry("kubelet", "Update", "a", "z")], ["client-side apply"]),
        (
            [entry("kubectl-create", "Update", "a", "z")],
            ["client-side apply", "a replacement by kubectl-create"],
        ),
        ([], ["client-side apply", "a replacement by its creator"]),
    ],
)
def test_the_method_is_inferred_from_who_owns_the_manifests_fields(entries, expected):
    live = {"metadata": {"managedFields": entries}, "data": {"a": "1", "z": "1"}}
    assert list(map(str, methods.infer({}, live, {"data": {"a": "2"}}))) == expected
