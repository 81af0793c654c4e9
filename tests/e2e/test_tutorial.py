"""docs/tutorial.md, with its commands as they stand and the output that it shows."""

import asyncio
import base64
import os
import re
import sys
from pathlib import Path

import pytest

from fakes.cluster.binaries import program
from fakes.cluster.install import MANIFESTS, NAMESPACE, remove_crds
from fakes.cluster.processes import process_group
from fakes.hetzner import FakeHetzner
from fakes.hetzner.machines import Machines
from tests.e2e.outcomes import gone

PAGE = MANIFESTS.parent / "docs" / "tutorial.md"
NEXT_BLOCK = "=== next block ==="
QUICK = {"RECONCILER_HETZNER_SHORTEST_DRAIN": "200ms"}


def steps():
    """Each block of commands, with the lines that the page shows as its output."""
    found = []
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", PAGE.read_text(), re.M | re.S):
        if language == "sh":
            found.append((text, []))
        else:
            found[-1][1].extend(text.splitlines())
    return found


def shows(output, line):
    """`...` stands for any text, and the columns may be of any width."""
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in line.split("..."))
    return any(re.match(pattern, " ".join(each.split())) for each in output.splitlines())


async def run_in_one_shell(blocks, folder, env):
    script = f"echo '{NEXT_BLOCK}'\n".join(blocks)
    shell = await asyncio.create_subprocess_exec(
        *("bash", "-euc", script),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        cwd=folder,
        env=env,
        process_group=process_group(),
    )
    output = ""
    try:
        async with asyncio.timeout(240):
            async for line in shell.stdout:
                output += line.decode()
            assert await shell.wait() == 0
    finally:
        print(output)
        if shell.returncode is None:
            shell.kill()
    return output.split(NEXT_BLOCK)


@pytest.fixture
async def hetzner(kubelet):
    async with FakeHetzner() as api, Machines(api.project, kubelet):
        api.project.skip_ids_to(4711 - 100)
        assert api.project.add_network() == 4711
        yield api


@pytest.fixture
def service_pods(kube, kubelet, hetzner, start_service, tmp_path):
    """Each pod of the service is the real process, with the pod's variables and token."""
    running = {}

    async def start(pod):
        if pod["metadata"]["namespace"] == NAMESPACE:
            (container,) = pod["spec"]["containers"]
            env = {each["name"]: each["value"] for each in container["env"] if "value" in each}
            (mounted,) = (each["secret"] for each in pod["spec"]["volumes"] if "secret" in each)
            secret = await kube.get("Secret", mounted["secretName"], NAMESPACE)
            token = tmp_path / pod["metadata"]["uid"]
            token.write_bytes(base64.b64decode(secret["data"][Path(env["HCLOUD_TOKEN_FILE"]).name]))
            env |= QUICK | {"HCLOUD_TOKEN_FILE": str(token), "HCLOUD_ENDPOINT": hetzner.endpoint}
            running[pod["metadata"]["uid"]] = await start_service(env=env)

    async def stop(pod):
        if (service := running.pop(pod["metadata"]["uid"], None)) and service.running:
            assert await service.stop() == 0

    kubelet.on_start.append(start)
    kubelet.on_end.append(stop)


@pytest.mark.slow
async def test_the_tutorial(plane, kube, kubelet, hetzner, service_pods, tmp_path):
    await remove_crds(kube, "hetzner")
    await kube.delete("Namespace", NAMESPACE)
    await gone(kube, "Namespace", NAMESPACE)
    await kubelet.add_node("control")
    old, new = (hetzner.project.add_image(f"Talos {v}").id for v in ("v1.9.5", "v1.10.2"))
    (tmp_path / "manifests").symlink_to(MANIFESTS)
    (tmp_path / "token").write_text(hetzner.token + "\n")
    (tmp_path / "worker.yaml").write_text("machine: {type: worker}\n")

    web, changes = {}, []

    def follow_web(pod, starts):
        if pod["metadata"].get("labels", {}).get("app") != "web":
            return
        if starts:
            images = {server.name: server.image for server in hetzner.project.servers.values()}
            web[pod["metadata"]["uid"]] = images[pod["spec"]["nodeName"]]
        else:
            del web[pod["metadata"]["uid"]]
        changes.append(list(web.values()))

    kubelet.on_start.append(lambda pod: follow_web(pod, starts=True))
    kubelet.on_end.append(lambda pod: follow_web(pod, starts=False))

    programs = (Path(program("kubectl")).parent, Path(sys.executable).parent, os.defpath)
    env = {
        "PATH": os.pathsep.join(map(str, programs)),
        "HOME": str(tmp_path),
        "KUBECONFIG": str(plane.kubeconfig()),
        "HCLOUD_ENDPOINT": hetzner.endpoint,
    }
    outputs = await run_in_one_shell([commands for commands, _ in steps()], tmp_path, env)

    for (_, shown), output in zip(steps(), outputs, strict=True):
        assert [line for line in shown if not shows(output, line)] == []
    roll = changes[changes.index([old] * 3) : changes.index([new] * 3)]
    assert min(map(len, roll)) >= 2
    assert len(hetzner.sent("^POST /servers")) == 6
    assert hetzner.project.servers == {}
    assert await kube.get("Namespace", NAMESPACE) is None
