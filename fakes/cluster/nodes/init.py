"""The first process of the namespaces. Its standard input is a socket to `namespaces.run`."""

import json
import os
import stat
import subprocess
import sys
import threading
from pathlib import Path


def mount(*arguments: str | Path, keep: tuple[int, ...] = ()) -> None:
    subprocess.run(["mount", "--no-mtab", *arguments], check=True, pass_fds=keep)


def closed_ancestor(folder: Path) -> Path | None:
    """The topmost folder above this one that other users may not enter."""
    return next((up for up in folder.parents[::-1] if not up.stat().st_mode & stat.S_IXOTH), None)


def readable_parts(folder: Path) -> list[Path]:
    """A private folder, such as one from `mktemp -d`, is shown entry by entry."""
    is_open = folder.stat().st_mode & stat.S_IXOTH
    return [folder] if is_open else [each for each in folder.iterdir() if each.exists()]


def prepare(folders: list[Path]) -> None:
    reading = [part for folder in folders for part in readable_parts(folder)]
    # Opened while we are still the user who can reach them.
    opened = {path: os.open(path, os.O_PATH) for path in reading}
    covered = {Path("/tmp"), Path("/run"), *filter(None, map(closed_ancestor, reading))}
    resolver = Path("/etc/resolv.conf").resolve()  # systemd keeps it in /run.
    nameservers = resolver.read_text() if resolver.exists() else ""
    os.setgroups([])
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)

    mount("--make-rprivate", "/")
    mount("-t", "proc", "proc", "/proc")
    for folder in sorted(covered):
        folder.mkdir(parents=True, exist_ok=True)
        mount("-t", "tmpfs", "tmpfs", folder)
    for path, handle in sorted(opened.items()):
        if covered.intersection(path.parents):
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.mkdir() if stat.S_ISDIR(os.fstat(handle).st_mode) else path.touch()
            mount("--no-canonicalize", "--rbind", f"/proc/self/fd/{handle}", path, keep=(handle,))
    if resolver.is_relative_to("/run"):
        resolver.parent.mkdir(parents=True, exist_ok=True)
        resolver.write_text(nameservers)


def end_with_the_caller() -> None:
    os.read(0, 1)
    os._exit(130)


def main() -> None:
    job, folder = json.loads(sys.argv[1]), Path.cwd()
    os.write(0, b".")
    if not os.read(0, 1):  # The caller maps our ids meanwhile.
        sys.exit(130)
    prepare([Path(each) for each in job["reading"]])
    threading.Thread(target=end_with_the_caller, daemon=True).start()
    Path(job["env"]["HOME"]).mkdir(exist_ok=True)
    child = subprocess.Popen(
        job["command"],
        env=job["env"],
        stdin=subprocess.DEVNULL,
        cwd=folder if str(folder) in job["reading"] else "/tmp",
    )
    while (ended := os.wait())[0] != child.pid:
        pass  # Orphans are ours to reap.
    os._exit(os.waitstatus_to_exitcode(ended[1]) % 256)


if __name__ == "__main__":
    main()
