import os

import pytest

from reconciler.features.sandboxes import templates
from reconciler.features.sandboxes.allocation import binding
from reconciler.features.sandboxes.allocation.ledger import Ledger
from reconciler.features.sandboxes.allocation.stock import PodState
from reconciler.features.sandboxes.pool import controller as pool_controller
from reconciler.features.sandboxes.views import Pod
from reconciler.kube.objects import Key
from tests.e2e.sandboxes.builders import ENDPOINTS, EVICT, MARK, PAUSED, RELEASED, listed
from tests.features.sandboxes.objects import NOW, ledger, pod, pool, sandbox, wired
from tests.features.sandboxes.simulation import Simulation
from tests.work import LineCounter

A = Key("default", "a")
SEEDS = range(int(os.environ.get("SANDBOX_STORIES", 12)))


async def play(seed, *, calm=True):
    world = Simulation(seed)
    with pytest.MonkeyPatch.context() as patch:
        # So that the seed decides everything: pod names too, and no clock.
        patch.setattr(templates, "secrets", world.chance)
        patch.setattr(pool_controller, "_STATUS_SECONDS", 0)
        try:
            for _ in range(2500):
                await world.step()
            if calm:
                await world.calm_down()
                world.monitor.check_at_rest()
        finally:
            await world.kill()
    return world


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_interleaving_holds_a_pod_twice_or_deletes_one_in_use(seed):
    world = await play(seed)
    assert world.allocations >= 5
    for name, each in world.objects["BatchSandbox"].items():
        spec = each["spec"]
        assert "deletionTimestamp" not in each["metadata"]
        if not spec.get("poolRef"):
            assert not ("template" in spec and listed(each)), f"{name} never detaches"
        elif not any(pod.startswith(f"{name}-") for pod in world.objects["Pod"]):
            assert len(listed(each)) >= spec["replicas"], f"{name} is stuck"


def _forgetful_take(self, box):
    claim = self._claims[box.key]
    names = list(claim.offered)
    self._unreserve(claim, claim.offered)
    return names


@pytest.mark.parametrize(
    ("where", "name", "broken"),
    [
        (Ledger, "reserve_for_deletion", lambda self, pod: None),
        (Ledger, "take", _forgetful_take),
        (Ledger, "_dropped_from_record", lambda self, claim: []),
        (Pod, "marked_for", ""),
        (binding, "detaching", lambda box: not box.spec.pool_ref),
    ],
)
async def test_the_simulation_notices_a_missing_safeguard(monkeypatch, where, name, broken):
    async def play_all():
        for seed in SEEDS:
            # The mutant's story may also never come to rest, which is not what is looked for.
            await play(seed, calm=False)

    monkeypatch.setattr(where, name, broken)
    with pytest.raises(AssertionError, match=r"held twice|deleted in use|not recycled"):
        await play_all()


def _lines_run(work):
    with LineCounter() as counter:
        work()
    return counter.lines


@pytest.mark.parametrize("shape", ["one by one", "all waiting", "one batch"])
async def test_the_work_of_allocation_grows_in_line_with_the_pool(shape):
    _, controllers = wired(None)

    def scene(size):
        warm = pool(buffer=(0, size), size=(size, size))
        labels = {"sandbox.opensandbox.io/pool-revision": templates.revision(warm)}
        books = ledger(warm, *(pod(f"p{n}", labels=labels) for n in range(size)))
        count = 1 if shape == "one batch" else size
        boxes = [sandbox(f"s{n}", replicas=size // count) for n in range(count)]

        def work():
            for box in boxes if shape == "all waiting" else ():
                books.see_sandbox(box.key, box)
            for box in boxes:
                books.see_sandbox(box.key, box)
                books.offer(A)
                record = {"pods": books.take(box), "poolRef": "a"}
                newer = {"resourceVersion": "2"}
                stored = sandbox(
                    box.name, record=record, replicas=box.spec.replicas, metadata=newer
                )
                books.see_sandbox(box.key, stored)
                # The worst case: a pass over the Pool after every single one.
                books.offer(A)
                seen = controllers["Pool"].observe_in(books, warm)
                (write,) = controllers["Pool"].decide(seen).steps
                status = write.status
            assert status["allocated"] == size

        return work

    lines = {size: _lines_run(scene(size)) for size in (100, 1000)}
    assert lines[1000] < 12 * lines[100]


def test_the_oldest_is_served_first_whoever_asks():
    young = sandbox("a-young", metadata={"creationTimestamp": "2026-02-01T00:00:00Z"})
    old = sandbox("z-old", replicas=2)
    books = ledger(pool(), pod("p1"), pod("p2"), young, old)
    assert books.offer(A) == [old.key]
    assert (books.take(young), books.take(old)) == ([], ["p1", "p2"])


def test_a_sent_pod_stays_reserved_until_another_version_shows():
    books = ledger(pool(), pod("p"), first := sandbox("s1"), second := sandbox("s2"))
    books.offer(A)
    assert books.take(first) == ["p"]
    books.see_sandbox(first.key, same := sandbox("s1"))
    assert books.offer(A) == []
    assert books.take(same) == ["p"]
    books.see_sandbox(first.key, sandbox("s1", replicas=0, metadata={"resourceVersion": "2"}))
    assert books.offer(A) == [second.key]


@pytest.mark.parametrize(
    ("how", "place"),
    [
        ({}, PodState.READY),
        ({"ready": False}, PodState.STARTING),
        ({"labels": {EVICT: ""}}, PodState.EVICTED),
        ({"status": {"phase": "Succeeded"}}, PodState.FINISHED),
        ({"annotations": {PAUSED: "true"}, "labels": {EVICT: ""}}, PodState.PAUSED),
        ({"deletionTimestamp": NOW.isoformat()}, PodState.TERMINATING),
    ],
)
def test_only_an_idle_ready_pod_is_offered(how, place):
    books = ledger(pool(), idle := pod(**how), box := sandbox())
    assert books.state(idle.key) is place
    assert books.offer(A) == ([box.key] if place is PodState.READY else [])


def test_a_pod_on_a_cordoned_node_is_offered_last():
    books = Ledger(cordoned=lambda node: node == "cordoned")
    books.see_pool(A, pool())
    for each in (pod("p1", spec={"nodeName": "cordoned"}), pod("p2"), pod("p3")):
        books.see_pod(each.key, each)
    books.see_sandbox((box := sandbox(replicas=3)).key, box)
    books.offer(A)
    assert books.take(box) == ["p2", "p3", "p1"]


def test_the_mark_decides_between_two_records_that_name_one_pod():
    older = sandbox("older", record={"pods": ["p"]})
    newer = sandbox("z", record={"pods": ["p"]})
    assert ledger(pool(), pod(), older, newer).user(pod().key) is older
    assert ledger(pool(), pod(labels={MARK: newer.uid}), older, newer).user(pod().key) is newer


def test_an_erased_record_gets_its_pod_back_before_the_store_shows_the_mark():
    books = ledger(pool(), pod(), sandbox(record={"pods": ["p"]}), sandbox("waits"))
    erased = sandbox(metadata={"resourceVersion": "2"})
    books.see_sandbox(erased.key, erased)
    assert books.offer(A) == []
    assert books.take(erased) == ["p"]


def test_a_pod_of_an_earlier_pool_of_that_name_is_not_offered():
    assert ledger(pool(metadata={"uid": "new"}), pod(), sandbox()).offer(A) == []


@pytest.mark.parametrize(
    "annotations",
    [
        {"record": '{"pods":["p"'},
        {"record": '{"pods":["p","p"]}'},
        {"record": '{"pod":["p"]}'},
        {"record": "?", "annotations": {ENDPOINTS: '["127.0.0.9'}},
        {"record": {"pods": ["p"]}, "annotations": {RELEASED: '{"pods":"p"}'}},
        {"record": "[" * 100_000 + "p"},
    ],
)
def test_an_unreadable_record_holds_whatever_it_might_mean(annotations):
    box, other = sandbox(**annotations), pod("q", status={"podIP": "127.0.0.90"})
    for order in ((pod("p"), box), (box, pod("p"))):
        books = ledger(pool(), other, *order)
        assert (books.state(pod("p").key), books.state(other.key)) == (
            PodState.HELD,
            PodState.READY,
        )
        assert books.demand(A) == 0


def test_a_pod_that_drops_out_of_a_record_is_recycled_and_its_pool_told():
    deleting = {"deletionTimestamp": NOW.isoformat()}
    books = ledger(pool(), pod(), box := sandbox(record={"pods": ["p"]}, metadata=deleting))
    woken = []
    books.on_change = woken.append
    books.see_sandbox(box.key, None)
    assert (books.state(pod().key), woken) == (PodState.RETURNED, [A])
    books.recycled(pod())
    assert books.state(pod().key) is PodState.READY
