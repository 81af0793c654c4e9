"""`plan` at its stated limits. `-rP` prints the figures."""

import asyncio
import json
import os
import pstats
import subprocess
import sys

import pytest

from tests.e2e.sandboxes import builders

pytestmark = pytest.mark.slow


@pytest.fixture
async def measure(plane, crds, start_service, repository):
    await crds("opensandbox")
    service = await start_service("sandboxes", start=False)
    env = service.env | {"KUBECONFIG": str(plane.kubeconfig(token=repository.tokens["viewer"]))}

    def run(text, *runner):
        """The plan, its CPU seconds and its peak memory in MiB."""
        file, out = repository.write("big.yaml", text), repository.folder / "out"
        command = [sys.executable, *runner, "-m", "reconciler", "plan", "-f", file, "-o", "json"]
        with out.open("w") as stream:
            child = subprocess.Popen(command, env=env, stdout=stream)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        return json.loads(out.read_text()), usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10

    return lambda *arguments: asyncio.to_thread(run, *arguments)


async def test_choosing_pools_for_many_sandboxes_is_linear(measure, tmp_path):
    calls, profile = {}, str(tmp_path / "profile")
    for count in (250, 1000):
        objects = [builders.pool(f"p{n}") for n in range(count)]
        objects += [builders.sandbox(f"s{n}", pool="*") for n in range(count)]
        text = "\n".join(map(json.dumps, objects))
        plan, _, _ = await measure(text, "-m", "cProfile", "-o", profile)
        calls[count] = pstats.Stats(profile).total_calls
        assert sum(each["reason"] == "PoolAssigned" for each in plan["findings"]) == count
    print("function calls", calls)
    assert calls[1000] < 5 * calls[250]


@pytest.mark.timeout(900)
async def test_the_most_values_in_one_list_take_under_a_gibibyte(measure):
    """Small mappings are among the costliest values, and a `List` is in memory all at once."""
    variables = ",".join(f"{{name: V{n}}}" for n in range(10_000))
    item = json.dumps(builders.sandbox("NAME", template=builders.template()))
    item = item.replace('"image"', f'"env": [{variables}], "image"')
    items = "".join(f"- {item.replace('NAME', f's{n}')}\n" for n in range(165))
    plan, seconds, peak = await measure(f"apiVersion: v1\nkind: List\nitems:\n{items}")
    print("CPU seconds", seconds, "peak MiB", peak)
    assert [each["effect"] for each in plan["findings"] if each["effect"]] == ["create"] * 165
    assert peak < 1024
