"""One run of a scenario, on a clean cluster, with one fault or none."""

import asyncio
import contextlib
import sys

from fakes.cluster.install import MANIFESTS, NAMESPACE, create_namespace, install_crds
from fakes.cluster.kube import Kube
from fakes.cluster.processes import StartError
from fakes.cluster.service import Services
from fakes.cluster.wipe import wipe
from fakes.kubelet import Kubelet
from fakes.proxy import FaultProxy
from tests.disturb.world import World

_SHORT = {"RECONCILER_MAX_BACKOFF": "2s"}
_GUARDS = {"resourceVersion", "uid"}


def site_of(request):
    """Tells the writes of different code apart by their shape, whatever they name."""
    if not request.write or request.resource in (None, "events", "leases"):
        return None
    target = "/".join(filter(None, (request.resource, request.subresource)))
    if request.method != "PATCH" or "apply" in request.headers["Content-Type"]:
        return f"{request.method} {target}"
    body, parts = request.json, []
    for section, fields in body.items():
        for name, value in fields.items() if isinstance(fields, dict) else ():
            if name == "finalizers":
                parts.append(f"finalizers={len(value or ())}")
            elif name in ("labels", "annotations"):
                parts += [
                    f"{'-' if v is None else '+'}{k.rpartition('/')[2]}" for k, v in value.items()
                ]
            elif name == "phase":
                parts.append(f"phase={value}")
            elif section == "data":  # Its keys can hold uids.
                parts = ["data"]
            elif name not in _GUARDS:
                parts.append(f"{section}.{name}")
    return f"{request.method} {target} {','.join(sorted(parts))}"


class Fault:
    """Does nothing: the calm run."""

    env = ()
    fired = False

    async def prepare(self, run):
        """Before the change."""

    def before_write(self, run, site):
        """While a write is on its way to the API server."""

    async def after_write(self, run, site):
        """Between a write that landed and its answer. True: lose the answer."""

    async def lift(self, run):
        """After the change has finished."""


class Run:
    def __init__(self, scenario, world, services, fault, mutation):
        self.scenario, self.world, self.proxy, self.fault = scenario, world, world.proxy, fault
        self.sites = []
        self.changing = False
        self.replicas = []
        self._services = services
        self._command = None
        if mutation:
            program = f"{mutation}\nfrom reconciler.cli import main\nmain()"
            self._command = [sys.executable, "-c", program, "run"]
        world.on_cloud_write = self._written
        self._intercept()

    def _intercept(self):
        losing = set()

        def landed(request):
            return site_of(request) and (request.status or 500) < 300

        async def tell(request):
            if await self._written(site_of(request)):
                losing.add(request)

        def announce(request):
            if site := site_of(request):
                self.fault.before_write(self, site)
            return False  # A matcher sees each request before the server does.

        self.proxy.on(announce).hold(times=None)
        self.proxy.on(landed).after_write(tell, times=None)
        self.proxy.on(losing.__contains__).lose_reply(times=None)

    async def _written(self, site):
        if site not in self.sites:
            self.sites.append(site)
        return await self.fault.after_write(self, site)

    async def add_replica(self, server=None, wait=True):
        env = {
            "PYTHONPATH": str(MANIFESTS.parent),
            **_SHORT,
            **self.scenario.env,
            **dict(self.fault.env),
        }
        replica = await self._services(
            *self.scenario.components,
            env=env,
            server=server or self.proxy.url,
            command=self._command,
            start=False,
        )
        self.replicas.append(replica)
        await replica.start(wait=wait)
        return replica

    async def rest(self):
        """Until a replica leads and has nothing to do."""

        async def a_leader_is_idle():
            for replica in self.replicas:
                if replica.running and await replica.metric("leader_election_master_status"):
                    with contextlib.suppress(StartError):  # It was killed meanwhile.
                        await replica.idle(timeout=1)
                        return True
            return False

        await self.world.until(a_leader_is_idle)

    async def play(self):
        await self.scenario.arrange()
        await self.add_replica(wait=False)
        await self.scenario.begin()
        await self.rest()
        await self.fault.prepare(self)
        self.changing = True
        await self.scenario.change()
        return await self.conclude()

    async def conclude(self):
        await self.scenario.finish()
        await self.fault.lift(self)
        await self.rest()
        await self.scenario.finish()  # It must not have been undone since.
        for replica in self.replicas:
            crashes = [line for line in replica.logs(level="error") if "traceback" in line]
            self.world.require(not crashes, f"the service crashed: {crashes[:1]}")
        return await self.scenario.end_state()


@contextlib.asynccontextmanager
async def staged(plane, kind, fault=None, mutation=None):
    """A run that is ready to play. Leaving it fails if an invariant broke."""
    async with contextlib.AsyncExitStack() as stack:
        kube = await stack.enter_async_context(Kube(plane))
        stack.push_async_callback(wipe, kube)
        stack.push_async_callback(asyncio.to_thread, plane.start_apiserver)
        for namespace in (NAMESPACE, "default"):
            await create_namespace(kube, namespace)
        await install_crds(kube, *kind.crds)
        kubelet = await stack.enter_async_context(Kubelet(kube))
        world = World(kube, kubelet, await stack.enter_async_context(FaultProxy(plane)), stack)
        scenario = kind(world)
        await scenario.equip()
        services = await stack.enter_async_context(Services(kube))
        run = Run(scenario, world, services, fault or Fault(), mutation)
        try:
            yield run
        except Exception as error:
            for replica in run.replicas:
                error.add_note(replica.tail())
            raise
        finally:
            await world.close()
        assert world.violations == []
