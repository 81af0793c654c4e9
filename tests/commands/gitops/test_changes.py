"""What a pull request deletes, what is not rendered, and what a pull request cannot make us do."""

import http.server
import json
import shutil
import threading

import pytest

from reconciler.kube.errors import Failure
from tests.commands.gitops.repositories import (
    ROOT,
    URL,
    application,
    config_map,
    git_repository,
    helm_release,
    kustomization,
    obj,
)

pytestmark = pytest.mark.slow
SYNC = f"{ROOT}/sync.yaml"
POOL = config_map("pool", size="1")
KEPT = {"annotations": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}


def deleted(change):
    still = {(each.kind, each.name) for each in change.given.sources}
    gone = (
        e for e in change.base.sources if (e.kind, e.name) not in still and e.kind == "ConfigMap"
    )
    return {each.name for each in gone if not (each.applier and each.applier.keeps(each.body))}


def data(inputs, name="pool"):
    return next(each for each in inputs.sources if each.name == name).body["data"]


def edits(change):
    return {each.name.name: each.edit for each in change.unrendered}


def begin(repo, *appliers):
    repo.write(SYNC, *appliers)
    repo.write("nodes/pool.yaml", POOL)
    repo.commit()


@pytest.mark.parametrize(
    ("applier", "prunes", "cascades"),
    [
        (kustomization("it", "nodes"), True, True),
        (kustomization("it", "nodes", prune=False), False, False),
        (kustomization("it", "nodes", deletionPolicy="Orphan"), True, False),
        (kustomization("it", "nodes", prune=False, deletionPolicy="Delete"), False, True),
        (kustomization("it", "nodes", suspend=True), True, False),
        (kustomization("it", "nodes", metadata=KEPT), True, False),
        (application("it", "nodes"), True, True),
        (application("it", "nodes", prune=False), False, True),
        (application("it", "nodes", cascade=False), True, False),
        (application("it", "nodes", options=["Delete=false"]), True, False),
    ],
)
async def test_an_object_goes_as_its_applier_says(repo, applier, prunes, cascades):
    begin(repo, applier)
    repo.write(SYNC)
    assert deleted(await repo.change(applier)) == ({"pool"} if cascades else set())
    repo.write(SYNC, applier)
    repo.remove("nodes")
    assert deleted(await repo.change()) == ({"pool"} if prunes else set())


async def test_a_removal_cascades_and_what_is_not_pruned_goes_on_syncing(repo):
    repo.bootstrap()
    repo.write("infra/n.yaml", kustomization("it", "nodes"))
    begin(repo, kustomization("infra", "infra"))
    repo.remove(SYNC)
    assert deleted(await repo.change()) == {"pool"}
    repo.remove(ROOT)
    assert deleted(await repo.change()) == {"pool"}

    repo.bootstrap(prune=False)
    begin(repo, kustomization("infra", "infra"))
    repo.remove(SYNC)
    repo.write("nodes/pool.yaml", config_map("pool", size="2"))
    assert data((await repo.change()).given) == {"size": "2"}


async def test_a_folder_may_be_new_but_not_misspelt(repo):
    begin(repo)
    repo.write("extra/a.yaml", POOL)
    change = await repo.change(path="extra")
    assert (data(change.given), change.base.sources) == (POOL["data"], [])
    with pytest.raises(Failure, match="neither the working tree nor main has that folder"):
        await repo.change(path="extar")


async def test_what_flux_leaves_out_of_its_source_is_deleted(repo):
    begin(repo, kustomization("it", "nodes"), git_repository())
    repo.write(".sourceignore", "/nodes/pool.yaml\n")
    assert deleted(await repo.change()) == {"pool"}
    repo.remove(".sourceignore")
    repo.write(SYNC, kustomization("it", "nodes"), git_repository(ignore="/*\n!/clusters\n"))
    assert deleted(await repo.change()) == {"pool"}
    repo.write(SYNC, kustomization("it", "nodes"), git_repository())
    (repo.folder / "nodes/pool.yaml").rename(repo.folder / "pool.yaml")
    (repo.folder / "nodes/pool.yaml").symlink_to("../pool.yaml")
    assert deleted(await repo.change()) == {"pool"}


async def test_variables_come_from_a_config_map_that_a_later_kustomization_holds(repo):
    post = {"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]}
    repo.write("nodes/sized.yaml", config_map("sized", size="s${size}"))
    repo.write("vars/it.yaml", config_map("vars", "flux-system", size="1"))
    begin(repo, kustomization("it", "nodes", postBuild=post), kustomization("vars", "vars"))
    repo.write("vars/it.yaml", config_map("vars", "flux-system", size="2"))
    change = await repo.change()
    assert [data(e, "sized") for e in (change.base, change.given)] == [
        {"size": "s1"},
        {"size": "s2"},
    ]
    repo.remove("vars")
    with pytest.raises(Failure, match="ConfigMap flux-system/vars is in neither"):
        await repo.change()


async def test_a_secret_is_never_substituted_and_an_edit_to_it_still_shows(repo):
    def secret(name, value, **more):
        return obj("v1", "Secret", name, "flux-system", stringData={"token": value}, **more)

    def hidden(change):
        old = {each.name: each.hidden for each in change.base.sources}
        return {
            each.name: each.hidden != old[each.name] for each in change.given.sources if each.hidden
        }

    post = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
    sops = {"sops": {"mac": "ENC[AES256_GCM,data:m]"}}
    repo.write("nodes/uses.yaml", config_map("uses", a="${token:0:3}-${token}"))
    repo.write("nodes/join.yaml", secret("join", "ENC[AES256_GCM,data:a]", **sops))
    repo.write(f"{ROOT}/vars.yaml", secret("vars", "hunter2"))
    begin(repo, kustomization("it", "nodes", postBuild=post))
    repo.write("nodes/pool.yaml", config_map("pool", size="2"))
    change = await repo.change()
    assert hidden(change) == {"uses": False, "join": False}
    assert "hun" not in str(data(change.given, "uses"))
    repo.write(f"{ROOT}/vars.yaml", secret("vars", "hunter3"))
    repo.write("nodes/join.yaml", secret("join", "ENC[AES256_GCM,data:b]", **sops))
    assert hidden(await repo.change()) == {"uses": True, "join": True}


async def test_a_config_map_that_we_may_not_read_hides_what_uses_it_as_a_secret_does(repo):
    post = {"substituteFrom": [{"kind": "ConfigMap", "name": "forbidden", "optional": True}]}
    begin(repo, kustomization("it", "nodes", postBuild=post))
    repo.write("nodes/uses.yaml", config_map("uses", a="x${size:=1}"))
    assert [each.name for each in (await repo.change()).given.sources if each.hidden] == ["uses"]


async def test_a_failed_build_says_why_unless_that_could_quote_a_secret(repo):
    begin(repo, kustomization("it", "nodes"))
    repo.write("nodes/twice.yaml", POOL)
    with pytest.raises(Failure, match=r"Kustomization flux-system/it: flux build failed.*already"):
        await repo.change()
    repo.write("nodes/twice.yaml", {"apiVersion": "v1", "kind": "Secret", "data": {"k": "hunter2"}})
    with pytest.raises(Failure, match="may quote a Secret") as raised:
        await repo.change()
    assert "hunter2" not in str(raised.value)
    repo.commit()  # Somebody else's breakage stops nobody.
    repo.write("README.md", "text")
    change = await repo.change()
    assert (edits(change), change.notes) == (
        {"it": ""},
        [f"Changed, but read by nothing that {ROOT} leads to: README.md"],
    )


async def test_a_path_that_is_too_long_is_refused_by_name(repo):
    begin(repo)
    repo.write(SYNC, application("it", "x" * 300))
    with pytest.raises(Failure, match="Application argocd/it: it leads to a path that"):
        await repo.change()


async def test_a_missing_program_is_named(repo, monkeypatch, tmp_path):
    begin(repo, kustomization("it", "nodes"))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(Failure, match="needs the program flux"):
        await repo.change()


OTHER = "https://git.example.test/other/project"
VALUES = {
    "repoURL": "https://charts.example.test",
    "chart": "x",
    "helm": {"valueFiles": ["$v/nodes/pool.yaml"]},
}
TWO_SOURCES = application("it", "")
TWO_SOURCES["spec"]["sources"] = [VALUES, {"repoURL": URL, "ref": "v"}]


@pytest.mark.parametrize(
    ("appliers", "edit"),
    [
        ([kustomization("it", "nodes"), git_repository(ref={"branch": "prod"})], "changes"),
        ([kustomization("it", "nodes"), git_repository(ref={"tag": "v1"})], ""),
        ([kustomization("it", "nodes"), git_repository(url=OTHER)], "changes"),
        ([kustomization("it", "./"), git_repository(url=OTHER)], ""),
        ([kustomization("it", "nodes", kubeConfig={"secretRef": {"name": "far"}})], "changes"),
        (
            [kustomization("it", "./", sourceRef={"kind": "ExternalArtifact", "name": "made"})],
            "may read a file that changes",
        ),
        ([application("it", "nodes", plugin={"name": "x"})], "changes"),
        ([application("it", "nodes", targetRevision="v1.2.3")], ""),
        ([TWO_SOURCES], "changes"),
        ([helm_release("it")], ""),
    ],
)
async def test_what_is_not_rendered_changes_with_the_files_that_it_may_read(repo, appliers, edit):
    begin(repo, *appliers)
    assert edits(await repo.change()) == {"it": ""}
    repo.write("nodes/pool.yaml", config_map("pool", size="2"))
    assert edits(await repo.change()) == {"it": edit}


async def test_a_release_changes_with_its_values_and_its_source(repo):
    def source(tag):
        return obj(
            "source.toolkit.fluxcd.io/v1", "OCIRepository", "x", "flux-system", spec={"tag": tag}
        )

    reference = {"kind": "OCIRepository", "name": "x"}
    release = helm_release(
        "it", chartRef=reference, valuesFrom=[{"kind": "ConfigMap", "name": "v"}]
    )
    begin(repo, release, source("1"), config_map("v", "flux-system", a="1"))
    for tag, value in (("2", "1"), ("1", "2")):
        repo.write(SYNC, release, source(tag), config_map("v", "flux-system", a=value))
        assert edits(await repo.change()) == {"it": "changes"}


async def test_a_release_of_a_chart_in_the_repository_is_rendered(repo):
    chart = {
        "spec": {"chart": "./chart", "sourceRef": {"kind": "GitRepository", "name": "flux-system"}}
    }
    repo.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "chart", "version": "1.0.0"})
    repo.write(
        "chart/templates/it.yaml", config_map("pool", None, a="{{ .Release.Name }}{{ .Values.a }}")
    )
    begin(repo, helm_release("it", chart=chart, targetNamespace="to", values={"a": 1}))
    assert data((await repo.change()).given) == {"a": "to-it1"}
    repo.write(SYNC)
    assert deleted(await repo.change()) == {"pool"}


async def test_an_application_sets_applications_are_followed_as_the_cluster_has_them(repo):
    spec = {"generators": [{"git": {"repoURL": URL, "directories": [{"path": "n*"}]}}]}
    begin(repo, obj("argoproj.io/v1alpha1", "ApplicationSet", "set", "argocd", spec=spec))
    made = application("it", "nodes")
    made["metadata"]["ownerReferences"] = [{"kind": "ApplicationSet", "name": "set"}]
    repo.write("nodes/pool.yaml", config_map("pool", size="2"))
    change = await repo.change(made)
    assert (data(change.given), edits(change)) == ({"size": "2"}, {"set": ""})
    assert edits(await repo.change()) == {"set": "may read a file that changes"}
    repo.write("new/a.yaml", POOL)
    assert edits(await repo.change(made)) == {"set": "changes"}


@pytest.fixture
def web():
    """A server of our own, which records each request."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def ways_to_name(path):
    builtin = {"apiVersion": "builtin", "metadata": {"name": "x"}}
    yield from ({field: [path]} for field in ("resources", "Resources", "bases", "components"))
    yield from ({field: [path]} for field in ("crds", "configurations", "patchesStrategicMerge"))
    yield from ({field: [{"path": path}]} for field in ("patches", "replacements"))
    yield {"openapi": {"path": path}}
    yield {"transformers": [path]}
    yield {"configMapGenerator": [{"name": "x", "files": [f"k={path}"]}]}
    yield {"secretGenerator": [{"name": "x", "envs": [path]}]}
    yield {"generators": [json.dumps(builtin | {"kind": "ConfigMapGenerator", "files": [path]})]}


@pytest.mark.parametrize("applier", [kustomization("it", "nodes"), application("it", "nodes")])
async def test_nothing_outside_the_repository_is_read_fetched_or_run(repo, tmp_path, web, applier):
    outside = tmp_path / "outside.yaml"
    outside.write_text(json.dumps(config_map("outside")))
    begin(repo, applier)
    ran = tmp_path / "ran"
    repo.write("nodes/run.sh", f"#!/bin/sh\ntouch {ran}\n").chmod(0o755)
    function = {"annotations": {"config.kubernetes.io/function": "exec: {path: ./run.sh}"}}
    repo.write("nodes/plugin.txt", obj("example.test/v1", "Run", "x", metadata=function))
    paths = (str(outside), "../" * 30 + str(outside), f"{web.url}/a.yaml")
    others = [{"generators": ["plugin.txt"]}, {"helmCharts": [{"name": "x", "repo": web.url}]}]
    for fields in (*(each for path in paths for each in ways_to_name(path)), *others):
        repo.write("nodes/kustomization.yaml", fields)
        change = await repo.change()
        assert (edits(change), deleted(change)) == ({"it": "changes"}, set()), fields
    assert (web.asked, ran.exists()) == ([], False)


async def test_no_link_and_no_setting_leads_out_of_the_repository(repo, tmp_path, web):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/it.yaml").write_text(json.dumps(config_map("outside")))
    repo.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "chart", "version": "1.0.0"})
    repo.write("chart/values.schema.json", json.dumps({"$ref": f"{web.url}/schema.json"}))
    begin(repo, application("chart", "chart"))
    assert edits(await repo.change()) == {}
    (repo.folder / "linked").symlink_to(tmp_path / "outside")
    (repo.folder / "nodes/it.yaml").symlink_to("../../outside/it.yaml")
    (repo.folder / "chart/templates").symlink_to("../linked")
    appliers = [
        *(application(f"a{n}", path) for n, path in enumerate(("linked", "nodes", "../outside"))),
        application("chart", "chart"),
        application("values", "clusters", helm={"valueFiles": [f"{web.url}/values.yaml"]}),
        kustomization("k", "../outside"),
        kustomization("parts", "nodes", components=["../../outside"]),
    ]
    repo.write(SYNC, *appliers)
    change = await repo.change()
    assert set(edits(change)) == {each["metadata"]["name"] for each in appliers}
    assert ("outside" in {each.name for each in change.given.sources}, web.asked) == (False, [])


async def test_a_submodule_is_not_taken_for_an_empty_folder(repo):
    begin(repo, kustomization("it", "vendor"))
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor/module")
    repo.git("commit", "--message=module")
    repo.git("update-index", "--cacheinfo", f"160000,{'2' * 40},vendor/module")
    assert edits(await repo.change()) == {"it": "changes"}
