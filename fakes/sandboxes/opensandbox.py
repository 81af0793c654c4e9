"""OpenSandbox's real API server, unmodified, as a client of ours. No fake, but it lives like one.

    async with OpenSandboxServer(plane, namespace) as server:
        status, body = await server.call("POST", "/v1/sandboxes", {...})

Its dependencies are heavy and its own, so on first use it is installed from
requirements/opensandbox.txt into a virtualenv that is cached per user.
"""

import asyncio
import contextlib
import fcntl
import hashlib
import json
import os
import secrets
import sys
from pathlib import Path
from typing import Any, Self

import aiohttp

from fakes.cluster.control_plane import ControlPlane
from fakes.cluster.ports import LOOPBACK, Port
from fakes.cluster.processes import Process, run_attached, scratch
from fakes.waiting import eventually

_REQUIREMENTS = Path(__file__).resolve().parents[2] / "requirements" / "opensandbox.txt"


def installed() -> Path:
    """The path of `opensandbox-server`."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reconciler"
    pins = hashlib.sha256(_REQUIREMENTS.read_bytes() + sys.version.encode()).hexdigest()[:12]
    prefix = cache / f"opensandbox-{pins}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / ".opensandbox.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete := prefix / ".complete").exists():
            print(f"Installing opensandbox-server into {prefix}", file=sys.stderr)
            pip = [prefix / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
            if run_attached([sys.executable, "-m", "venv", "--clear", prefix]) or run_attached(
                [*pip, "--requirement", _REQUIREMENTS]
            ):
                raise RuntimeError(f"could not install {_REQUIREMENTS}; check the network")
            complete.touch()
    return prefix / "bin" / "opensandbox-server"


class OpenSandboxServer:
    def __init__(self, plane: ControlPlane, namespace: str, **kubernetes: object) -> None:
        """`kubernetes` adds to that section of its configuration."""
        self._plane = plane
        self._kubernetes = {"namespace": namespace, **kubernetes}
        self._key = secrets.token_hex(16)
        self.log = scratch("opensandbox") / "log"

    async def __aenter__(self) -> Self:
        program = await asyncio.to_thread(installed)
        with contextlib.ExitStack() as stack:
            self._port = stack.enter_context(Port())
            nowhere = stack.enter_context(Port(closed=True))
            home = self.log.parent
            sections = {
                "server": {"host": LOOPBACK, "port": self._port.number, "api_key": self._key},
                "runtime": {"type": "kubernetes", "execd_image": "execd:none"},
                "store": {"path": str(home / "store.db")},
                "kubernetes": {
                    **self._kubernetes,
                    "kubeconfig_path": str(self._plane.kubeconfig()),
                    "workload_provider": "batchsandbox",
                    # Its default is a cluster's host name.
                    "fastpath_endpoint": nowhere.address,
                },
            }
            (config := home / "config.toml").write_text(
                "".join(
                    f"[{name}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in values.items())
                    for name, values in sections.items()
                )
            )
            env = {"PATH": os.defpath, "HOME": str(home)}
            process = Process([program, "--config", config], log=self.log, env=env)
            stack.callback(process.kill)

            async def answers() -> bool:
                process.require_running()
                with contextlib.suppress(aiohttp.ClientError):
                    return (await self.call("GET", "/health"))[0] == 200
                return False

            await eventually(answers, 180)
            self._cleanup = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._cleanup.close()

    async def call(self, method: str, path: str, body: Any = None) -> tuple[int, Any]:
        url, headers = f"http://{self._port.address}{path}", {"OPEN-SANDBOX-API-KEY": self._key}
        async with aiohttp.request(method, url, json=body, headers=headers) as response:
            return response.status, json.loads(await response.text() or "null")
