import asyncio
import fcntl
import os

import pytest
from prometheus_client import REGISTRY

from fakes.waiting import eventually
from reconciler.telemetry.outlet import Outlet
from tests.e2e.snapshot_cpu.builders import class_map, node_is

DROPPED = "reconciler_log_lines_dropped_total"


@pytest.mark.parametrize("width", [100, 10_000])
async def test_an_unread_pipe_keeps_the_first_lines_whole_and_counts_the_rest(width):
    reading, writing = os.pipe()
    outlet, before = Outlet(writing), REGISTRY.get_sample_value(DROPPED)
    lines = [f"{number:{width}}\n" for number in range(3 * 2**20 // width)]
    for line in lines:
        outlet.write(line)
    dropped = int(REGISTRY.get_sample_value(DROPPED) - before)
    assert dropped > len(lines) / 2

    with open(reading) as pipe:  # noqa: ASYNC230, PTH123
        kept = [pipe.readline() for _ in range(len(lines) - dropped)]
        assert kept[: 2**20 // (width + 1)] == lines[: 2**20 // (width + 1)]
        assert kept == sorted(set(kept).intersection(lines))
        await asyncio.to_thread(outlet.drain, 60)
        outlet.write("again\n")
        assert pipe.readline() == "again\n"
    os.close(writing)


@pytest.mark.parametrize("trouble", ["unread pipe", "full disk"])
async def test_the_service_works_and_exits_0_without_its_log(
    trouble, kube, kubelet, start_service, tmp_path
):
    os.mkfifo(fifo := tmp_path / "log")
    unread = os.open(fifo, os.O_RDWR)
    os.write(unread, bytes(fcntl.fcntl(unread, fcntl.F_GETPIPE_SZ)))
    target = fifo if trouble == "unread pipe" else "/dev/full"
    service = await start_service("snapshot-cpu", start=False)
    service.command = ["sh", "-c", 'exec "$@" 2>"$0"', target, *service.command]
    await service.start()
    await kubelet.add_node("a")
    await kube.create(class_map(a="A"))
    await node_is(kube, "a", "A")
    if trouble == "full disk":
        await eventually(lambda: service.metric(DROPPED))
    assert await service.stop() == 0
    os.close(unread)
