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
from fakes.cluster.install import MANIFESTS, NAMESPACE, build
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import inherit

PAGE = (MANIFESTS.parent / "docs" / "gitops.md").read_text()


@pytest.mark.slow
async def test_the_pipeline_passes_a_harmless_edit_and_stops_a_roll(plane, kube, fleet, repository):
    identity, script = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    (deployment,) = (each for each in build("hetzner-standalone") if each["kind"] == "Deployment")
    deployment["spec"]["replicas"] = 0
    settings = {"RECONCILER_HETZNER": "standalone"} | fleet.env
    container = deployment["spec"]["template"]["spec"]["containers"][0]
    container["env"] = [{"name": k, "value": v} for k, v in settings.items() if "HCLOUD" not in k]
    await kube.apply(deployment)
    folders = [Path(sys.executable).parent, Path(program("kubectl")).parent, os.defpath]
    env = {k: v for k, v in fleet.env.items() if "HCLOUD" in k} | {
        "PATH": os.pathsep.join(map(str, folders)),
        "HOME": str(repository.folder),
        "KUBECONFIG": str(plane.kubeconfig()),
    }

    async def shell(text):
        how = {"env": env, "cwd": repository.folder, "capture_output": True, "text": True}
        return await asyncio.to_thread(subprocess.run, ["sh", "-ec", text], **how)

    def write(*objects):
        repository.write("prod/fleet.yaml", *objects)

    private, pool = fleet.node_class(enablePublicIPv4=False), fleet.node_pool(replicas=2)
    repository.apply([private, pool], "--server-side", "--field-manager=kustomize-controller")
    await inherit(fleet, 2, ipv4=False)
    write(private, pool)
    repository.write("prod/kustomization.yaml", "resources: [fleet.yaml]")
    repository.write("plan.sh", script)
    commit = "git -c user.name=test -c user.email=test@example.test commit -qm first"
    done = await shell(f"{identity}\ngit init -qb main; git add prod; {commit}")
    assert done.returncode == 0, done.stderr
    env["KUBECONFIG"] = str(plane.kubeconfig(token=await kube.token("plan", NAMESPACE)))

    async def may_read():
        return (await shell("kubectl auth can-i list nodes")).returncode == 0

    await eventually(may_read)
    for objects, passes, said in (
        ([private, fleet.node_pool(replicas=3)], True, "1 node added to 2"),
        ([fleet.node_class(), pool], False, "2 of 2 nodes replaced: PublicIPv4Drift"),
    ):
        write(*objects)
        done = await shell("sh plan.sh prod main --max-disruptions 1")
        comment = (repository.folder / "plan.md").read_text()
        assert (done.returncode == 0, said in comment) == (passes, True), (done.stderr, comment)
    assert yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])["jobs"]["plan"]
