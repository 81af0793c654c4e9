"""Leader election on a Lease, and the guard that stops a deposed leader from writing."""

import asyncio
import math
import random
import socket
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec

from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.kinds import LEASES
from reconciler.kube.objects import JSON, Key, now
from reconciler.loop.cache import went_back
from reconciler.loop.lease import Lease, Observer
from reconciler.telemetry import metrics
from reconciler.telemetry.logs import log


class LeadershipLost(Exception):
    pass


class Elector:
    """Takes and renews the Lease. With 15 s: renew every 2 s, give up after 10 s, wait 5 s."""

    def __init__(
        self,
        api: Client,
        key: Key,
        profile: Mapping[str, str],
        *,
        duration: int,
        clock: Callable[[], float] = time.monotonic,
        on_restore: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_restore` is called when the Lease shows that the server's history has gone back."""
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.problem: str | None = None
        self._api = api
        self._key = key
        self._profile = profile
        self._duration = duration
        self._renew_deadline = duration * 2 / 3
        self._retry = duration * 2 / 15
        self._timeout = duration / 3
        self._clock = clock
        self._on_restore = on_restore
        self._observer = Observer()
        self._version = ""
        """Of the Lease, as we last read or wrote it."""
        self._leads_until = -math.inf
        self._reported: object = None
        self._differences: dict[str, str] = {}
        metrics.LEADER.labels(key.name).set_function(lambda: self.leading)

    @property
    def leading(self) -> bool:
        return self._clock() < self._leads_until

    def guard(self) -> None:
        """Refuse a write unless the Lease was renewed in time, by the clock: after SIGSTOP too."""
        if not self.leading:
            raise errors.WriteRefused(f"we do not hold the Lease {self._key}")

    async def acquire(self) -> None:
        while not self.leading:
            await asyncio.sleep(self._retry * random.uniform(1, 2.2))
            await self.attempt()

    async def hold(self) -> None:
        """Renew until the Lease is lost."""
        while True:
            await asyncio.sleep(max(0, min(self._retry, self._leads_until - self._clock())))
            if not self.leading:
                raise LeadershipLost(self.problem or "it was not renewed in time")
            if holder := await self.attempt():
                raise LeadershipLost(f"{holder} holds it")

    async def attempt(self) -> str | None:
        """Try once to take or renew the Lease. Returns the other holder, if there is one."""
        timeout = self._timeout
        if self.leading:
            timeout = min(timeout, self._leads_until - self._clock())
        holder = None
        try:
            with suppress(errors.Conflict, errors.AlreadyExists):  # Someone else was quicker.
                async with asyncio.timeout(timeout):
                    holder = await self._take()
            self.problem = self._reported = None
        except (errors.Failure, TimeoutError) as error:
            self.problem = f"cannot use the Lease {self._key}: {str(error) or 'no answer in time'}"
            if type(error) is not self._reported:
                self._reported = type(error)
                log.warning("cannot use the Lease; retrying", error=self.problem)
        return holder

    async def _take(self) -> str | None:
        asked = self._clock()
        record = await self._api.get_json(LEASES, self._key)
        lease = None if record is None else msgspec.convert(record, Lease)
        self._observe(lease)
        holder = self._observer.holder(asked)
        if holder not in (None, self.identity):
            self._leads_until = -math.inf
            if lease is not None:
                self._compare(lease.annotations)
            return holder

        sent = self._clock()
        body = self._claim(record or {"metadata": self._key._asdict()})
        written = await (self._api.replace if record else self._api.create)(Lease, body)
        self._observe(written)
        self._leads_until = sent + self._renew_deadline
        self._compare(self._profile)
        return None

    def _observe(self, lease: Lease | None) -> None:
        self._observer.observe(lease, self._clock())
        # A restored Lease has the version that it had in the backup, however far the server's
        # revision has moved since. If the backup is older than the Lease, there is none.
        before, self._version = self._version, lease.metadata.resource_version if lease else ""
        if went_back(before, self._version or "0"):
            log.warning("the Lease went back or vanished, as after an etcd restore; listing again")
            self._on_restore()

    def _claim(self, record: JSON) -> JSON:
        spec = record.get("spec") or {}
        stamp = now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")  # The server insists on six digits.
        ours = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self._duration,
            "renewTime": stamp,
        }
        if spec.get("holderIdentity") != self.identity:
            ours |= {"acquireTime": stamp, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        annotations = {**record["metadata"].get("annotations", {}), **self._profile}
        metadata = {**record["metadata"], "annotations": annotations}
        return {**record, "metadata": metadata, "spec": spec | ours}

    def _compare(self, theirs: Mapping[str, str]) -> None:
        differences = {
            key: theirs.get(key, "")
            for key, ours in self._profile.items()
            if theirs.get(key, "") != ours
        }
        if differences and differences != self._differences:
            log.warning(
                "the leader is set up differently; if that is not a rollout, "
                "give each Deployment its own RECONCILER_LEASE",
                leader=differences,
                ours={key: self._profile[key] for key in differences},
            )
        self._differences = differences
        metrics.LEADER_DIFFERS.set(bool(differences))

    async def release(self) -> None:
        """Hand the Lease over. Call it only once nothing can write any more."""
        self._leads_until = -math.inf
        try:
            async with asyncio.timeout(self._retry):
                while True:
                    # A renewal that we cancelled can still land between the read and the write.
                    with suppress(errors.Conflict):
                        return await self._vacate()
        except (errors.Failure, TimeoutError) as error:
            log.warning("cannot release the Lease; it will run out", error=str(error))

    async def _vacate(self) -> None:
        record = await self._api.get_json(LEASES, self._key)
        if record and record["spec"].get("holderIdentity") == self.identity:
            record["spec"] |= {"holderIdentity": "", "leaseDurationSeconds": 1}
            await self._api.replace(Lease, record)
