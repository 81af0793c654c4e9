"""Runs a command as the root of a new user namespace, who owns nothing on this machine.

    code = run([sys.executable, "-m", "pytest"], reading=[checkout])

A kubelet changes sysctls, cgroups and mounts wherever it may. In here it may change only what the
namespaces own, and /tmp and /run are empty file systems in memory. When the first process of a PID
namespace ends, the kernel kills all the others. Ours is `init.py`, which ends when the command
does or when its socket to us closes, so not even our SIGKILL leaves anything behind.
"""

import json
import os
import pwd
import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from fakes.cluster.processes import Command

_IDS = 65536
_FIRST_ID_UNDER_ROOT = 100_000
_NAMESPACES = ("--user", "--mount", "--pid", "--uts", "--ipc")
_MARKER = "RECONCILER_TEST_NAMESPACES"
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def missing() -> list[str]:
    """What this machine lacks."""
    if sys.platform != "linux":
        return ["Linux"]
    programs = {"unshare": "util-linux", "nsenter": "util-linux", "ip": "iproute2"}
    if os.geteuid():
        programs["newuidmap"] = "uidmap"
    if lacking := missing_programs(programs):
        return lacking
    if files := [f"/etc/sub{kind}" for kind in ("uid", "gid") if _first_id(kind) is None]:
        return [f"{_IDS} subordinate ids for your user in {' and '.join(files)}"]
    probe = "mount -t overlay -o lowerdir=/etc:/usr none /run && ip link add type veth"
    if run(["sh", "-c", probe]):
        return ["user namespaces that may use overlayfs and veth (Linux 5.11 or later; see above)"]
    return []


def missing_programs(packages: Mapping[str, str]) -> list[str]:
    return [
        f"{name} (Debian's package {package})"
        for name, package in packages.items()
        if not shutil.which(name, path=PATH)
    ]


def require_inside() -> None:
    """Refuse to go on anywhere but in the namespaces that `run` makes, with no route out."""
    inside = os.environ.get(_MARKER) == "offline"
    if not inside or Path("/proc/self/uid_map").read_text().split()[1] == "0":
        raise RuntimeError("real nodes run only through `python3 dev.py test -e nodes`")


def run(
    command: Command,
    *,
    reading: Sequence[Path] = (),
    env: Mapping[str, str] | None = None,
    online: bool = False,
    stdout: IO[bytes] | None = None,
) -> int:
    """Returns the exit code.

    It can read the folders in `reading` even if they lie in a private home or in /tmp. With
    `online` it shares this machine's network, for downloads. It gets no variables but `env`.
    """
    environment = {"PATH": PATH, "HOME": "/tmp/home", "LANG": "C.UTF-8", **(env or {})}
    job = {
        "command": list(map(str, command)),
        "reading": [str(folder.absolute()) for folder in reading],
        "env": environment | {_MARKER: "online" if online else "offline"},
    }
    ours, theirs = socket.socketpair()
    with theirs:
        child = subprocess.Popen(
            [
                *("unshare", *_NAMESPACES, *([] if online else ["--net"])),
                *("--propagation=private", "--keep-caps", "--fork"),
                *(sys.executable, "-I", Path(__file__).with_name("init.py"), json.dumps(job)),
            ],
            stdin=theirs,
            stdout=stdout,
            env={"PATH": PATH},
            start_new_session=True,  # Ctrl-C is for us, and we then close the socket.
        )
    with child, ours:
        if ours.recv(1):
            _map_ids(child.pid)
            ours.sendall(b".")
        return child.wait()


def _map_ids(pid: int) -> None:
    for kind in ("uid", "gid"):
        mapping = ["0", str(_first_id(kind)), str(_IDS)]
        if os.geteuid():
            subprocess.run([f"new{kind}map", str(pid), *mapping], check=True)
        else:
            Path(f"/proc/{pid}/{kind}_map").write_text(" ".join(mapping))


def _first_id(kind: str) -> int | None:
    if not os.geteuid():
        return _FIRST_ID_UNDER_ROOT
    file, names = Path(f"/etc/sub{kind}"), (pwd.getpwuid(os.geteuid()).pw_name, str(os.geteuid()))
    ranges = (line.split(":") for line in (file.read_text().split() if file.exists() else ()))
    return next((int(first) for who, first, n in ranges if who in names and int(n) >= _IDS), None)
