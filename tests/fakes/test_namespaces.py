"""The namespaces that real nodes run in. These tests look at them from outside."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fakes.cluster.nodes import __main__ as runner
from fakes.cluster.nodes import namespaces
from fakes.cluster.nodes.supplies import ROOT


@pytest.fixture
def _namespaces():
    if lacking := namespaces.missing():
        pytest.skip(f"needs {', '.join(lacking)}")


def test_a_machine_that_lacks_programs_is_told_which(monkeypatch, tmp_path):
    monkeypatch.setattr(namespaces, "PATH", str(tmp_path))
    with pytest.raises(SystemExit, match=r"It lacks:\n  mmdebstrap .*\n  nft .*\n  tmux "):
        runner.main([])


def test_no_node_starts_outside_them():
    with pytest.raises(RuntimeError, match="-e nodes"):
        namespaces.require_inside()


@pytest.mark.slow
@pytest.mark.usefixtures("_namespaces")
def test_a_command_has_no_route_and_cannot_write_to_what_it_reads(tmp_path):
    (shown := tmp_path / "shown").mkdir(mode=0o755)
    (shown / "file").write_text("read\n")
    script = f"cat {shown}/file; touch {shown}/new || echo refused; ip route show table all"
    with (tmp_path / "output").open("wb") as output:
        assert (
            namespaces.run(["sh", "-c", f"{script}; exit 3"], reading=[shown], stdout=output) == 3
        )
    assert (tmp_path / "output").read_text() == "read\nrefused\n"
    assert str(shown) not in Path("/proc/mounts").read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("_namespaces")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_caller(number):
    script = "trap '' INT TERM HUP; setsid sleep 200 & echo started; wait"
    program = f"from fakes.cluster.nodes.namespaces import run; run(['sh', '-c', {script!r}])"
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, cwd=ROOT
    ) as caller:
        assert caller.stdout.readline() == b"started\n"
        caller.send_signal(number)
        # The pipe ends only when the last process that holds it has.
        assert caller.communicate(timeout=30)[0] == b""
