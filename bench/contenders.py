"""An earlier commit, to run turn about with the checkout. Each gets only the libraries it pins."""

import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import click

from fakes.cluster.service import Environment, Service, Services

_ROOT = Path(__file__).parent.parent


def _git(*arguments: str) -> bytes:
    done = subprocess.run(["git", "-C", _ROOT, *arguments], capture_output=True, check=False)
    if done.returncode:
        raise click.ClickException(f"git {arguments[0]}: {done.stderr.decode().strip()}")
    return done.stdout


def _kept(name: str, fill: Callable[[Path], object]) -> Path:
    """A folder that is kept for the next run, once it is complete."""
    folder = _ROOT / ".tox" / "contenders" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
            draft = Path(temporary, "draft")
            draft.mkdir()
            fill(draft)
            draft.rename(folder)
    return folder


def _source(revision: str) -> Path:
    wanted = f"{revision}^{{commit}}"
    commit = _git("rev-parse", "--verify", "--end-of-options", wanted).decode().strip()
    return _kept(
        commit,
        lambda to: subprocess.run(["tar", "-xC", to], input=_git("archive", commit), check=True),
    )


def _python(source: Path) -> Path:
    """As in the image: the tests' virtualenv has libraries that others import if they can."""
    pins = source / "requirements/runtime.txt"

    def install(venv: Path) -> None:
        print(f"installing {pins} ...", flush=True)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/python", "-m", "pip", "install", "-qr", pins], check=True)

    return _kept(hashlib.sha256(pins.read_bytes()).hexdigest(), install) / "bin/python"


async def prepared(
    services: Services,
    *components: str,
    revision: str | None = None,
    env: Environment | None = None,
    server: str | None = None,
) -> Service:
    """The service of that commit, or of the checkout, not started yet."""
    source = _source(revision) if revision else _ROOT
    return await services(
        *components,
        # -P, or the working directory's package would be the one that runs.
        command=[_python(source), "-P", "-m", "reconciler", "run"],
        env={**(env or {}), "PYTHONPATH": str(source)},
        server=server,
        start=False,
    )


def turn_about(services: Mapping[str, Service], rounds: int) -> Iterator[tuple[str, Service]]:
    """Each of them once a round. They take turns to go first, since the machine's speed drifts."""
    for number in range(rounds):
        yield from reversed(list(services.items())) if number % 2 else services.items()


async def contenders(
    services: Services, against: str | None, *components: str, env: Environment | None = None
) -> dict[str, Service]:
    """The checkout and then the earlier commit, if any."""
    found = {"checkout": await prepared(services, *components, env=env)}
    if against:
        found[against] = await prepared(services, *components, revision=against, env=env)
    return found
