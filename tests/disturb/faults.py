"""The faults. A sleep here is how long a fault lasts, never a wait for the service."""

import asyncio
import random
import signal
import time

from fakes.proxy import FaultProxy
from fakes.waiting import eventually
from tests.disturb.run import Fault, site_of

_LEADS = "leader_election_master_status"


class Once(Fault):
    """Strikes at the first write of `site`, or else at the first write of the change."""

    def __init__(self, site=None):
        self.site = site
        self._over = asyncio.Event()

    async def after_write(self, run, site):
        if self.fired or not (site == self.site if self.site else run.changing):
            return False
        self.fired = True
        lose = self.strike(run)
        run.world.monitor(self._aftermath(run))
        return lose

    def strike(self, run):
        """At once, while the service waits for its answer."""

    async def recover(self, run):
        """Afterwards, beside the scenario."""

    async def _aftermath(self, run):
        try:
            await self.recover(run)
        finally:
            self._over.set()

    async def lift(self, run):
        if self.fired:
            await self._over.wait()
        self.after_write = Fault().after_write


class Kill(Once):
    def strike(self, run):
        run.replicas[0].kill()

    async def recover(self, run):
        await run.replicas[0].restart(wait=False)


class LoseReply(Once):
    def strike(self, run):
        return True


class HoldWatch(Once):
    """From before the write, for longer than the service's 5 s of patience."""

    _rule = None

    def before_write(self, run, site):
        if self._rule is None and site == self.site:
            # For a write to the cloud there is no one stream to hold, so hold them all.
            self._rule = run.proxy.on(resource=_resource(site)).hold_events()
            run.world.monitor(self._release())

    def strike(self, run):
        self.before_write(run, self.site)

    async def _release(self):
        await asyncio.sleep(6)
        self._rule.release()

    async def recover(self, run):
        await asyncio.sleep(6)


def _resource(site):
    return None if site.startswith("cloud ") else site.split()[1].partition("/")[0]


class Expire(Fault):
    """Throughout the change no event arrives: each gap, deletions and all, ends in a 410."""

    async def prepare(self, run):
        self.fired, self._going = True, True
        watches = run.proxy.on(watch=True)
        self._dropping = watches.drop_events(times=None)
        self._task = asyncio.create_task(self._repeat(watches))

    async def _repeat(self, watches):
        while self._going:
            await asyncio.sleep(1.5)
            if not self._going:
                self._dropping.remove()
            watches.expire(times=max(1, len(watches.open_watches)))

    async def lift(self, run):
        self._going = False
        await self._task


class DeadWatch(Fault):
    env = (("RECONCILER_WATCH_TIMEOUT", "4s"),)

    async def prepare(self, run):
        watches = run.proxy.on(watch=True)
        await watches.watching()
        await watches.go_silent(times=len(watches.open_watches)).wait()
        self.fired = True


class Throttle(Fault):
    """For a minute at most: a request then takes a second, and a teardown makes hundreds."""

    async def prepare(self, run):
        dice, ends = random.Random(429), time.monotonic() + 60
        storm = run.proxy.on(
            lambda r: r.resource != "leases" and time.monotonic() < ends and dice.random() < 0.5
        )
        self._rules = [
            storm.answer(429, headers={"Retry-After": "1"}, times=None),
            run.proxy.on(site_of).answer(429, times=2),
        ]
        run.proxy.on(watch=True).cut()

    async def lift(self, run):
        self.fired = any(rule.fired for rule in self._rules)
        for rule in self._rules:
            rule.remove()


class RestartServer(Once):
    # Long enough to outlast a restart on a busy machine; losing the Lease is another fault.
    env = (("RECONCILER_LEASE_DURATION", "120s"),)

    async def recover(self, run):
        world = run.world
        while True:
            async with world.server_is_up:
                if world.waiting.is_set() or self._lifting:
                    return await asyncio.to_thread(world.kube.plane.restart_apiserver)
            await asyncio.sleep(0.01)

    _lifting = False

    async def lift(self, run):
        self._lifting = True
        await super().lift(run)


class RollingRestart(Once):
    async def prepare(self, run):
        await run.add_replica()

    def strike(self, run):
        run.replicas[0].signal(signal.SIGTERM)

    async def recover(self, run):
        first, second = run.replicas
        run.world.require(await first.exited() == 0, "the leader did not exit 0 on SIGTERM")
        await eventually(lambda: second.metric(_LEADS))
        await first.start()
        run.world.require(await second.stop() == 0, "the next leader did not exit 0 on SIGTERM")
        await second.start()


class FreezeLeader(Once):
    env = (("RECONCILER_LEASE_DURATION", "9s"),)

    async def prepare(self, run):
        # Its own way to the server, so that the frozen one's writes can be told apart.
        await run.add_replica((await run.world.keep(FaultProxy(run.world.kube.plane))).url)

    def strike(self, run):
        self._frozen = run.replicas.pop(0)
        self._frozen.signal(signal.SIGSTOP)

    async def recover(self, run):
        await eventually(lambda: run.replicas[0].metric(_LEADS))
        thawed = time.monotonic()
        self._frozen.signal(signal.SIGCONT)
        run.world.require(await self._frozen.exited() == 1, "the deposed leader did not exit 1")
        late = [r for r in run.proxy.on(write=True).requests if r.time > thawed]
        run.world.require(not late, f"the deposed leader wrote {late}")


AT_EACH_WRITE = {"kill": Kill, "lost-reply": LoseReply, "held-watch": HoldWatch}
DURING_THE_CHANGE = {
    "expired": Expire,
    "dead-watch": DeadWatch,
    "throttled": Throttle,
    "server-restart": RestartServer,
    "rolling-restart": RollingRestart,
    "frozen-leader": FreezeLeader,
}
