"""The commands of docs/gitops.md, as they stand on the page."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fakes.cluster.binaries import program
from fakes.cluster.install import MANIFESTS, NAMESPACE, build, install_rights
from fakes.waiting import eventually
from tests.commands.gitops.repositories import ROOT, Repository, kustomization, path_with
from tests.e2e.plan.conftest import inherit_owned

pytestmark = pytest.mark.slow
PAGE = (MANIFESTS.parent / "docs" / "gitops.md").read_text()
(IDENTITY,) = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
(WORKFLOW,) = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
# The calls of the script that 0.2.0 had its users paste.
OLD_SCRIPT = """
git archive main | tar -x -C "$RUNNER_TEMP"
kubectl kustomize "$RUNNER_TEMP/nodes" > "$RUNNER_TEMP/base.yaml"
kubectl kustomize nodes > "$RUNNER_TEMP/new.yaml"
reconciler plan -f "$RUNNER_TEMP/new.yaml" --base "$RUNNER_TEMP/base.yaml" \
  --from-deployment reconciler-system/reconciler --fail-on invalid,refused -o markdown \
  --max-disruptions 1
"""


def test_the_workflow_passes_actionlint():
    done = subprocess.run(
        [program("actionlint"), "-"], input=WORKFLOW, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "")


async def test_the_workflow_stops_harm_until_it_is_approved(
    plane, kube, fleet, repository, tmp_path
):
    (deployment,) = (each for each in build("hetzner-standalone") if each["kind"] == "Deployment")
    deployment["spec"]["replicas"] = 0
    settings = {"RECONCILER_HETZNER": "standalone"} | fleet.env
    container = deployment["spec"]["template"]["spec"]["containers"][0]
    container["env"] = [{"name": k, "value": v} for k, v in settings.items() if "HCLOUD" not in k]
    await kube.apply(deployment)
    await install_rights(kube, build("hetzner-standalone"))
    repo, calls, exported = Repository(tmp_path / "clone"), tmp_path / "calls", tmp_path / "env"
    repository.write("bin/gh", f'#!/bin/sh\necho "$@" >> {calls}\n').chmod(0o755)
    folders = [
        tmp_path / "bin",
        Path(sys.executable).parent,
        path_with("kubectl", "flux", "kustomize"),
    ]
    env = {k: v for k, v in fleet.env.items() if "HCLOUD" in k} | {
        "PATH": os.pathsep.join(map(str, folders)),
        **dict.fromkeys(("HOME", "RUNNER_TEMP"), str(tmp_path)),
        "GITHUB_BASE_REF": "main",
        "GITHUB_ENV": str(exported),
        "NUMBER": "7",
        "KUBECONFIG": str(plane.kubeconfig()),
    }

    async def shell(text, **more):
        how = {"env": env | more, "cwd": repo.folder, "capture_output": True, "text": True}
        return await asyncio.to_thread(subprocess.run, ["bash", "-ec", text], **how)

    async def job(*, labelled=False, pushed=False):
        """Whether it passes, and its comment."""
        exported.write_text(f"LABELLED={str(labelled).lower()}\nPUSHED={str(pushed).lower()}\n")
        calls.write_text("")
        codes = []
        for step in yaml.safe_load(WORKFLOW)["jobs"]["plan"]["steps"]:
            if "run" in step and step["name"] != "Install":
                more = dict(each.split("=") for each in exported.read_text().split())
                done = await shell(step["run"], **more)
                codes.append(done.returncode)
        assert "pr comment 7 --body-file" in calls.read_text(), codes
        return not any(codes), (tmp_path / "plan.md").read_text()

    private, pool = fleet.node_class(enablePublicIPv4=False), fleet.node_pool(replicas=4)
    repository.apply([private, pool], "--server-side", "--field-manager=kustomize-controller")
    await inherit_owned(fleet, 4)
    repo.bootstrap()
    repo.write(f"{ROOT}/infra.yaml", kustomization("infra", "./infra"))
    repo.write("infra/nodes.yaml", kustomization("nodes", "./nodes"))
    repo.write("nodes/kustomization.yaml", "resources: [fleet.yaml]")
    repo.write("nodes/fleet.yaml", private, pool)
    repo.commit()
    repo.git("update-ref", "refs/remotes/origin/main", "main")
    done = await shell(IDENTITY)
    assert done.returncode == 0, done.stderr
    viewer = plane.kubeconfig(token=await kube.token("plan", NAMESPACE))
    env |= {"KUBECONFIG": str(viewer), "PLAN_KUBECONFIG": viewer.read_text()}

    async def may_read():
        return (await shell("kubectl auth can-i list nodes")).returncode == 0

    await eventually(may_read)
    size = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["cx333"]}
    misspelt = {"requirements": [size]}
    for objects, passes, said in (
        ([private, fleet.node_pool(replicas=5)], True, "1 node added to 4"),
        ([private, fleet.node_pool(replicas=3)], False, "1 deletions are more than 0"),
        ([private, fleet.node_pool(replicas=4, template=misspelt)], False, "NoFittingType"),
        ([fleet.node_class(), pool], False, "4 of 4 nodes replaced: PublicIPv4Drift"),
    ):
        repo.write("nodes/fleet.yaml", *objects)
        passed, comment = await job()
        assert (passed, said in comment) == (passes, True), comment
    old = await shell(OLD_SCRIPT)
    assert (old.returncode, "4 of 4 nodes replaced" in old.stdout) == (3, True), old

    repo.write("nodes/fleet.yaml", private, fleet.node_pool(replicas=4, template=misspelt))
    passed, comment = await job(labelled=True)
    assert (passed, "the edit could not finish" in comment) == (False, True)

    repo.write("nodes/fleet.yaml", fleet.node_class(), pool)
    passed, comment = await job(labelled=True)
    assert (passed, "approved: 4 disruptions are more than 3" in comment) == (True, True)
    passed, _ = await job(labelled=True, pushed=True)
    assert (passed, "--remove-label plan-approved" in calls.read_text()) == (False, True)

    repo.write("nodes/fleet.yaml", private, pool)
    repo.remove(f"{ROOT}/infra.yaml")
    passed, comment = await job()
    assert (passed, "4 of 4 nodes deleted" in comment) == (False, True), comment
