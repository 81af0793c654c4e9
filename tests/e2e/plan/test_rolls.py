"""What a reviewer is told of a NodePool, and the gates on it."""

import json

import pytest

from fakes.waiting import eventually
from tests.e2e.hetzner.builders import deployment, inherit, pdb, settled

ROLL = "reconciler.internal/roll"
pytestmark = pytest.mark.slow


async def test_the_summary_tells_how_many_why_which_image_and_the_price(fleet, start, repository):
    new = fleet.project.add_image("Talos v1.10.1")
    larger = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["cx33"]}
    await fleet.add_class()
    await fleet.add_pool(replicas=4, budgets=[{"nodes": "50%"}])
    await inherit(fleet, 4)
    await start(start=False)
    edit = [
        fleet.node_class(imageSelector={"family": "talos", "version": "v1.10"}),
        fleet.node_pool([{"nodes": "50%"}], {"requirements": [larger]}, replicas=5),
    ]
    old, new = f"Talos v1.9.5 ({fleet.image.id})", f"Talos v1.10.1 ({new.id})"
    assert (await repository.plan(edit)).stdout.splitlines()[:7] == [
        "NodePool workers",
        "  4 of 4 nodes replaced: RequirementsDrifted",
        "  1 node added to 4: ScaleUp",
        f"  Image of 4 nodes: {old} -> {new}",
        f"  Image of 1 node: {new}",
        "  Pace: budget 50% allows 3 at a time, once a first new node has proved itself",
        f"  Net price a month: {(5 * 0.009 - 4 * 0.005) * 624:+.2f}",
    ]
    comment = await repository.plan(edit, "-o", "markdown", "--max-disruptions=3")
    assert comment.code == 3
    assert "**Stopped:** <code>4 disruptions are more than 3</code>" in comment.stdout
    assert "NodeClaim n0, n1, n2, ... (x4)" in comment.stdout


@pytest.mark.parametrize("mode", ["standalone", "companion"])
async def test_scaling_to_zero_is_no_replacement_but_a_disruption(fleet, start, repository, mode):
    await fleet.add_class()
    await fleet.add_pool(replicas=3)
    await inherit(fleet, 3)
    await start(mode, start=False)
    none = [fleet.node_pool(replicas=0)]
    assert (await repository.plan(none, "--max-replacements=0")).code == 1
    assert (await repository.plan(none, "--max-disruptions=3")).code == 1
    assert (await repository.plan(none, "--max-disruptions=2")).code == 3


async def test_a_million_replicas_is_invalid_and_not_a_smaller_number(fleet, start, repository):
    await fleet.add_class()
    await start(start=False)
    result = await repository.plan([fleet.node_pool(replicas=1_000_000)], "--fail-on=invalid")
    assert (result.code, "replicas is 1000000, past the limit" in result.stdout) == (3, True)
    assert result.stdout.endswith("Plan: 1 invalid.\n")
    most = await repository.plan([fleet.node_pool(replicas=5000)])
    assert most.stdout.endswith("Plan: 5000 to create.\n")


async def test_loosening_a_budget_that_holds_nodes_replaces_them(kube, fleet, start, repository):
    await fleet.add_class()
    await fleet.add_pool(replicas=3)
    await inherit(fleet, 3)
    web = deployment("default", 3)
    web["spec"]["template"]["spec"]["containers"][0]["ports"] = [
        {"containerPort": 1, "hostPort": 1}
    ]
    repository.apply([web, pdb("default", 3)])

    async def guarded():
        return (await kube.get("PodDisruptionBudget", "web", "default"))["status"][
            "currentHealthy"
        ] == 3

    await eventually(guarded)
    await fleet.edit_class(labels={"new": "label"})
    await start()

    async def held():
        result = await repository.run("status", "nodepool/workers", "-o", "json")
        found = result.json()["features"][0]["findings"]
        assert not any(each["state"] == "pending" for each in found)
        return sorted(f["name"] for f in found if f["reason"] == "PodDisruptionBudget") == [
            "n0",
            "n1",
            "n2",
        ]

    await eventually(held)
    as_tight = await repository.json([pdb("default", "100%")])
    assert (as_tight["findings"], as_tight["cleared"]) == ([], [])
    plan = await repository.json([pdb("default", 2)])
    assert plan["replacements"] == 3
    assert [each["reason"] for each in plan["cleared"]] == ["PodDisruptionBudget"] * 3
    repository.apply([pdb("default", 2)])
    await settled(fleet, 3, lambda server: "new" in server.labels)


async def test_an_edit_that_resumes_a_paused_roll_says_so(kube, fleet, start, repository):
    repository.apply([fleet.node_class(labels={"try": "1"}), fleet.node_pool(replicas=1)])
    await inherit(fleet, 1)
    record = {"poolGeneration": 1, "classGeneration": 1, "paused": True, "lastFailure": "it failed"}
    await kube.patch(
        "NodePool", "workers", {"metadata": {"annotations": {ROLL: json.dumps(record)}}}
    )
    await start()

    async def paused():
        found = (await repository.run("status", "-o", "json")).json()["features"][0]["findings"]
        states = {each["reason"]: each["state"] for each in found}
        return states.get("RollPaused") == "paused" and "pending" not in states.values()

    await eventually(paused)
    result = await repository.plan([fleet.node_class(labels={"try": "2"})], "--max-replacements=0")
    assert (result.code, result.stdout.splitlines()[1]) == (
        3,
        "  The roll that had paused itself resumes.",
    )
    assert (
        "RollPaused"
        not in (await repository.plan([fleet.node_pool([{"nodes": "1"}], replicas=1)])).stdout
    )
