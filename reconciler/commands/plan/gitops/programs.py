"""Runs git and the renderers."""

import asyncio
import io
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from reconciler.commands.plan.inputs import Source, packed
from reconciler.kube import manifests
from reconciler.kube.documents import MAX_BYTES
from reconciler.kube.errors import Failure

SECONDS = 300


class Failed(Failure):
    """The program refused its input. Its words may quote that input, so they are kept apart."""

    def __init__(self, message: str, words: str = "") -> None:
        super().__init__(message)
        self.words = " ".join(words.split())


async def run(name: str, *arguments: str | Path, cwd: Path, env: Mapping[str, str]) -> bytes:
    if (program := shutil.which(name)) is None:
        raise Failure(f"this repository needs the program {name}, which is not on the PATH")
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            program,
            *arguments,
            cwd=cwd,
            env=env,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
        )
    except (OSError, ValueError) as error:
        raise Failed(f"{name} could not be started: {error}") from None

    async def read(stream: asyncio.StreamReader | None) -> bytes:
        assert stream
        try:
            await stream.readexactly(MAX_BYTES + 1)
        except asyncio.IncompleteReadError as ended:
            return ended.partial
        raise Failed(f"{name} wrote more than the limit of {MAX_BYTES >> 20} MiB")

    try:
        async with asyncio.timeout(SECONDS):
            out, words = await asyncio.gather(read(process.stdout), read(process.stderr))
            if await process.wait():
                raise Failed(f"{name} {arguments[0]} failed", words.decode(errors="replace"))
            return out
    except TimeoutError:
        raise Failed(f"{name} took more than {SECONDS} s") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()


async def confined(name: str, *arguments: str | Path, home: Path, cwd: Path | None = None) -> bytes:
    """Run a renderer with no credentials, none of the user's plugins, and no way to use git."""
    env = {
        "PATH": os.environ.get("PATH", os.defpath),
        "HOME": str(home),
        "KUBECONFIG": str(home / "no-kubeconfig"),
        "GIT_ALLOW_PROTOCOL": "none",
    }
    return await run(name, *arguments, cwd=cwd or home, env=env)


async def render(name: str, *arguments: str | Path, home: Path, where: str) -> list[Source]:
    out = await confined(name, *arguments, home=home)
    found = manifests.in_stream(io.BytesIO(out), f"{where}, as {name} renders it")
    return [packed(each)._replace(where=where) for each in found]
