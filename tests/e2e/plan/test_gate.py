"""The gate stops an edit that could not finish, whoever approves it, and lets a revert through."""

import pytest

from fakes.waiting import eventually
from tests.e2e.hetzner.builders import deployment, pdb, pod, reaches
from tests.e2e.hetzner.test_health_gates import LOCATION, POOL, up
from tests.e2e.hetzner.test_removals import add_volume
from tests.e2e.hetzner.test_replacement import NEXT, fleet_of
from tests.e2e.plan.conftest import inherit_owned
from tests.features.hetzner.scheduling import builders as wire

pytestmark = pytest.mark.slow
LIMITS = "--max-deletions=0", "--max-disruptions=0", "--fail-on=invalid,refused,held"


async def test_no_approval_passes_an_edit_that_could_not_finish(
    fleet, start, repository, kube, namespace
):
    await fleet_of(fleet, 1, replicas=2)
    await fleet.add_inherited("db", location="fsn1")
    await add_volume(kube, namespace, wire.term(LOCATION, "In", "fsn1"))
    spec = {"containers": [wire.container()], "volumes": wire.mounts(namespace)}
    await kube.create(wire.workload("StatefulSet", "pg", spec, namespace, serviceName="pg"))
    job = wire.workload(
        "Job",
        "backup",
        {"containers": [wire.container()], "restartPolicy": "Never"},
        namespace,
        manualSelector=True,
    )
    uid = (await kube.create(job | {"apiVersion": "batch/v1"}))["metadata"]["uid"]
    running = pod(namespace, "backup-1", "karpenter-n0")
    running["metadata"]["ownerReferences"] = [wire.owned_by("Job", "backup") | {"uid": uid}]
    await kube.create(running)
    await up(kube, 2)
    fleet.project.add_image("Talos v1.10.0")
    await start()
    await reaches(kube, *POOL, "RolledOut", "RolledOut")

    misspelt = {
        "requirements": [
            {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["cx333"]}
        ]
    }
    closed = [{"nodes": "0", "schedule": "* * * * *", "duration": "1h"}]
    for pool, reason in (
        (fleet.node_pool(replicas=0), "WouldStrandPods"),
        (fleet.node_pool(replicas=2, template=misspelt), "NoFittingType"),
        (fleet.node_pool(closed, replicas=2, template=misspelt), "NoFittingType"),
        (fleet.node_pool(replicas=3, limits={"nodes": 2}), "Limit"),
    ):
        result = await repository.plan([pool], *LIMITS, "--approved")
        said = result.stdout + result.stderr
        assert (result.code, reason in said.partition("could not finish")[2]) == (3, True), said

    roll = [fleet.node_class(imageSelector={"family": "talos"} | NEXT)]
    result = await repository.plan(roll, *LIMITS, "--approved")
    assert result.code == 1, result.stdout
    assert f"May have no ready pod for a while: StatefulSet {namespace}/pg" in result.stdout
    assert f"Jobs that a drain waits for: {namespace}/backup" in result.stdout
    (summary,) = (await repository.json(roll))["summaries"]
    assert summary["awaitedJobs"] == [f"{namespace}/backup"]


@pytest.mark.parametrize("drained", [True, False])
async def test_a_revert_passes_by_itself(fleet, start, repository, kube, namespace, drained):
    await fleet_of(fleet, 2)
    await kube.create(deployment(namespace, 2))
    await up(kube, 2)
    await kube.create(pdb(namespace, 1))
    broken = fleet.project.add_image("Talos v1.10.0")
    fleet.project.add_image("Talos v1.11.0")
    fleet.kubelet.hold_starts(lambda pod: fleet.runs_image(pod, broken.id))
    fleet.machines.boot_ready = drained
    await start()
    await reaches(kube, *POOL, "RolledOut", "RolledOut")
    await fleet.edit_class(imageSelector=NEXT)
    await eventually(lambda: len(fleet.machines.nodes) == 3)
    if drained:
        await eventually(lambda: len(fleet.machines.nodes) == 2)
        await reaches(kube, *POOL, "RolledOut", "WaitingForWorkloads")
    else:

        async def has_joined():
            return all("nodeName" in claim["status"] for claim in await kube.list("NodeClaim"))

        await eventually(has_joined)

    back = await repository.plan([fleet.node_class()], *LIMITS)
    assert (back.code, "last proven revision" in back.stdout + back.stderr) == (1, True), back
    onward = fleet.node_class(imageSelector={"family": "talos", "version": "v1.11"})
    assert (await repository.plan([onward], *LIMITS)).code == 3


async def test_a_deleted_pool_is_counted_in_servers(fleet, start, repository, kube, namespace):
    private, pool = fleet.node_class(enablePublicIPv4=False), fleet.node_pool(replicas=12)
    repository.apply([private, pool])
    await inherit_owned(fleet, 12)
    await kube.create(deployment(namespace, 24))
    await up(kube, 24)
    await start(start=False)
    result = await repository.plan([private], base=[private, pool])
    assert " 12 to delete" in result.stdout, result.stdout
