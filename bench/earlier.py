"""An earlier commit, with the libraries that it pinned, to run turn about with the checkout."""

import subprocess
import sys
import tempfile
from pathlib import Path

import click

from fakes.cluster.service import Environment, Service, Services

_ROOT = Path(__file__).parent.parent


def _git(*arguments: str) -> bytes:
    done = subprocess.run(["git", "-C", _ROOT, *arguments], capture_output=True, check=False)
    if done.returncode:
        raise click.ClickException(f"git {arguments[0]}: {done.stderr.decode().strip()}")
    return done.stdout


def install(revision: str) -> Path:
    """Its folder, which is kept for the next run."""
    wanted = f"{revision}^{{commit}}"
    commit = _git("rev-parse", "--verify", "--end-of-options", wanted).decode().strip()
    folder = _ROOT / ".tox" / "earlier" / commit
    if not folder.exists():
        print(f"installing {revision} ...", flush=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
            draft = Path(temporary, "draft")
            draft.mkdir()
            subprocess.run(["tar", "-xC", draft], input=_git("archive", commit), check=True)
            subprocess.run([sys.executable, "-m", "venv", draft / ".venv"], check=True)
            pip = [draft / ".venv/bin/python", "-m", "pip", "install", "--quiet"]
            subprocess.run([*pip, "-r", draft / "requirements/runtime.txt"], check=True)
            draft.rename(folder)
    return folder


async def contenders(
    services: Services, against: str | None, *components: str, env: Environment | None = None
) -> dict[str, Service]:
    """The checkout and then the earlier commit, if any; neither is started yet."""
    found = {"checkout": await services(*components, env=env, start=False)}
    if against:
        folder = install(against)
        found[against] = await services(
            *components,
            # -P, or the working directory's package would be the one that runs.
            command=[folder / ".venv/bin/python", "-P", "-m", "reconciler", "run"],
            env={**(env or {}), "PYTHONPATH": str(folder)},
            start=False,
        )
    return found
