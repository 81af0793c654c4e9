"""What a pool does rests on the cluster as it is, not as a lagging watch shows it."""

from fakes.waiting import eventually
from tests.e2e.hetzner.builders import cloud_writes, names, reaches
from tests.e2e.hetzner.test_replacement import fleet_of


async def test_a_claim_that_the_watch_has_not_shown_yet_is_not_made_twice(
    fleet, proxy, start, kube
):
    await fleet_of(fleet, 1)
    await start("standalone", server=proxy.url)
    await reaches(kube, "NodePool", "workers", "RolledOut", "RolledOut")

    with proxy.on(resource="nodeclaims").hold_events():
        await fleet.add_inherited("unseen")
        await fleet.edit_pool(replicas=2)

        async def has_decided():
            stored = (await kube.get("NodePool", "workers"))["status"]["conditions"]
            return all(each["observedGeneration"] == 2 for each in stored) and stored

        rolled_out = [c for c in await eventually(has_decided) if c["type"] == "RolledOut"]
        assert [each["reason"] for each in rolled_out] in (["RolledOut"], ["Unconfirmed"])
    assert (names(await kube.list("NodeClaim")), cloud_writes(fleet)) == ({"n0", "unseen"}, [])
