"""A valid token of another project finds none of our servers, and that must destroy nothing."""

import pytest

from fakes.waiting import eventually
from tests.e2e.hetzner.builders import condition, findings, names, polls, reaches, reasons

pytestmark = pytest.mark.slow


async def test_a_token_of_another_project_deletes_nothing(fleet, start, kube, tmp_path):
    fleet.machines.deletes_nodes = False
    await fleet.add_class()
    await fleet.add_pool()
    servers = {name: await fleet.add_inherited(name) for name in "abcd"}
    other = fleet.api.add_project("other")
    namesake = other.add_server("theirs", 0, labels={"karpenter.sh/cluster": "prod"})
    token = tmp_path / "token"
    token.write_text(fleet.api.token)
    env = {"HCLOUD_TOKEN": None, "HCLOUD_TOKEN_FILE": str(token), "RECONCILER_MAX_BACKOFF": "1s"}
    service = await start("standalone", env=env, DELETE_ORPHANS="true", ORPHAN_AGE="1ms")
    await reaches(kube, "HCloudNodeClass", "default", "Ready", "Ready")

    # The class's status still says that its network exists when the service starts again.
    await service.stop()
    for name in "ab":
        await fleet.kubelet.set_ready(servers[name].name, False)
    await kube.delete("NodeClaim", "c")
    token.write_text("other")
    await service.restart()
    for name in "abc":
        message = await reaches(kube, "NodeClaim", name, "ServerGone", "ProjectUnconfirmed")
        assert f"no network {fleet.network}" in message
    assert {(name, "ProjectUnconfirmed") for name in "abc"} <= await reasons(service)
    assert any("theirs" in each["message"] for each in await findings(service))

    await kube.delete("HCloudNodeClass", "default")
    await polls(fleet, 4)
    assert names(await kube.list("NodeClaim")) == set("abcd")
    assert len(await kube.list("Node")) == 4
    assert (fleet.api.sent("^DELETE"), list(other.servers)) == ([], [namesake.id])

    del fleet.project.servers[servers["b"].id]
    token.write_text(fleet.api.token)

    async def only_the_dead_have_gone():
        claims = await kube.list("NodeClaim")
        return names(claims) == set("ad") and not any(condition(c, "ServerGone") for c in claims)

    await eventually(only_the_dead_have_gone)
    assert fleet.project.servers.keys() == {servers["a"].id, servers["d"].id}
