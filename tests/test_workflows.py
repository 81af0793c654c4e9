"""What can be known of our GitHub workflows without GitHub."""

import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
import yaml

from fakes.cluster.binaries import program
from reconciler import __version__

ROOT = Path(__file__).parents[1]
WORKFLOWS = ROOT / ".github" / "workflows"
RELEASE = yaml.safe_load((WORKFLOWS / "release.yaml").read_text())["jobs"]["publish"]["steps"]

pytestmark = pytest.mark.slow


def test_they_pass_actionlint():
    command = [program("actionlint"), WORKFLOWS / "test.yaml", WORKFLOWS / "release.yaml"]
    linted = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")


@pytest.fixture
def build(tmp_path):
    """The steps before anything is published, with the real helm and no docker."""
    shutil.copytree(ROOT / "manifests" / "chart", tmp_path / "manifests" / "chart")
    scripts = {step.get("name"): step.get("run") for step in RELEASE}
    between = 'source "$GITHUB_ENV"; docker() { echo "$@"; }\n'

    def build(tag, registry="registry.example.test"):
        env = {
            "PATH": f"{program('helm').parent}:{os.defpath}",
            "HOME": str(tmp_path),
            "REGISTRY": registry,
            "GITHUB_ENV": "./env",
            "GITHUB_REF_NAME": tag,
            "GITHUB_REPOSITORY": "Team/Reconciler",
        }
        command = ["bash", "-ec", scripts["Name the release"] + between + scripts["Build"]]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return build


def test_the_released_chart_names_the_released_image(build, tmp_path):
    image = "registry.example.test/team/reconciler"
    assert f"--tag {image}:{__version__} " in build(f"v{__version__}").stdout
    with tarfile.open(tmp_path / f"reconciler-{__version__}.tgz") as chart:
        values = yaml.safe_load(chart.extractfile("reconciler/values.yaml"))
    assert values["image"]["repository"] == image


def test_a_wrong_tag_or_a_missing_registry_builds_nothing(build):
    for built, cause in ((build("v0.0.1"), "Chart.yaml"), (build("v0.0.1", ""), "REGISTRY")):
        assert (built.returncode != 0, built.stdout, cause in built.stderr) == (True, "", True)
