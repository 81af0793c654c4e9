"""A NetworkPolicy outlasts processes that really take time to stop."""

import asyncio
import time

from fakes.cluster.install import create_namespace
from tests.e2e.policy_hold.builders import FINALIZER, finalizers_are, limits, policy
from tests.e2e.teardown.builders import deploy as leave_behind
from tests.e2e.teardown.builders import hive_config, settled, workload
from tests.nodes.builders import answers, deploy, rolled_out, web_server

STOP_SECONDS = 8


async def run_slow_stopper(kube, name, namespace, **how):
    """Returns the address of its pod."""
    containers = [web_server(STOP_SECONDS)]
    await kube.create(workload("Deployment", name, namespace, containers=containers, **how))
    (pod,) = await rolled_out(kube, name, namespace)
    return pod["status"]["podIP"]


async def outlasts_the_process(kube, name, namespace, ip):
    """Asks the process itself, not what the cluster says about it."""
    began = last_answer = time.monotonic()
    async with asyncio.timeout(90):
        while await kube.get("NetworkPolicy", name, namespace):
            if await answers(ip):
                last_answer = time.monotonic()
            await asyncio.sleep(0.1)
    assert not await answers(ip), "the policy went while the process ran"
    assert last_answer - began > STOP_SECONDS / 2, "the process did not take its time"


async def test_the_policy_hold_keeps_a_policy_that_is_deleted_with_its_workload(kube, node):
    await deploy(kube, "policy-hold", env=limits(settle="2s"))
    namespace = await create_namespace(kube)
    await kube.create(policy("api", namespace))
    ip = await run_slow_stopper(kube, "api", namespace, label="app")
    await finalizers_are(kube, "api", namespace, FINALIZER)
    await kube.delete("NetworkPolicy", "api", namespace)
    await kube.delete("Deployment", "api", namespace)
    await outlasts_the_process(kube, "api", namespace, ip)


async def test_a_teardown_deletes_policies_once_the_pods_have_stopped(kube, node, crds):
    await crds("hive")
    await deploy(kube, "teardown")
    await leave_behind(kube, "old", {"NetworkPolicy": ["hive-controllers"]})
    ip = await run_slow_stopper(kube, "hive-controllers", "old")
    await create_namespace(kube, "new")
    await kube.create(workload("Deployment", "hive-controllers", "new", containers=[web_server()]))
    await kube.create(hive_config("new"))
    await outlasts_the_process(kube, "hive-controllers", "old", ip)
    await settled(kube, "new")
