"""What a read-only command starts from: the service's settings, and its features, not running."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

import attrs

from reconciler.commands import output
from reconciler.commands.deployment import read_deployment
from reconciler.kube.credentials import Credentials
from reconciler.kube.objects import Key
from reconciler.loop.findings import Finding
from reconciler.settings import DEFAULT_TARGET, BadSettings, Target
from reconciler.wiring import Configuration, Runtime, assemble, connect

REQUEST_SECONDS = 60


@attrs.frozen
class Session:
    runtime: Runtime
    context_namespace: str
    """Where kubectl would put an object that names no namespace."""
    service_account: Key | None
    """The Deployment's."""
    unknown_variables: tuple[str, ...]

    async def load(self) -> None:
        """Fill the stores with one list each."""
        runtime = self.runtime
        await runtime.api.ask("/version")  # One clear error, rather than one for each kind.
        rivals = [rival for each in runtime.features.values() for rival in each.ctx.rivals]
        await asyncio.gather(runtime.informers.load(), *(rival.look() for rival in rivals))

    async def findings(self) -> dict[str, list[Finding]]:
        return {name: await each.findings() for name, each in self.runtime.features.items()}


def _configure(env: Mapping[str, str], only: Collection[str], hint: str) -> Configuration:
    configuration = Configuration.read(env, serving=False)
    configuration.require_a_feature(hint)
    if off := [name for name in only if name not in configuration.features]:
        raise BadSettings(f"--feature {name}: that feature is off" for name in off)
    chosen = {n: own for n, own in configuration.features.items() if not only or n in only}
    return attrs.evolve(configuration, features=chosen)


async def choose_cluster(env: Mapping[str, str], target: Target) -> Credentials:
    """Says which it is on standard error, before anything is sent there."""
    credentials = await Credentials.load(env, target=target)
    output.warn(f"cluster: {credentials}")
    for field in credentials.selection.ignored:
        output.warn(f"kubeconfig: ignoring {field}, as kubectl does")
    return credentials


@asynccontextmanager
async def open_session(
    env: Mapping[str, str],
    deployment: Key | None,
    only: Collection[str] = (),
    target: Target = DEFAULT_TARGET,
) -> AsyncIterator[Session]:
    if deployment is None:
        configuration = _configure(env, only, ", or pass --from-deployment NAMESPACE/NAME")
    credentials = await choose_cluster(env, target)
    async with connect(credentials, timeout=REQUEST_SECONDS, compress=True) as api:
        account = None
        if deployment is not None:
            deployed = await read_deployment(api, deployment, env)
            for source in deployed.unread:
                output.warn(f"unknown, so taken as unset: {source}")
            configuration = _configure(deployed.env, only, f" in Deployment {deployment}")
            account = deployed.service_account
        async with assemble(configuration, api, credentials.namespace, serving=False) as runtime:
            yield Session(runtime, credentials.context_namespace, account, configuration.unknown)
