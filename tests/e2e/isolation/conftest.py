"""One object's mistake stays its own. Each test runs the service with every feature on."""

import pytest

from fakes import everything
from fakes.hetzner.fleet import Fleet


@pytest.fixture
async def fleet(kube, kubelet):
    async with Fleet(kube, kubelet) as fleet:
        yield fleet


@pytest.fixture
async def service(crds, fleet, start_service):
    await crds(*everything.CRDS)
    service = await start_service(*everything.COMPONENTS, env=everything.environment(fleet.api))
    await service.idle()
    return service
