import json
from datetime import timedelta

import pytest

from reconciler.features.sandboxes import specs, templates
from reconciler.features.sandboxes.allocation import assignment, recycling
from reconciler.features.sandboxes.allocation.assignment import Candidate, Choice, Profile
from reconciler.features.sandboxes.allocation.claims import Tenant
from reconciler.features.sandboxes.allocation.recycling import Action
from reconciler.features.sandboxes.pool import scaling
from reconciler.features.sandboxes.pool.scaling import PodChanges, PodCounts
from reconciler.features.sandboxes.views import RESTART_CONFIG, RESTART_RECORD, InvalidSpec
from reconciler.settings import BadSettings
from reconciler.turns import at_once
from tests.e2e.sandboxes.builders import PAUSED, POOL_ALLOCATION, RELEASE, RELEASED, template
from tests.features.sandboxes.objects import NOW, ledger, pod, pool, sandbox, settings, wired

GOING = {"deletionTimestamp": NOW.isoformat()}


def spec(buffer=(2, 4), size=(0, 10), **more):
    return pool(buffer=buffer, size=size, **{"scaleStrategy": {}, **more}).spec


@pytest.mark.parametrize(
    ("shape", "pods", "changes"),
    [
        (spec(), PodCounts(), PodChanges(create=1)),
        (spec(), PodCounts(starting=1), PodChanges()),
        (spec(), PodCounts(ready=1), PodChanges(create=1)),
        (spec(), PodCounts(ready=3), PodChanges()),
        (spec(), PodCounts(held=4, demand=2), PodChanges(create=2)),
        (spec(), PodCounts(ready=7), PodChanges(surplus=1)),
        (spec(size=(6, 10)), PodCounts(ready=5), PodChanges(create=1)),
        (spec(), PodCounts(held=7, leaving=2, demand=9), PodChanges(create=1)),
        (spec(), PodCounts(held=2, held_unready=1), PodChanges()),
        (spec(size=(0, 3)), PodCounts(held=5, ready=1), PodChanges(surplus=1)),
        (spec(size=(0, 3)), PodCounts(held=5), PodChanges()),
        (spec(), PodCounts(stale_ready=4), PodChanges(roll=1)),
        (spec(), PodCounts(stale_ready=3, starting=1), PodChanges(surplus=1)),
        (spec((4, 4)), PodCounts(stale_ready=3, starting=1), PodChanges()),
        (spec((4, 4)), PodCounts(stale_ready=2, stale_starting=2), PodChanges(roll=2)),
        (spec(updateStrategy={"maxUnavailable": 4}), PodCounts(stale_ready=4), PodChanges(2, 2)),
        (spec(), PodCounts(returned=5, ready=2), PodChanges(recycle=2)),
        (spec(), PodCounts(ready=2, demand=1), PodChanges(create=1)),
        (spec((0, 0)), PodCounts(ready=1, demand=1), PodChanges(surplus=1)),
        (spec(size=(0, 2)), PodCounts(ready=2, demand=1), PodChanges(surplus=1)),
        (spec(size=(0, 2)), PodCounts(ready=1, leaving=1, demand=1), PodChanges()),
    ],
)
def test_one_pass(shape, pods, changes):
    assert scaling.decide(shape, pods) == changes


def test_a_pool_that_is_not_scaled_still_recycles():
    assert scaling.decide(
        spec(), PodCounts(returned=1, stale_ready=9), scaling=False
    ) == PodChanges(recycle=1)


@pytest.mark.parametrize(
    ("shape", "pods", "total"),
    [
        (spec(), PodCounts(), PodChanges(create=2)),
        (spec(), PodCounts(demand=6), PodChanges(create=8)),
        (spec(), PodCounts(demand=60), PodChanges(create=10)),
        (spec(), PodCounts(ready=9), PodChanges(surplus=5)),
        (spec((3, 3)), PodCounts(stale_ready=3, held=2), PodChanges(create=3, roll=3)),
        (spec((3, 3), (0, 3)), PodCounts(stale_ready=3), PodChanges(create=3, roll=3)),
    ],
)
def test_all_passes_to_come(shape, pods, total):
    assert at_once(scaling.forecast(shape, pods)) == total


@pytest.mark.parametrize(
    ("value", "limit"),
    [(None, 3), ("50%", 5), ("1%", 1), (4, 4), (0, 1), ("0%", 1), ("x", 1), (-2, 1)],
)
def test_max_unavailable_of_nine(value, limit):
    assert scaling.limit(value, 9) == limit


def test_surplus_is_unready_first_then_newest_then_by_name():
    newer = {"creationTimestamp": "2026-02-01T00:00:00Z"}
    books = ledger(pool(), pod("b"), pod("a"), pod("new", **newer), pod("unready", ready=False))
    _, surplus = scaling.victims(books.stock(pool()), "", 0, 3)
    assert [each.name for each in surplus] == ["unready", "new", "a"]


def test_the_revision_is_the_hash_of_sorted_compact_json():
    # printf '{"a":[1],"b":2}' | sha256sum
    assert templates.revision(pool(template={"b": 2, "a": [1]})) == "ef251833a4268e69"


@pytest.mark.parametrize(
    ("record", "requested", "effective", "rejected"),
    [
        (None, "a", "a", False),
        (None, "*", "*", False),
        (None, "", "", False),
        ({"pods": ["p"], "poolRef": "a"}, "a", "a", False),
        ({"pods": ["p"], "poolRef": "a"}, "b", "a", True),
        ({"pods": ["p"], "poolRef": "a"}, "*", "a", True),
        ({"pods": ["gone"], "poolRef": "a"}, "b", "a", True),
        ({"pods": ["p"], "poolRef": "a"}, "", "a", True),
        ({"pods": ["p"]}, "a", "a", False),
        ({"pods": ["p"]}, "b", "a", True),
        ({"pods": ["p"], "poolRef": "*"}, "b", "a", True),
        ({"pods": ["gone"]}, "b", "b", False),
    ],
)
def test_the_effective_pool(record, requested, effective, rejected):
    box = sandbox(pool=requested, record=record, replicas=2)
    books = ledger(box, pool(), pool("b"), pod())
    bound = books.binding(box)
    assert (bound.pool, bool(bound.rejection)) == (effective, rejected)
    assert [name for name in "ab" if books.demand(pool(name).key)] == [*effective.strip("*")]


@pytest.mark.parametrize(
    ("box", "held", "expected"),
    [
        ({}, {}, True),
        ({"annotations": {RELEASE: {"pods": []}, RELEASED: {"pods": ["x"]}}}, {}, True),
        ({"record": {"pods": ["p"], "note": 1}}, {}, False),
        ({"record": {"pods": []}}, {}, False),
        ({"record": {"pods": ["p", "gone"]}}, {}, False),
        ({"pool": "b"}, {}, False),
        ({"metadata": {}}, {}, False),
        ({"metadata": {"finalizers": [POOL_ALLOCATION], **GOING}}, {}, False),
        ({"annotations": {RELEASE: {"pods": ["p"]}}}, {}, False),
        ({"annotations": {RELEASED: {"pods": None}}}, {}, False),
        ({}, GOING, False),
        ({}, {"labels": {"sandbox.opensandbox.io/pool-name": "x"}}, False),
    ],
)
async def test_backfill(box, held, expected):
    box = sandbox(
        **{"record": {"pods": ["p"]}, "metadata": {"finalizers": [POOL_ALLOCATION]}} | box
    )
    _, controllers = wired(None, pool(), pod(**held), box)
    assert (await controllers["BatchSandbox"].observe(box.key)).can_backfill() is expected


def restarting(container_id="old", seconds_ago=0, **changes):
    time = (NOW - timedelta(seconds=seconds_ago)).isoformat()
    record = {"id": "s", "stay": "1", "startTime": time, "containers": {"c": "old"}}
    record |= {"lastRetryTime": time, "retryCount": 1} | changes
    statuses = [{"name": "c", "containerID": container_id, "state": {"running": {}}}]
    return pod(
        annotations={RESTART_RECORD: json.dumps(record)}, status={"containerStatuses": statuses}
    )


RESTART = pool(strategy="Restart")
ZERO_RETRIES = pool(strategy="Restart", annotations={RESTART_CONFIG: '{"maxRetries": 0}'})


@pytest.mark.parametrize(
    ("given", "owner", "action"),
    [
        (pod(), pool(), Action.DELETE),
        (pod(**GOING), pool(), Action.DONE),
        (pod(**GOING), None, Action.DONE),
        (pod(), None, Action.DELETE),
        (pod(annotations={PAUSED: "true"}), pool(), Action.WAIT),
        (pod(), pool(strategy="Noop"), Action.DONE),
        (pod(), RESTART, Action.RESTART),
        (pod(annotations={RESTART_RECORD: "{"}), RESTART, Action.RESTART),
        (pod(status={"phase": "Failed"}), RESTART, Action.DELETE),
        (pod(), pool(strategy="Restart", annotations={RESTART_CONFIG: "{"}), Action.DELETE),
        (restarting(), RESTART, Action.WAIT),
        (restarting(seconds_ago=30), RESTART, Action.RESTART),
        (restarting(seconds_ago=29, retryCount=3), RESTART, Action.WAIT),
        (restarting(seconds_ago=30, retryCount=3), RESTART, Action.DELETE),
        (restarting(seconds_ago=30, retryCount=2), ZERO_RETRIES, Action.RESTART),
        (restarting(seconds_ago=30, retryCount=3), ZERO_RETRIES, Action.DELETE),
        (restarting("new"), RESTART, Action.DONE),
        (restarting("new", id="other"), RESTART, Action.RESTART),
        (restarting("new", stay="0"), RESTART, Action.RESTART),
    ],
)
def test_recycling(given, owner, action):
    assert recycling.verdict(given, owner, Tenant("s", "1"), NOW).action is action


def asking(**requests):
    return {"spec": {"containers": [{"name": "c", "resources": {"requests": requests}}]}}


def affinity(*values):
    terms = [
        {"matchExpressions": [{"key": "zone", "operator": "In", "values": [v]}]} for v in values
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return template(affinity={"nodeAffinity": required})


IN_ZONE = {"metadata": {"labels": {"zone": "x"}}}


@pytest.mark.parametrize(
    ("box", "offered", "obstacle"),
    [
        ({}, {}, None),
        ({"replicas": 9}, {}, "capacity"),
        ({"template": template("other")}, {}, "image"),
        ({"template": asking(cpu="500m")}, {"template": asking(cpu=0.5)}, None),
        ({"template": asking(memory="1Gi")}, {"template": asking(memory="1G")}, "resource"),
        ({"template": template(nodeSelector={"zone": "x"})}, IN_ZONE, None),
        ({"template": template(nodeSelector={"zone": "y"})}, IN_ZONE, "nodeselector"),
        ({"template": affinity("y", "x")}, IN_ZONE, None),
        (
            {"template": affinity("x")},
            IN_ZONE | {"template": template(nodeSelector={"zone": "y"})},
            "nodeselector",
        ),
        ({}, {"template": None}, "no valid template"),
    ],
)
def test_which_pool_fits(box, offered, obstacle):
    choice = assignment.Ranking([candidate(pool(**offered), 2, 2)], Profile()).choose(
        sandbox(**box)
    )
    refusal = Choice("", obstacle == "capacity", f"no Pool fits: a ({obstacle})")
    assert choice == (refusal if obstacle else Choice("a"))


def candidate(offered, allocated, total):
    return Candidate(offered, at_once(specs.parse_pool(offered)).supply, allocated, total)


def test_scores_and_profiles():
    def chosen(box=None, **profile):
        text = json.dumps([{"name": "other"}, {"name": "default", **profile}]) if profile else ""
        pools = [candidate(pool("c"), 1, 4), candidate(pool("b"), 1, 4)]
        pools += [candidate(pool("a"), 0, 0), candidate(pool("d", **IN_ZONE), 3, 4)]
        return assignment.Ranking(pools, assignment.profile(text)).choose(box or sandbox()).pool

    assert chosen() == "b"
    most = [{"name": "resbalance", "args": {"strategy": "MostAllocated"}}]
    assert chosen(plugins={"score": [{"name": "resbalance"}]}, pluginConf=most) == "d"
    assert chosen(plugins={}) == "a"
    keys = [{"name": "labelselector", "args": {"keys": ["zone"]}}]
    by_label = {"plugins": {"predicate": ["labelselector"]}, "pluginConf": keys}
    assert (chosen(sandbox(**IN_ZONE), **by_label), chosen(**by_label)) == ("d", "")
    for bad in ("[", '[{"name":"default","plugins":{"predicate":["imgae"]}}]'):
        assert assignment.profile(bad).problem
        assert assignment.profile(bad)._replace(problem="") == Profile()
    with pytest.raises(InvalidSpec, match="lots"):
        chosen(sandbox(template=asking(cpu="lots")))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SNAPSHOT_REGISTRY", "https://r.test"),
        ("CONTAINERD_SOCKET", "sock"),
        ("COMMITTER_IMAGE", "a b"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(BadSettings, match=f"RECONCILER_SANDBOXES_{name}="):
        settings(**{name: value})
