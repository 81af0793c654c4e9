"""From the environment to features that are connected to a cluster. Every command starts here."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self, TypeVar

import attrs

from reconciler import features
from reconciler.kube.client import Client
from reconciler.kube.credentials import Credentials
from reconciler.kube.events import Recorder
from reconciler.kube.transport import Transport
from reconciler.loop.context import Context
from reconciler.loop.feature import Feature
from reconciler.loop.informers import Informers
from reconciler.settings import BadSettings, ServiceSettings, Settings, choice, read, variables
from reconciler.telemetry.traces import TraceSettings

S = TypeVar("S", bound=Settings)

# The server's API Priority and Fairness sees one user, and a slow request keeps its seat there.
# By default our level is sure of 24 seats. It gets back those that it has lent only every 10 s,
# which is too late for a Lease that waits behind our own reconciles.
_CALL_CONNECTIONS = 24
_WATCH_CONNECTIONS = 1000


@attrs.frozen
class Configuration:
    service: ServiceSettings
    traces: TraceSettings
    features: Mapping[str, Settings]
    """Those that are on."""
    unknown: tuple[str, ...]
    """`RECONCILER_*` variables that nothing reads."""

    @classmethod
    def read(cls, env: Mapping[str, str], *, serving: bool) -> Self:
        problems: list[str] = []

        def attempt(kind: type[S], env: Mapping[str, str] = env) -> Any:
            try:
                return read(kind, env, serving=serving)
            except BadSettings as bad:
                problems.extend(bad.problems)

        service = attempt(ServiceSettings)
        traces = attempt(TraceSettings, env if serving else {})
        known = {*variables(ServiceSettings), *map(features.switch, features.SWITCHES)}
        on = {}
        for name, values in features.SWITCHES.items():
            switch = features.switch(name)
            text = env.get(switch) or values[0]
            try:
                is_on = choice(*values)(text) != values[0]
            except ValueError as accepted:
                problems.append(f"{switch}={text!r}: expected {accepted}")
                continue
            if is_on:
                kind = features.load(name).settings_class
                on[name] = attempt(kind)
                known.update(variables(kind))
            else:
                known.update(variable for variable in env if variable.startswith(f"{switch}_"))
        if problems:
            raise BadSettings(problems)
        unknown = sorted(v for v in env if v.startswith("RECONCILER_") and v not in known)
        return cls(service, traces, on, tuple(unknown))

    def require_a_feature(self, hint: str = "") -> None:
        if not self.features:
            switches = (
                f"  {features.switch(name)}={' or '.join(values[1:])}"
                for name, values in features.SWITCHES.items()
            )
            raise BadSettings([f"No feature is on. Set at least one of these{hint}:", *switches])


@asynccontextmanager
async def connect(
    credentials: Credentials, *, timeout: float, compress: bool = False
) -> AsyncIterator[Client]:
    """A client with connection pools of its own. It only reads until it is given a guard."""
    calls = Transport(
        credentials, connections=_CALL_CONNECTIONS, timeout=timeout, compress=compress
    )
    watches = Transport(credentials, connections=_WATCH_CONNECTIONS, timeout=timeout)
    try:
        yield Client(calls, watches)
    finally:
        await calls.close()
        await watches.close()


@attrs.frozen
class Runtime:
    api: Client
    events: Recorder
    informers: Informers
    settings: ServiceSettings
    namespace: str
    features: Mapping[str, Feature[Any]]


@asynccontextmanager
async def assemble(
    configuration: Configuration, api: Client, default_namespace: str, *, serving: bool
) -> AsyncIterator[Runtime]:
    """The features that are on, with their stores still empty."""
    settings = configuration.service
    namespace = settings.namespace or default_namespace
    events = Recorder(api)
    informers = Informers(api, resync=settings.resync, watch_timeout=settings.watch_timeout)
    async with AsyncExitStack() as stack:
        built = {}
        for name, own in configuration.features.items():
            ctx = Context(api, events, informers, settings, namespace, serving)
            built[name] = features.load(name)(own, ctx)
            stack.push_async_callback(built[name].close)
        yield Runtime(api, events, informers, settings, namespace, built)
