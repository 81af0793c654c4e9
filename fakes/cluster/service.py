"""The real service as a process, with the settings and only the rights that its manifests give.

    async with Services(kube) as start_service:        # In tests: the `start_service` fixture.
        service = await start_service("hypervisors", env={"RECONCILER_WORKERS": "2"})
        mark = plane.audit.mark()
        await service.idle()
        assert service.writes(mark) == []
        assert await service.metric("workqueue_adds_total", name="hypervisors") == 1
        assert service.logs(event="started")
        result = await service.cli("status", "-o", "json")   # .code .stdout .stderr .json()
        service.kill()
        await service.restart()
        assert await service.stop() == 0

The arguments are kustomize components. `server=` puts a proxy in between, `wait=False` does not
wait for /readyz, `start=False` only prepares (for `cli`), and None in `env` unsets a variable.
Awaited: start, stop, restart, exited, ready, idle, get, metric, cli. The rest are plain calls.
"""

import asyncio
import contextlib
import json
import os
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from fakes.cluster import install
from fakes.cluster.audit import Entry
from fakes.cluster.kube import Kube, Object
from fakes.cluster.ports import Port
from fakes.cluster.processes import Command, Process, process_group, scratch, tail
from fakes.waiting import eventually, until_passes

Environment = Mapping[str, str | None]

PROGRAM = (sys.executable, "-m", "reconciler")
_BUSY = ("workqueue_depth", "controller_runtime_active_workers", "reconciler_keys_awaiting_writes")


class Response(NamedTuple):
    status: int
    text: str


class Result(NamedTuple):
    code: int
    stdout: str
    stderr: str

    def json(self) -> Any:
        return json.loads(self.stdout)


def _total(samples: Iterable[Sample], metric: str, labels: Mapping[str, str]) -> float:
    return sum(s.value for s in samples if s.name == metric and labels.items() <= s.labels.items())


def _overlay(base: Mapping[str, str], changes: Environment | None) -> dict[str, str]:
    return {name: value for name, value in {**base, **(changes or {})}.items() if value is not None}


class Service:
    """One replica. Edit `env` before a restart to change its settings."""

    user = install.SERVICE_USER
    process: Process

    def __init__(
        self, kube: Kube, command: Command, env: dict[str, str], token: str, server: str | None
    ) -> None:
        self.token = token
        self.command = command
        self.env = env
        self.log = scratch("service") / "log"
        self.log.touch()
        self._kube = kube
        self._server = server

    @property
    def url(self) -> str:
        return f"http://{self.env['RECONCILER_HTTP_ADDRESS']}"

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return hasattr(self, "process") and self.process.exit_code is None

    async def start(self, *, wait: bool = True) -> None:
        assert not self.running, "the service is running already"
        self.process = Process(self.command, log=self.log, env=self.env)
        if wait:
            await self.ready()

    async def ready(self, timeout: float = 120) -> None:
        async def is_ready() -> None:
            self.process.require_running()
            try:
                answer = await self.get("/readyz")
            except aiohttp.ClientError as error:
                raise AssertionError(error) from error
            assert answer.status == 200, answer

        await until_passes(is_ready, timeout)

    def signal(self, number: int) -> None:
        self.process.signal(number)

    def kill(self) -> None:
        if self.running:
            self.process.kill()

    async def exited(self, timeout: float = 60) -> int:
        """Wait for it to end by itself, and return its exit code."""
        await eventually(lambda: not self.running, timeout)
        assert self.process.exit_code is not None
        return self.process.exit_code

    async def stop(self) -> int:
        self.signal(signal.SIGTERM)
        return await self.exited()

    async def restart(self, *, wait: bool = True) -> None:
        """Kill it if it runs, and start it with no Lease to wait out."""
        self.kill()
        lease = self.env.get("RECONCILER_LEASE", "reconciler")
        await self._kube.delete(
            "Lease", lease, self.env.get("RECONCILER_NAMESPACE", install.NAMESPACE)
        )
        await self.start(wait=wait)

    async def get(self, path: str) -> Response:
        async with aiohttp.request("GET", self.url + path) as response:
            return Response(response.status, await response.text())

    async def samples(self) -> list[Sample]:
        answer = await self.get("/metrics")
        assert answer.status == 200, answer
        return [s for family in text_string_to_metric_families(answer.text) for s in family.samples]

    async def metric(self, metric: str, /, **labels: str) -> float:
        """The sum of the samples that have these labels; 0 if there is none."""
        return _total(await self.samples(), metric, labels)

    async def idle(self, timeout: float = 120) -> None:
        """Wait until it leads and has nothing to do.

        It cannot know of an edit that is still on its way, so first wait for the edit's effect.
        """
        setting = {name: value.lower() for name, value in self.env.items()}
        elects = (
            setting.get("RECONCILER_LEADER_ELECTION") != "false"
            and setting.get("RECONCILER_DRY_RUN") != "true"
        )

        async def reconciles_at_rest() -> float:
            self.process.require_running()
            samples = await self.samples()
            leads = _total(samples, "leader_election_master_status", {})
            assert leads or not elects, "it is not the leader"
            busy = {name: _total(samples, name, {}) for name in _BUSY}
            assert not any(busy.values()), busy
            return _total(samples, "controller_runtime_reconcile_total", {})

        async def is_idle() -> None:
            before = await reconciles_at_rest()
            await asyncio.sleep(0.1)
            assert await reconciles_at_rest() == before, "it keeps reconciling"

        await until_passes(is_idle, timeout)

    def logs(self, **fields: object) -> list[Object]:
        """The JSON lines of all its runs that have these fields. The message is `event`."""
        records = []
        for line in self.log.read_text(errors="replace").split("\n"):
            with contextlib.suppress(ValueError):
                records.append(json.loads(line))
        return [r for r in records if isinstance(r, dict) and fields.items() <= r.items()]

    def tail(self) -> str:
        return tail(self.log, 60)

    def writes(self, mark: int = 0) -> list[Entry]:
        """The writes of its user, which all replicas and `cli` share, but for those to Leases."""
        entries = self._kube.plane.audit.since(mark, user=self.user, writes=True)
        return [entry for entry in entries if entry.resource != "leases"]

    def rss(self, *, peak: bool = False) -> int:
        """Resident memory in bytes. Linux only."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) * 1024

    def cpu_seconds(self) -> float:
        """User and system time. Linux only."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    async def cli(
        self,
        *arguments: str | Path,
        stdin: str | bytes = b"",
        token: str | None = None,
        env: Environment | None = None,
    ) -> Result:
        """Run another subcommand in the service's environment, as its user unless `token`."""
        environment = _overlay(self.env, env)
        if token:
            environment["KUBECONFIG"] = _kubeconfig(self._kube, token, self._server)
        program = self.command[: self.command.index("run")] if "run" in self.command else PROGRAM
        child = await asyncio.create_subprocess_exec(
            *program,
            *arguments,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=environment,
            cwd=self.log.parent,
            process_group=process_group(),
        )
        try:
            async with asyncio.timeout(180):
                out, err = await child.communicate(
                    stdin.encode() if isinstance(stdin, str) else stdin
                )
        finally:
            if child.returncode is None:
                child.kill()
        return Result(await child.wait(), out.decode(), err.decode())


def _kubeconfig(kube: Kube, token: str, server: str | None) -> str:
    return str(kube.plane.kubeconfig(token=token, server=server, namespace=install.NAMESPACE))


def _container(objects: Sequence[Object]) -> Object:
    (deployment,) = (
        o for o in objects if (o["kind"], o["metadata"]["name"]) == ("Deployment", "reconciler")
    )
    containers = deployment["spec"]["template"]["spec"]["containers"]
    return next(container for container in containers if container["name"] == "reconciler")


class Services:
    """Starts services when called, and kills those still running on the way out."""

    def __init__(self, kube: Kube) -> None:
        self.started: list[Service] = []
        self._kube = kube
        self._cleanup = contextlib.ExitStack()
        self._mark = kube.plane.audit.mark()

    async def __aenter__(self) -> Self:
        self._nowhere = self._cleanup.enter_context(Port(closed=True))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._cleanup.close()

    async def __call__(
        self,
        *components: str | Path,
        env: Environment | None = None,
        server: str | None = None,
        command: Command | None = None,
        wait: bool = True,
        start: bool = True,
    ) -> Service:
        objects = await asyncio.to_thread(install.build, *components)
        await install.install_rights(self._kube, objects)
        token = await self._kube.token(install.SERVICE_ACCOUNT, install.NAMESPACE)
        container = _container(objects)
        defaults = {
            "PATH": os.defpath,
            "HOME": str(scratch("home")),
            **({} if command else {"PYTHONPATH": str(install.MANIFESTS.parent)}),
            **{v["name"]: v["value"] for v in container.get("env", []) if "value" in v},
            "KUBECONFIG": _kubeconfig(self._kube, token, server),
            "RECONCILER_HTTP_ADDRESS": self._cleanup.enter_context(Port()).address,
            "RECONCILER_NAMESPACE": install.NAMESPACE,
        }
        environment = _overlay(defaults, env)
        # Last, so that not even unsetting it lets the real Hetzner be dialled.
        environment["HCLOUD_ENDPOINT"] = (env or {}).get(
            "HCLOUD_ENDPOINT"
        ) or f"http://{self._nowhere.address}/v1"
        service = Service(
            self._kube, command or [*PROGRAM, *container["args"]], environment, token, server
        )
        self.started.append(service)
        self._cleanup.callback(service.kill)
        if start:
            await service.start(wait=wait)
        return service

    def forbidden(self) -> list[Entry]:
        """The services' requests that got a 403, but for two that no right would prevent."""
        plane = self._kube.plane
        return [
            entry
            for entry in plane.audit.since(self._mark, user=Service.user)
            if entry.code == 403
            and not plane.was_starting(entry.received)
            and not (entry.resource == "events" and entry.authorized)  # A terminating namespace.
        ]
