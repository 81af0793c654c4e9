"""The runtime within the test's process, behind a fault proxy on the real API server."""

import asyncio
import uuid

import msgspec
import pytest

from fakes.proxy import FaultProxy
from fakes.waiting import eventually
from reconciler.kube.client import unguarded
from reconciler.kube.credentials import Credentials
from reconciler.kube.events import Recorder
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.kube.objects import Key, Object
from reconciler.loop.context import Context
from reconciler.loop.informers import Informers
from reconciler.settings import ServiceSettings, read
from reconciler.wiring import connect


class Map(Object, frozen=True):
    resource = CONFIG_MAPS
    data: dict[str, str] = msgspec.field(default_factory=dict)


class Wire:
    def __init__(self, kube, namespace, proxy, api):
        self.kube, self.namespace, self.proxy, self.api = kube, namespace, proxy, api
        self.maps = proxy.on(resource="configmaps")
        self.lists = proxy.on(resource="configmaps", list=True)
        self.watches = proxy.on(resource="configmaps", watch=True)
        self.tasks = []
        self.tune()

    def tune(self, resync=3600, watch_timeout=60):
        informers = Informers(self.api, resync=resync, watch_timeout=watch_timeout)
        settings = read(ServiceSettings, {})
        self.ctx = Context(self.api, Recorder(self.api), informers, settings, self.namespace, True)

    def key(self, name):
        return Key(self.namespace, name)

    def watch(self, view=Map, **how):
        """A store, and the list that its changes go to."""
        store, changes = self.ctx.watch(view, namespaces=[self.namespace], **how), []
        store.subscribe(changes.append)
        return store, changes

    def controller(self, reconcile, **how):
        return self.ctx.controller(uuid.uuid4().hex, "ConfigMap", reconcile, **how)

    def start(self):
        ctx = self.ctx
        parts = [*ctx.informers, *ctx.controllers, *ctx.rivals, ctx.events, ctx.blocked]
        self.tasks += [asyncio.create_task(part.run()) for part in parts]

    async def synced(self):
        self.start()
        await eventually(lambda: not any(store.blocker for store in self.ctx.stores))
        await self.proxy.on(watch=True).watching(len(list(self.ctx.informers)))

    async def put(self, name, labels=None, **data):
        metadata = {"name": name, "namespace": self.namespace, "labels": labels or {}}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        return await self.kube.apply(body)

    async def sees(self, store, name, **data):
        await eventually(lambda: (found := store.get(self.key(name))) and found.data == data)


@pytest.fixture
async def wire(plane, kube, namespace):
    async with FaultProxy(plane) as proxy:
        credentials = await Credentials.load(
            {"KUBECONFIG": str(plane.kubeconfig(server=proxy.url))}
        )
        async with connect(credentials, timeout=30) as api:
            api.guard = unguarded
            wire = Wire(kube, namespace, proxy, api)
            try:
                yield wire
                assert [task for task in wire.tasks if task.done()] == []
            finally:
                for task in wire.tasks:
                    task.cancel()
                await asyncio.gather(*wire.tasks, return_exceptions=True)
