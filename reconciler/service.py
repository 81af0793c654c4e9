"""`reconciler run`: starts the loop's tasks, leads when it may, and shuts down in order."""

import asyncio
import platform
import signal
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import Any

from reconciler import __version__
from reconciler.kube.client import unguarded
from reconciler.kube.credentials import Credentials
from reconciler.kube.objects import Key
from reconciler.kube.transport import flow
from reconciler.loop import lease
from reconciler.loop.election import Elector, LeadershipLost
from reconciler.loop.reporter import Reporter
from reconciler.settings import BadSettings, Target
from reconciler.telemetry import endpoints, lag, metrics, traces
from reconciler.telemetry.endpoints import Probe
from reconciler.telemetry.logs import log
from reconciler.wiring import Configuration, Runtime, assemble, connect

_EVENT_FLUSH_SECONDS = 1


async def run(configuration: Configuration, env: Mapping[str, str], target: Target) -> int:
    """The exit code."""
    settings = configuration.service
    credentials = await Credentials.load(env, target=target)
    log.info("connecting", cluster=str(credentials))
    if ignored := credentials.selection.ignored:
        log.warning("ignoring kubeconfig fields, as kubectl does", fields=ignored)
    for problem in traces.configure(configuration.traces):
        log.warning("ignoring an OpenTelemetry setting", problem=problem)
    if configuration.unknown:
        log.warning("ignoring unknown variables", variables=configuration.unknown)
    async with (
        connect(credentials, timeout=settings.request_timeout) as api,
        # Its own connections, so that a renewal never queues behind reconciles.
        connect(credentials, timeout=settings.request_timeout) as lease_api,
        assemble(configuration, api, credentials.namespace, serving=True) as runtime,
    ):
        elector = None
        if settings.leader_election and not settings.dry_run:
            lease_api.guard = unguarded
            key = Key(runtime.namespace, settings.lease)
            elector = Elector(
                lease_api,
                key,
                _profile(runtime),
                duration=settings.lease_duration,
                on_restore=runtime.informers.relist,
            )
        if not settings.dry_run:
            api.guard = elector.guard if elector else unguarded
        service = Service(runtime, elector)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, service.stop)
        try:
            async with endpoints.serving(
                settings.http_address, health=service.health, readiness=service.readiness
            ):
                return await service.run()
        finally:
            traces.shutdown()


def _profile(runtime: Runtime) -> dict[str, str]:
    scopes = {name: feature.scope() for name, feature in runtime.features.items()}
    return {
        lease.VERSION: __version__,
        lease.FEATURES: ",".join(runtime.features),
        lease.SCOPE: "; ".join(f"{name}: {scope}" for name, scope in scopes.items() if scope),
    }


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


class Service:
    def __init__(self, runtime: Runtime, elector: Elector | None) -> None:
        self._runtime = runtime
        self._elector = elector
        self._features = runtime.features.values()
        self._controllers = [c for feature in self._features for c in feature.ctx.controllers]
        self._reporter = Reporter(runtime.features, runtime.settings.findings_period)
        self._group = asyncio.TaskGroup()
        self._tasks: list[asyncio.Task[None]] = []
        self._reconciling: list[asyncio.Task[None]] = []
        self._serving: list[asyncio.Task[None]] = []
        """What a webhook needs, and so outlasts the handover of the Lease."""
        self._dead: list[str] = []
        self._stopping = asyncio.Event()
        self._lost = False
        self._bad_settings: BadSettings | None = None
        names = ",".join(runtime.features)
        metrics.BUILD.labels(__version__, platform.python_version(), names).set(1)
        metrics.DRY_RUN.set(runtime.settings.dry_run)
        if elector is None and not runtime.settings.dry_run:
            # With no election this process is the one that writes, and alerts should see that.
            metrics.LEADER.labels(runtime.settings.lease).set(1)

    def stop(self) -> None:
        self._stopping.set()

    def health(self) -> Probe:
        return Probe(not self._dead, [f"the task {name} has died" for name in self._dead])

    def readiness(self) -> Probe:
        """Ready once every stream has listed, or found that its CRD is absent.

        Later failures are only noted: leaving the Service would not mend them, and would take
        the webhook of a healthy feature away.
        """
        informers = [each for each in self._runtime.informers if each.essential]
        notes = [note for each in informers if (note := each.problem or each.blocker)]
        if self._elector and self._elector.problem:
            notes.append(self._elector.problem)
        return Probe(all(each.listed or each.absent for each in informers), notes)

    async def run(self) -> int:
        runtime = self._runtime
        log.info(
            "starting",
            version=__version__,
            features=list(runtime.features),
            namespace=runtime.namespace,
            dry_run=runtime.settings.dry_run,
        )
        async with self._group:
            starting = self._spawn("start", self._start())
            await self._stopping.wait()
            starting.cancel()
            orderly = not (self._lost or self._bad_settings)
            leaving = [self._group.create_task(f.stop_serving()) for f in self._features if orderly]
            await self._drain()
            await _cancel([task for task in self._tasks if task not in self._serving])
            if self._elector and self._elector.leading:
                await self._elector.release()
            await asyncio.gather(*leaving)
            await _cancel(self._serving)
        if self._bad_settings:
            raise self._bad_settings
        log.info("stopped")
        return 1 if self._lost else 0

    def _spawn(self, name: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def supervised() -> None:
            try:
                await work
            except LeadershipLost as why:
                log.error("lost the Lease; exiting", why=str(why))
                self._lost = True
                for task in self._reconciling:
                    task.cancel()
                self.stop()
            except BadSettings as bad:
                self._bad_settings = bad
                self.stop()
            except Exception:
                log.exception("a task has died", task=name)
                self._dead.append(name)

        task = self._group.create_task(supervised(), name=name)
        task.add_done_callback(lambda _: work.close())  # In case it was cancelled unstarted.
        self._tasks.append(task)
        return task

    async def _start(self) -> None:
        runtime, elector = self._runtime, self._elector
        self._spawn("event loop lag", lag.measure())
        for name, feature in runtime.features.items():
            with flow(name):
                self._serving.append(self._spawn(f"{name} server", feature.serve()))
        # Ask first: whoever leads at once has no need to list twice.
        if elector:
            await elector.attempt()
        for informer in runtime.informers:
            self._serving.append(self._spawn(f"informer {informer.scope}", informer.run()))
        for rival in (rival for feature in self._features for rival in feature.ctx.rivals):
            self._spawn(f"rival {rival.key}", rival.run())
        if runtime.settings.dry_run:
            self._spawn("findings", self._reporter.run_dry())
            return
        if elector:
            if not elector.leading:
                log.info("standing by")
                await elector.acquire()
                # Our stores may lack the old leader's last write.
                runtime.informers.relist()
            log.info("leading", identity=elector.identity)
            self._spawn("election", elector.hold())
        self._spawn("events", runtime.events.run())
        self._spawn("findings", self._reporter.run())
        for name, feature in runtime.features.items():
            with flow(name):
                self._spawn(name, feature.lead())
                self._spawn(f"{name} blocked writes", feature.ctx.blocked.run())
                self._reconciling += [self._spawn(c.name, c.run()) for c in feature.ctx.controllers]

    async def _drain(self) -> None:
        """Let running reconciles finish, while the Lease is still being renewed."""
        if not self._reconciling or self._lost:
            return
        log.info("draining")
        for controller in self._controllers:
            controller.stop()
        _, late = await asyncio.wait(
            self._reconciling, timeout=self._runtime.settings.drain_timeout
        )
        for task in late:
            log.warning("cancelling unfinished reconciles", controller=task.get_name())
            task.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._runtime.events.flush(), _EVENT_FLUSH_SECONDS)
