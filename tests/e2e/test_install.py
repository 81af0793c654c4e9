"""Installed outside the checkout, `reconciler run` reconciles a cluster."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fakes.cluster import binaries
from reconciler import __version__
from tests.e2e.hypervisors.builders import AGGREGATES, node, synced

ROOT = Path(__file__).parents[2]

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def sh(*command, **options):
    subprocess.run(command, check=True, **options)


def pip_install(folder, requirement):
    sh(sys.executable, "-m", "venv", folder / "venv")
    pins = ROOT / "requirements" / "runtime.txt"
    sh(folder / "venv" / "bin" / "pip", "install", "-q", "-c", pins, requirement, cwd=folder)
    return [folder / "venv" / "bin" / "reconciler", "run"]


def from_a_wheel(folder):
    sh(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    return pip_install(folder, *folder.glob("*.whl"))


def from_a_git_url(folder):
    return pip_install(folder, f"git+{ROOT.as_uri()}")


def by_the_dockerfiles_steps(folder):
    """The build stage's COPY and RUN lines, replayed on its Python. No image is built."""
    top, build, final = (ROOT / "Dockerfile").read_text().split("\nFROM ")
    assert f"ARG BASE=python:{binaries.NEWEST_PYTHON.rpartition('.')[0]}-slim\n" in top
    python = binaries.program("python")
    no_compiler = os.environ | {"PIP_ONLY_BINARY": ":all:"}
    for step, rest in re.findall(
        r"^(COPY|RUN) (.*)", build.replace("${PREFIX}", str(folder)), re.M
    ):
        if step == "RUN":
            sh("sh", "-c", re.sub(r"^python ", f"{python} ", rest), cwd=folder, env=no_compiler)
            continue
        *sources, target = rest.split()
        for source in map(ROOT.joinpath, sources):
            if source.is_dir():
                shutil.copytree(source, target)
            else:
                Path(target).mkdir(exist_ok=True)
                shutil.copy(source, target)
    for left_behind in ("src", "tools", "dist"):
        shutil.rmtree(folder / left_behind)
    assert re.search(r"^USER [1-9]\d*", final, re.M)
    (program,), arguments = map(json.loads, re.findall(r"^(?:ENTRYPOINT|CMD) (.*)", final, re.M))
    return [folder / "venv" / "bin" / program, *arguments]


@pytest.mark.parametrize("install", [from_a_wheel, from_a_git_url, by_the_dockerfiles_steps])
async def test_an_installed_copy_reconciles(kube, crds, start_service, tmp_path, install):
    command = install(tmp_path)
    await crds("hypervisor")
    service = await start_service("hypervisors", command=command)
    assert "PYTHONPATH" not in service.env
    await kube.create(node("a", None, {AGGREGATES: "x"}))
    await synced(kube, "a", aggregates=["x", "z1"])
    assert (await service.cli("--version")).stdout == f"reconciler, version {__version__}\n"
    # It imports every feature, so a file or a dependency left out of the package would show.
    admin = kube.plane.token
    assert (await service.cli("release", "--dry-run", token=admin)).code == 0
    assert await service.stop() == 0
