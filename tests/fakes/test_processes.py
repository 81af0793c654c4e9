import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from fakes.cluster.binaries import program
from fakes.cluster.install import MANIFESTS
from fakes.cluster.ports import LOOPBACK, Port
from fakes.cluster.processes import Process, StartError
from fakes.waiting import eventually

PARENT = """
import signal, threading, time
from fakes.cluster.processes import Process, scratch

def start():
    log = scratch("child") / "log"
    print(Process(["sleep", "600"], log=log).pid, log, flush=True)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=start).start()
time.sleep(600)
"""


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
async def test_children_and_their_files_end_with_their_parent(number):
    with subprocess.Popen(  # noqa: ASYNC220
        [sys.executable, "-c", PARENT], stdout=subprocess.PIPE, text=True, cwd=MANIFESTS.parent
    ) as parent:
        try:
            pid, log = parent.stdout.readline().split()
            assert alive(pid)
        finally:
            parent.send_signal(number)

    await eventually(lambda: not alive(pid))
    assert not Path(log).parent.exists()


def test_a_failure_to_start_shows_the_output(tmp_path):
    process = Process(["sh", "-c", "echo unknown flag >&2; exit 3"], log=tmp_path / "log")
    with pytest.raises(StartError, match="sh exited with 3:\nunknown flag"):
        process.wait_until(lambda: False)


def test_a_port_is_not_handed_out_again_while_nothing_listens(monkeypatch):
    with Port() as held:
        monkeypatch.setattr("fakes.cluster.ports._NUMBERS", range(held.number, held.number + 1))
        with pytest.raises(OSError, match="no free loopback port"):
            Port()


def test_a_closed_port_refuses_connections_and_listeners():
    with Port(closed=True) as port:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((LOOPBACK, port.number))
        with pytest.raises(OSError, match="in use"):
            socket.create_server((LOOPBACK, port.number))


def test_programs_come_from_kubebuilder_assets(tmp_path, monkeypatch):
    (tmp_path / "etcd").touch()
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    assert program("etcd") == tmp_path / "etcd"

    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path / "typo"))
    with pytest.raises(NotADirectoryError, match="KUBEBUILDER_ASSETS"):
        program("etcd")
