import pytest

from fakes.waiting import eventually
from tests.e2e.outcomes import pause
from tests.e2e.sandboxes.builders import (
    POOL_ALLOCATION,
    RELEASE,
    RELEASED,
    TASK_CLEANUP,
    findings,
    listed,
    stays_silent_across_a_restart,
    task,
    template,
)

QUICK = {"RECONCILER_SANDBOXES_TASK_POLL": "200ms"}


@pytest.fixture
def executor(site, executors):
    return lambda pod: executors[site.namespace, pod]


async def test_tasks_run_are_counted_and_stop_before_their_pods_go(
    plane, site, executor, start_service
):
    service = await start_service("sandboxes", env=QUICK)
    await site.add_pool("a", buffer=(0, 3), strategy="Noop")
    env = [{"name": "TOKEN", "value": "hunter2"}, {"name": "N", "value": "all"}]
    tasks = task("work", env=env, execMode="Local")
    tasks["spec"]["timeoutSeconds"] = 60
    patches = [None, {"spec": {"process": {"env": [{"name": "N", "value": "1"}]}}}]
    await site.add("s", "a", replicas=3, taskTemplate=tasks, shardTaskPatches=patches)
    pods = await site.running("s", 3, taskRunning=3, taskPending=0, taskUnknown=0)
    assert set((await site.get("s"))["metadata"]["finalizers"]) == {POOL_ALLOCATION, TASK_CLEANUP}
    assert executor(pods[1]).tasks["s-1"]["process"] == {
        "command": ["work"],
        "env": [env[0], {"name": "N", "value": "1"}],
        "execMode": "Local",
        "timeoutSeconds": 60,
    }

    executor(pods[0]).finish()
    executor(pods[1]).finish(2, "out of disk")
    counts = {"taskRunning": 1, "taskSucceed": 1, "taskFailed": 1}
    await site.until(
        "s",
        lambda s: (
            s["metadata"]["annotations"]["reconciler.internal/finished-tasks"].count("pod") == 2
        ),
        **counts,
        taskLastErrorMessage="out of disk",
    )
    await site.warm("a", 0, 3)
    # Neither an executor that forgot its finished task nor one that is silent changes anything.
    executor(pods[0]).tasks.clear()
    executor(pods[2]).broken = True
    await stays_silent_across_a_restart(service, plane)
    await eventually(lambda: service.logs(event="a task executor does not answer"))
    await service.idle()
    await site.running("s", 3, **counts)
    assert [executor(pod).started for pod in pods] == [["s-0"], ["s-1"], ["s-2"]]

    executor(pods[2]).broken = False
    executor(pods[2]).slow_to_stop = True
    await site.delete("s")
    waiting = await site.until("s", lambda s: listed(s, RELEASED) == sorted(pods[:2]))
    assert TASK_CLEANUP in waiting["metadata"]["finalizers"]
    assert ("s", "Deleting") in await findings(service)
    executor(pods[2]).finish(143)
    await site.gone("s")
    assert [executor(pod).tasks for pod in pods] == [{}, {}, {}]
    await site.warm("a", 3)
    assert "hunter2" not in service.log.read_text()


async def test_a_finished_task_gives_its_pod_back_under_release(site, executor, start_service):
    service = await start_service("sandboxes", env=QUICK)
    await site.add_pool("a", buffer=(0, 0))
    how = {"taskTemplate": task(), "taskResourcePolicyWhenCompleted": "Release"}
    await site.add("s", "a", replicas=2, **how)
    pods = await site.running("s", 2, taskRunning=2)
    executor(pods[0]).finish()
    await site.until("s", lambda s: listed(s, RELEASED) == pods[:1], replicas=1, taskSucceed=1)
    await site.gone(pods[0], "Pod")

    service.kill()
    executor(pods[1]).finish(1, "no")
    await service.restart()
    done = await site.until("s", replicas=0, taskSucceed=1, taskFailed=1, taskRunning=0)
    assert listed(done, RELEASE) == sorted(pods)
    assert [executor(pod).started for pod in pods] == [["s-0"], ["s-1"]]

    await site.add("own", template=template(), **how)
    await site.running("own", taskRunning=1)
    executor("own-0").finish()
    await eventually(lambda: not executor("own-0").tasks)
    await site.until("own", taskSucceed=1, ready=1)
    await site.remove("own")
    assert executor("own-0").started == ["own-0"]


async def test_a_silent_executor_delays_only_its_sandbox_and_costs_its_pod(
    site, executor, start_service
):
    env = QUICK | {"RECONCILER_SANDBOXES_TASK_STOP_TIMEOUT": "1s", "RECONCILER_WORKERS": "1"}
    service = await start_service("sandboxes", env=env)
    await site.add_pool("a", buffer=(0, 1), size=(1, 1), strategy="Noop")
    await site.warm("a", 1)
    (pod,) = await site.pods()
    executor(pod).broken = True
    await site.add("s", "a", taskTemplate=task())
    await site.until("s", phase="Pending", ready=1, taskUnknown=1)
    assert ("s", "TaskNotAccepted") in await findings(service)
    assert f"Pod {pod} is ready, but" in await site.event("s", "TaskNotAccepted")
    executor(pod).broken = False
    await site.running("s", taskRunning=1)

    executor(pod).broken = True
    await site.add("next", "a", taskTemplate=task())
    await site.remove("s")
    assert pod in await site.event("s", "FailedRelease")
    assert await site.running("next") != [pod]
    assert executor(pod).started == ["s-0"]


async def test_a_paused_pod_outlasts_its_silent_executor(kube, site, executor, start_service):
    env = QUICK | {"RECONCILER_SANDBOXES_TASK_STOP_TIMEOUT": "200ms"}
    service = await start_service("sandboxes", env=env)
    await site.add_pool("a", buffer=(0, 1), size=(1, 1), strategy="Noop")
    await site.add("s", "a", taskTemplate=task())
    (pod,) = await site.running("s", taskRunning=1)
    await pause(kube, "Pod", pod, site.namespace)
    executor(pod).broken = True
    await site.delete("s")

    async def asked_far_past_the_timeout():
        return await service.metric("reconciler_sandbox_executor_calls_total", result="error") > 10

    await eventually(asked_far_past_the_timeout)
    assert {(pod, "Paused"), ("s", "Deleting")} <= await findings(service)
    await pause(kube, "Pod", pod, site.namespace, on=False)
    await site.gone("s")
    await site.gone(pod, "Pod")


def hooked(script, **hook):
    return task(lifecycle={"preStart": {"exec": {"command": ["sh", "-c", script]}, **hook}})


@pytest.mark.slow
async def test_a_pre_start_hook_is_waited_for_and_holds_up_nothing(
    kube, site, executor, start_service
):
    await start_service("sandboxes", env=QUICK)
    hooks = {
        "slow": hooked("sleep 5", timeoutSeconds=30),
        "braked": hooked("sleep 5"),
        "endless": hooked("sleep 3600"),
        "late": hooked("sleep 3600", timeoutSeconds=1),
        "broken": hooked("exit 3"),
    }
    for name, hook in hooks.items():
        await site.add(name, template=template(), taskTemplate=hook)
    await eventually(lambda: executor("braked-0").in_hook)
    await pause(kube, "BatchSandbox", "braked", site.namespace)
    await site.until("endless", phase="Pending", ready=1)

    for name, cause in (("late", "timed out"), ("broken", "exit status 3")):
        await site.until(name, taskFailed=1, taskLastErrorMessage=f"preStart hook failed: {cause}")
    await site.running("slow", taskRunning=1, taskFailed=0)
    await eventually(lambda: executor("braked-0").started)
    await pause(kube, "BatchSandbox", "braked", site.namespace, on=False)
    await site.running("braked", taskRunning=1, taskFailed=0)

    assert executor("endless-0").in_hook
    assert await site.events("endless", "TaskNotAccepted") == []
    await site.remove("endless")
    assert executor("endless-0").started == []
