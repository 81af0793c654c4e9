import asyncio
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fakes.cluster.binaries import program
from fakes.waiting import eventually
from reconciler import features

ROOT = Path(__file__).parents[2]

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def survivors(folder):
    """Everything that the demo starts has its scratch folder in an argument or a variable."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            text = (process / "cmdline").read_bytes() + (process / "environ").read_bytes()
        except OSError:
            continue
        if bytes(folder) in text:
            found.append(text[:80])
    return found


async def demo(folder, *arguments):
    return await asyncio.create_subprocess_exec(
        sys.executable,
        *("-m", "fakes.demo", *arguments),
        cwd=ROOT,
        env={k: v for k, v in os.environ.items() if k != "UPSTREAM_CRDS"} | {"TMPDIR": str(folder)},
        stdout=subprocess.PIPE,
        process_group=0,
    )


async def test_the_demo_plays_a_scene_for_every_feature_and_leaves_nothing(tmp_path):
    child = await demo(tmp_path)
    output = (await child.communicate())[0].decode()
    assert child.returncode == 0, output
    assert output.count("\n== ") == len(features.SWITCHES)
    assert "Hypervisor compute-1 has aggregates ['gpu', 'fast', 'z1']" in output
    for line in ("one node is replaced, and 2 of 4", "the bad node is gone, and 4 of 4"):
        assert output.count(line) == 2  # Beside Karpenter, and without it.
    await eventually(lambda: not survivors(tmp_path) and not any(tmp_path.iterdir()))


async def test_keep_gives_a_working_kubeconfig_until_ctrl_c(tmp_path):
    child = await demo(tmp_path, "--keep", "hypervisors")
    try:
        await child.stdout.readuntil(b"export KUBECONFIG=")
        kubeconfig = (await child.stdout.readline()).decode().strip()
        command = [program("kubectl"), "--kubeconfig", kubeconfig, "get", "hypervisors"]
        listing = await asyncio.to_thread(subprocess.check_output, command, text=True)
        assert re.search(r"compute-1 .*gpu", listing)
        assert len(survivors(tmp_path)) >= 5  # The control plane and the service.
    finally:
        os.killpg(child.pid, signal.SIGINT)
        code = await child.wait()
    assert code == 130
    await eventually(lambda: not survivors(tmp_path))
