"""One object's mistake stays its own. Each test runs the service with every feature on."""

import pytest

from fakes import everything
from fakes.hetzner import FakeHetzner


@pytest.fixture
async def hetzner():
    async with FakeHetzner() as hetzner:
        yield hetzner


@pytest.fixture
async def service(crds, hetzner, start_service):
    await crds(*everything.CRDS)
    service = await start_service(*everything.COMPONENTS, env=everything.environment(hetzner))
    await service.idle()
    return service
