import pytest
from msgspec.structs import replace

from reconciler.features.sandboxes import templates
from reconciler.features.sandboxes.allocation.stock import PodState
from reconciler.features.sandboxes.views import Pace
from reconciler.kube import errors
from reconciler.loop.plan import MAX_STEPS
from tests.e2e.sandboxes.builders import (
    ENDPOINTS,
    EVICT,
    PAUSED,
    POOL_ALLOCATION,
    REVISION,
    TASK_CLEANUP,
    task,
    template,
)
from tests.features.sandboxes.objects import pod, pool, sandbox, shown, snapshot, wired

BRAKE = {PAUSED: "true"}
ONE = pool(buffer=(1, 1))
CURRENT = {REVISION: templates.revision(ONE)}


def own_pod(**how):
    return pod("s-0", of=("BatchSandbox", "s"), **how)


def asked_to(pause, phase, **how):
    status = {"phase": phase, "pauseObservedGeneration": 0}
    return sandbox(status=status, pause=pause, **{"pool": "", "template": template()} | how)


async def test_a_new_sandbox_gets_a_ready_pod_and_the_pool_refills():
    assert await shown(ONE, pod(labels=CURRENT), sandbox()) == {
        ("s", "pending", "update", "Allocating"),
        ("a-*", "pending", "create", "PoolPodMissing"),
    }


@pytest.mark.parametrize("saved", [[], [snapshot("Committing")], [snapshot("Succeed")]])
async def test_a_pausing_sandbox_is_not_shown_deleting_a_paused_pod(saved):
    async def of_its_pod(**how):
        found = await shown(asked_to(True, "Pausing"), own_pod(**how), *saved)
        return [(effect, reason) for name, _, effect, reason in found if name == "s-0"]

    assert await of_its_pod() == [("delete", "Released")]
    assert await of_its_pod(annotations=BRAKE) == [(None, "Paused")]


async def test_a_pause_is_followed_to_the_pool_that_takes_the_pod_back():
    held = {
        "record": {"pods": ["p"], "poolRef": "a"},
        "metadata": {"finalizers": [POOL_ALLOCATION]},
    }
    box = asked_to(True, "Succeed", pool="a", template=None, **held)
    assert await shown(pool(buffer=(0, 0)), pod(labels=CURRENT), box) == {
        ("s", "waiting", "update", "Pausing"),
        ("s-pause", "waiting", "create", "Pausing"),
        ("s-pause-commit", "waiting", "create", "Committing"),
        ("s", "waiting", "update", "Detached"),
        ("p", "waiting", "delete", "Released"),
    }


async def test_a_resume_is_followed_to_the_deletion_of_its_snapshot():
    assert await shown(asked_to(False, "Paused"), snapshot("Succeed")) == {
        ("s", "waiting", "update", "Resuming"),
        ("s-0", "waiting", "create", "PodMissing"),
        ("s-pause", "waiting", "delete", "Resuming"),
    }


async def test_an_expired_sandbox_takes_its_own_pods_with_it():
    box = sandbox(pool="", template=template(), expireTime="2000-01-01T00:00:00Z")
    assert await shown(box, own_pod()) == {
        ("s", "pending", "delete", "Expired"),
        ("s-0", "waiting", "delete", "Released"),
    }


@pytest.mark.parametrize(
    ("counters", "expected"),
    [
        ({"taskRunning": 1}, set()),
        ({"taskUnknown": 1}, {("s", "waiting", "update", "TaskStarting")}),
    ],
)
async def test_only_a_task_that_is_not_known_to_run_is_shown(counters, expected):
    box = sandbox(
        pool="",
        template=template(),
        taskTemplate=task(),
        status={"phase": "Succeed", **counters},
        annotations={ENDPOINTS: '["127.0.0.9"]'},
        metadata={"finalizers": [TASK_CLEANUP]},
    )
    assert await shown(box, own_pod()) == expected


async def test_one_pass_builds_no_more_pods_than_it_creates():
    _, controllers = wired(None, box := sandbox(pool="", template=template(), replicas=5000))
    plan = controllers["BatchSandbox"].decide(await controllers["BatchSandbox"].observe(box.key))
    assert len(plan.steps) == MAX_STEPS
    assert sum(each.count for each in plan.render()) == 5000


async def test_a_surplus_pod_that_is_offered_before_its_delete_is_sent_is_spared():
    pods = [pod(f"p{n}", labels=CURRENT) for n in range(20)]
    wide = pool(buffer=(0, 0), size=(0, 20))
    wide = replace(wide, spec=replace(wide.spec, scale_strategy=Pace(20)))

    class Api:
        async def delete(self, obj, **_):
            sent.add(obj.name)
            stores.sandboxes.put(box.key, box)
            stores.ledger.offer(wide.key)

        async def patch_status(self, obj, status):
            return obj

    sent, box = set(), sandbox(replicas=20)
    stores, controllers = wired(Api(), wide, *pods)
    await controllers["Pool"].controller.reconcile(wide.key)
    assert len(sent) == 1
    assert set(stores.ledger.granted(box)) == {each.name for each in pods} - sent


async def test_a_pod_whose_deletion_was_never_sent_is_no_longer_reserved():
    pods = [pod(f"p{n}", labels=CURRENT | {EVICT: ""}) for n in range(10)]

    class Api:
        async def delete(self, obj, **_):
            stores.pools.put(ONE.key, pool(metadata={"resourceVersion": "2"}, annotations=BRAKE))
            sent.add(obj.name)
            raise errors.Unreachable("no answer")

    sent = set()
    stores, controllers = wired(Api(), ONE, *pods)
    with pytest.raises(errors.Unreachable):
        await controllers["Pool"].controller.reconcile(ONE.key)
    assert 0 < len(sent) < len(pods)
    assert {p.name for p in pods if stores.ledger.state(p.key) is PodState.DELETING} == sent
