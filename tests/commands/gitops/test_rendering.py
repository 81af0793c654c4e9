"""Our rendering of seeded edits, against the real programs run by hand on the same files.

RENDER_EDITS sets how many edits each layout gets, and RENDER_SEED chooses others.
"""

import json
import os
import random
import subprocess

import pytest
import yaml

from tests.commands.gitops.repositories import (
    ROOT,
    application,
    config_map,
    kustomization,
    obj,
)

pytestmark = pytest.mark.slow
EDITS = int(os.environ.get("RENDER_EDITS", "4"))
SEED = os.environ.get("RENDER_SEED", "0")
TEMPLATE = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-{{ .Chart.Name }}}
data: {namespace: {{ .Release.Namespace }}, values: {{ toJson .Values | quote }}}
"""


def real(repo, *command):
    env = {"PATH": os.environ["PATH"], "HOME": str(repo.folder.parent)}
    done = subprocess.run(command, cwd=repo.folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.safe_load_all(done.stdout) if each]


def canonical(objects):
    return sorted(json.dumps(each, sort_keys=True) for each in objects)


def some_of(chosen, **options):
    return {name: chosen.choice(each) for name, each in options.items() if chosen.random() < 0.6}


def patch(value):
    operations = [{"op": "add", "path": "/data/patched", "value": value}]
    return [{"target": {"kind": "ConfigMap"}, "patch": json.dumps(operations)}]


def overlay(repo, chosen):
    pod = obj("v1", "Pod", "web", spec={"containers": [{"name": "web", "image": "web:1"}]})
    repo.write("base/all.yaml", config_map("base", None, size="s-${size:=1}"), pod)
    repo.write("base/kustomization.yaml", {"resources": ["all.yaml"]})
    extra = some_of(chosen, nameSuffix=["-x", "-y"], patches=[patch("overlay")])
    repo.write("overlays/prod/kustomization.yaml", {"resources": ["../../base"]} | extra)
    repo.write("part/more.yaml", config_map("part", None, a="b"))
    repo.write("part/kustomization.yaml", {"kind": "Component", "resources": ["more.yaml"]})


def flux_layout(repo, chosen):
    def options():
        return some_of(
            chosen,
            targetNamespace=["a", "b"],
            patches=[patch("1"), patch("${size}x")],
            postBuild=[{"substitute": {"size": each}} for each in ("2", "large")],
            commonMetadata=[{"labels": {"team": "a"}}],
            images=[[{"name": "web", "newTag": "2"}]],
        )

    repo.bootstrap()
    overlay(repo, chosen)
    repo.write(f"{ROOT}/infra.yaml", kustomization("infra", "./infra"))
    parts = some_of(chosen, components=[["../../part"]])
    repo.write("infra/apps.yaml", kustomization("apps", "./overlays/prod", **options(), **parts))
    plain = [kustomization("plain", "plain", **options())] * (chosen.random() < 0.8)
    repo.write("infra/deeper/plain.yml", *plain)
    repo.write("plain/a.yaml", config_map("a", size="s${size}", number=str(chosen.random())))
    repo.write("plain/.hidden/b.yaml", config_map("b", script="$${kept}\n"))
    repo.write("plain/unread.json", json.dumps(config_map("json")))


def flux_builds(repo):
    return real(
        repo,
        *("flux", "build", "kustomization", "flux-system", "--dry-run", "--recursive"),
        *(f"--path={ROOT}", f"--kustomization-file={ROOT}/flux-system/gotk-sync.yaml"),
        "--local-sources=GitRepository/flux-system/flux-system=.",
    )


async def test_fluxs_layout_renders_as_flux_build_does(repo):
    chosen = random.Random(SEED)
    flux_layout(repo, chosen)
    after = flux_builds(repo)
    for _ in range(EDITS):
        repo.commit()
        flux_layout(repo, chosen)
        change, before, after = await repo.change(), after, flux_builds(repo)
        assert canonical(each.body for each in change.base.sources) == canonical(before)
        assert canonical(each.body for each in change.given.sources) == canonical(after)
        assert (len(after) > 5, change.unrendered) == (True, [])


def argo_layout(repo, chosen):
    """Returns what the real programs make of each Application."""
    overlay(repo, chosen)
    needs = [{"name": "lib", "version": "1.0.0", "repository": "file://../lib"}]
    for name, more in (("web", {"dependencies": needs}), ("lib", {})):
        chart = {"apiVersion": "v2", "name": name, "version": "1.0.0"}
        repo.write(f"charts/{name}/Chart.yaml", chart | more)
        repo.write(f"charts/{name}/values.yaml", {"a": 0, "b": chosen.randrange(9)})
        repo.write(f"charts/{name}/templates/it.yaml", TEMPLATE)
    repo.write("values/prod.yaml", {"a": 1, "c": chosen.randrange(9)})
    helm = some_of(
        chosen,
        releaseName=["one", "two"],
        valueFiles=[["../../values/prod.yaml"], ["/values/prod.yaml"]],
        valuesObject=[{"a": 2}, {"c": None, "lib": {"a": 3}}],
        parameters=[[{"name": "a", "value": "4", "forceString": each}] for each in (True, False)],
    )
    edits = some_of(chosen, namePrefix=["p-"], images=[["web=other:3"]], namespace=["k"])
    plain = [config_map("plain", number=str(chosen.random()))]
    repo.write("plain/deep/a.yaml", *plain)
    repo.write("plain/left-out.yaml", config_map("left-out"))
    repo.write("plain/values.yaml", {"no": "manifest"})
    leaves = [
        application("web", "charts/web", helm=helm, namespace="web"),
        application("built", "overlays/prod", **({"kustomize": edits} if edits else {})),
        application("plain", "plain", directory={"recurse": True, "exclude": "{left-*,x}"}),
    ]
    repo.write("apps/all.yaml", *leaves)
    repo.write(f"{ROOT}/apps.yaml", top := application("apps", "apps"))

    copy = type(repo)(repo.folder.parent / f"copy-{chosen.random()}")
    subprocess.run(["cp", "-R", *map(str, repo.folder.glob("[!.]*")), copy.folder], check=True)
    copy.write("inline.yaml", helm.get("valuesObject", {}))
    flags = ["--values=values/prod.yaml"] * ("valueFiles" in helm) + ["--values=inline.yaml"]
    flags += (f"--set{'-string' * e['forceString']}=a=4" for e in helm.get("parameters", ()))
    real(copy, "sh", "-c", "helm dependency build --skip-refresh charts/web >&2")
    release = helm.get("releaseName", "web")
    chart = real(copy, "helm", "template", release, "charts/web", "--namespace=web", *flags)
    own = yaml.safe_load((copy.folder / "overlays/prod/kustomization.yaml").read_text())
    images = {"images": [{"name": "web", "newName": "other", "newTag": "3"}]}
    copy.write(
        "overlays/prod/kustomization.yaml", own | edits | (images if "images" in edits else {})
    )
    return [top, *leaves, *plain, *chart, *real(copy, "kustomize", "build", "overlays/prod")]


async def test_argo_cds_layout_renders_as_helm_template_and_kustomize_do(repo):
    chosen = random.Random(SEED)
    after = argo_layout(repo, chosen)
    for _ in range(EDITS):
        repo.commit()
        before, after = after, argo_layout(repo, chosen)
        change = await repo.change()
        assert canonical(each.body for each in change.base.sources) == canonical(before)
        assert canonical(each.body for each in change.given.sources) == canonical(after)
        assert {e.namespace for e in change.given.sources if e.name.endswith("-lib")} == {"web"}
