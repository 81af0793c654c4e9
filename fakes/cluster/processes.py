"""Child processes that never outlive this one, however it ends.

    etcd = Process([program("etcd"), ...], log=scratch("etcd") / "log")
    etcd.wait_until(is_healthy)  # If it dies or hangs first, the error shows its last output.
    etcd.kill()

Every child joins the process group of a small shell, the keeper, which reads a pipe from us. The
kernel closes that pipe when we end, by SIGKILL too, and the keeper then kills its whole group.
"""

import atexit
import functools
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

Command = Sequence[str | Path]

_keeper_lock = threading.Lock()


class StartError(Exception):
    """A program ended, or ran out of time, before it was ready."""


@functools.cache
def _start_keeper() -> tuple[int, str]:
    root = tempfile.mkdtemp(prefix="reconciler-")
    keeper = subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; rm -rf "$1"; kill -s KILL 0', "keeper", root],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
    atexit.register(keeper.communicate)
    return keeper.pid, root


def _keeper() -> tuple[int, str]:
    with _keeper_lock:
        return _start_keeper()


def process_group() -> int:
    """Pass this as `process_group=` to tie any other subprocess to our lifetime."""
    return _keeper()[0]


def scratch(name: str) -> Path:
    """A new private folder, removed when this process ends."""
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=_keeper()[1]))


def _spawn(command: Command, **options: Any) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, process_group=process_group(), **options
    )


def run_attached(command: Command) -> int:
    """Run a command to its end on our own terminal, and return its exit code."""
    with _spawn(command) as child:
        try:
            return child.wait()
        finally:
            child.kill()


def tail(log: Path, lines: int = 40) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:])


class Process:
    """A running program whose output is appended to `log`."""

    def __init__(
        self, command: Command, *, log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.name = Path(command[0]).name
        self.log = log
        with log.open("ab") as output:
            self._child = _spawn(command, stdout=output, stderr=output, env=env, cwd=log.parent)
        self.pid = self._child.pid

    @property
    def exit_code(self) -> int | None:
        """None while it runs; minus the signal's number if one ended it."""
        return self._child.poll()

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def require_running(self) -> None:
        if self.exit_code is not None:
            raise StartError(f"{self.name} exited with {self.exit_code}:\n{tail(self.log)}")

    def wait_until(self, ready: Callable[[], object], timeout: float = 180) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            self.require_running()
            if time.monotonic() > deadline:
                raise StartError(f"{self.name} is not ready after {timeout} s:\n{tail(self.log)}")
            time.sleep(0.1)
