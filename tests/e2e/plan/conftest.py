import json

import pytest
import yaml

from fakes.hetzner.fleet import Fleet
from tests.e2e.hetzner.builders import QUICK, inherit
from tests.e2e.plan import forked
from tests.e2e.viewer import stored_by_viewer, viewer_token


class Repository:
    """Plans and applies objects, as a pipeline would."""

    def __init__(self, plane, env, tokens, folder):
        self.plane, self.env, self.tokens, self.folder = plane, env, tokens, folder

    def write(self, name, *objects):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n---\n".join(o if isinstance(o, str) else yaml.dump(o) for o in objects))
        return path

    def apply(self, objects, *flags):
        self.plane.kubectl("apply", *flags, "-f", "-", stdin="\n".join(map(json.dumps, objects)))

    async def run(self, *arguments, role="viewer"):
        kubeconfig = self.plane.kubeconfig(token=self.tokens[role])
        return await forked.run(self.env | {"KUBECONFIG": str(kubeconfig)}, *arguments)

    async def plan(self, objects, *flags, base=None, role="viewer"):
        flags += ("--base", self.write("base.yaml", *base)) if base else ()
        return await self.run("plan", "-f", self.write("new.yaml", *objects), *flags, role=role)

    async def json(self, objects, *flags, **how):
        result = await self.plan(objects, *flags, "-o", "json", **how)
        assert result.stdout, result.stderr
        return result.json()


@pytest.fixture
async def repository(plane, kube, tmp_path):
    """Give it the service's `env` first."""
    mark, tokens = plane.audit.mark(), {"viewer": await viewer_token(kube), "admin": plane.token}
    yield Repository(plane, {}, tokens, tmp_path)
    assert stored_by_viewer(plane, mark) == []


@pytest.fixture
async def fleet(kube, kubelet, crds):
    await crds("hetzner")
    async with Fleet(kube, kubelet) as fleet:
        fleet.api.rate_limit = fleet.api.remaining = 1_000_000
        yield fleet


async def inherit_owned(fleet, count):
    """Give the pool nodes that have no public IPv4, and that go with it."""
    await inherit(fleet, count, ipv4=False)
    pool = await fleet.kube.get("NodePool", "workers")
    owner = {key: pool[key] for key in ("apiVersion", "kind")}
    owner |= {key: pool["metadata"][key] for key in ("name", "uid")}
    for claim in await fleet.kube.list("NodeClaim"):
        change = {"metadata": {"ownerReferences": [owner]}}
        await fleet.kube.patch("NodeClaim", claim["metadata"]["name"], change)


@pytest.fixture
def start(fleet, start_service, repository):
    async def start(mode="standalone", **how):
        own = {f"RECONCILER_HETZNER_{name}": value for name, value in QUICK.items()}
        service = await start_service(f"hetzner-{mode}", env=fleet.env | own, **how)
        repository.env = service.env
        return service

    return start
