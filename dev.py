#!/usr/bin/env python3
"""Run the demo or the tests, with nothing installed but Python 3.11+.

    python3 dev.py demo [--keep]      the service against a local control plane
    python3 dev.py test [TOX ARGS]    lint and tests; for example -e tests -- -k lease
    python3 dev.py install            only install what the tests need

The pinned requirements go into .tox/.venv; delete it to start afresh.
"""

import hashlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# The whole file must parse on an older Python, or this message is never reached.
if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(f"dev.py needs Python 3.11 or newer; {sys.executable} is {sys.version.split()[0]}.")

import fcntl
import tomllib

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".tox" / ".venv"

# For each command: the lock file it needs, and the module that takes over.
COMMANDS = {"demo": ("demo", "fakes.demo"), "test": ("test", "tox"), "install": ("test", None)}


def fingerprint() -> str:
    """Changes when the virtualenv must be rebuilt: other pins or scripts, Python, or path."""
    locks = [path.read_text() for path in sorted(ROOT.glob("requirements/*.txt"))]
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["scripts"]
    facts = [locks, scripts, sys.version, str(ROOT)]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def say(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def step(title: str, *command: str | Path) -> None:
    """Shows one line, which gains a dot every two seconds; the output only if it fails."""
    say(f"==> {title} ")
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log) as child:
            while child.returncode is None:
                try:
                    child.wait(2)
                except subprocess.TimeoutExpired:
                    say(".")
        log.seek(0)
        say(f" failed\n{log.read()}" if child.returncode else " done\n")
    if code := child.returncode:
        sys.exit(f"dev.py: '{title}' failed with status {code}; run it again to retry.")


def install(lock: str) -> None:
    python, stamp, wanted = VENV / "bin" / "python", VENV / "installed", fingerprint()
    stamped = stamp.read_text().split() if stamp.exists() and python.exists() else []
    reusable = wanted in stamped
    # The test lock holds everything that the demo's does.
    if reusable and (lock in stamped or "test" in stamped):
        return
    # The stamp is absent while anything changes, so an interrupted install is redone whole.
    stamp.unlink(missing_ok=True)
    if not reusable:
        if not all(map(importlib.util.find_spec, ("venv", "ensurepip"))):
            sys.exit(
                f"dev.py needs the venv and ensurepip modules, which {sys.executable} lacks. "
                "On Debian or Ubuntu: sudo apt install python3-venv"
            )
        step(f"Creating {VENV}", sys.executable, "-m", "venv", "--clear", VENV)
    pip = (python, "-m", "pip", "install", "--disable-pip-version-check", "--no-deps", "--no-input")
    pins = f"requirements/{lock}.txt"
    step(f"Installing {pins}", *pip, "-r", "requirements/build.txt", "-r", pins)
    step("Installing this checkout", *pip, "--no-build-isolation", "--editable", ".")
    stamp.write_text(f"{wanted} {lock}\n")


def main(arguments: list[str]) -> int:
    if arguments in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    if not arguments or arguments[0] not in COMMANDS:
        print(f"dev.py: expected one of {', '.join(COMMANDS)}.\n\n{__doc__}", file=sys.stderr)
        return 2
    lock, module = COMMANDS[arguments[0]]
    VENV.parent.mkdir(exist_ok=True)
    with (VENV.parent / ".venv.lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)  # Two terminals may start at once.
        install(lock)
    if module:
        os.chdir(ROOT)
        python = str(VENV / "bin" / "python")
        # Replace this process, so that signals reach the one that has something to clean up.
        os.execv(python, [python, "-m", module, *arguments[1:]])
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
