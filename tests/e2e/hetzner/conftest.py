import contextlib

import pytest

from fakes.hetzner.fleet import Fleet
from fakes.karpenter import ECHOHELLO, Karpenter
from fakes.proxy import FaultProxy
from tests.e2e.hetzner.builders import QUICK


@pytest.fixture
async def fleet(kube, kubelet, crds):
    await crds("hetzner")
    async with Fleet(kube, kubelet) as fleet:
        fleet.api.rate_limit = fleet.api.remaining = 1_000_000  # Polls are 300 times as frequent.
        yield fleet


@pytest.fixture
def start(fleet, start_service):
    """`await start("companion", POLL="1h")`, with the short names of our own settings."""

    async def start(mode, *, env=None, server=None, start=True, **settings):
        own = {f"RECONCILER_HETZNER_{name}": value for name, value in (QUICK | settings).items()}
        env = fleet.env | own | (env or {})
        return await start_service(f"hetzner-{mode}", env=env, server=server, start=start)

    return start


@pytest.fixture
async def run_karpenter(fleet):
    """`await run_karpenter(PAPERCLIP)` starts the stand-in, which runs to the end of the test."""
    async with contextlib.AsyncExitStack() as stack:

        async def run(provider=ECHOHELLO):
            if provider.needs_both_architectures:
                fleet.project.add_image(fleet.image.description, architecture="arm")
            return await stack.enter_async_context(Karpenter(fleet.kube, fleet.project, provider))

        yield run


@pytest.fixture
async def proxy(plane):
    async with FaultProxy(plane) as proxy:
        yield proxy
