"""A pool's validity, its size and the steps of its replacements."""

from datetime import timedelta

import attrs
import msgspec
import pytest

from reconciler.features.hetzner.drift.checks import Drift
from reconciler.features.hetzner.kinds import keys, readiness, revisions
from reconciler.features.hetzner.removal.failures import RollFailures
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.standalone.history import History
from reconciler.features.hetzner.standalone.nodeclaim import placement
from reconciler.features.hetzner.standalone.nodepool import pools, successors
from reconciler.kube.objects import PAUSED
from reconciler.loop.plan import MAX_STEPS
from reconciler.loop.steps import Create
from tests.features.hetzner.builders import (
    JOINED,
    NOW,
    ago,
    claim,
    condition,
    node,
    node_class,
    pod,
    pool,
    term,
)
from tests.features.hetzner.rolls import FOUND, actions, plan_for
from tests.features.hetzner.scheduling import builders as wire

KEEP = keys.DO_NOT_DISRUPT


STARTUP = {"key": "cni", "effect": "NoSchedule"}


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        (pool(labels={"a b": "c"}), "'a b'"),
        (pool(term(keys.POOL, "Exists")), keys.POOL),
        (pool(term("a", "Gt", "x")), "Gt"),
        (pool(term("a", "In")), "In"),
        (pool(term("a", "Near", "1")), "Near"),
        (pool({"taints": [{"key": "a", "effect": "Never"}]}), "Never"),
        (pool({"taints": [STARTUP], "startupTaints": [STARTUP]}), "twice"),
        (pool({"expireAfter": "30d"}), "30d"),
        (pool(budgets=[{"nodes": "some"}]), "some"),
        (pool(limits={"cpu": "lots"}), "lots"),
        (pool(limits={"cpu": 4}, replicas=1), "only nodes"),
    ],
)
def test_a_malformed_pool_is_named_and_nothing_is_done_for_it(wrong, named):
    valid, _ = pools.conditions_of(wrong, node_class(), NOW)
    assert (valid.reason, named in valid.message) == ("NodePoolValidationFailed", True)
    assert decide([old()], wrong) == ([], {"a": "NodePoolValidationFailed"})


@pytest.mark.parametrize(
    ("subject", "reason"),
    [
        (None, "NodeClassNotFound"),
        (node_class(meta={"deletionTimestamp": ago(1)}), "NodeClassTerminating"),
        (node_class(ready=None), "NodeClassReadinessUnknown"),
        (node_class(meta={"generation": 2}), "NodeClassReadinessUnknown"),
    ],
)
def test_a_pool_waits_for_its_class(subject, reason):
    assert pools.conditions_of(pool(), subject, NOW)[1].reason == reason
    assert decide([old()], pool(replicas=2), node_class=subject)[0] == []


def test_a_claim_meets_its_pools_custom_requirements_and_its_server_name_is_valid():
    subject = pool(term("tier", "In", "a", "b"), labels={"team": "x"}, meta={"generation": 1})
    made = pools.new_claim(subject, pools.claim_spec(subject), {})["metadata"]
    assert made["labels"] == {"tier": "a", "team": "x", keys.POOL: "workers", keys.CLASS: "default"}
    long = msgspec.structs.replace(
        subject, metadata=msgspec.structs.replace(subject.metadata, name="p" * 63)
    )
    assert len("karpenter-" + successors.attempt_name(long, "uid", 0)) == 63
    assert placement.group_name("prod") == "karpenter-6754af9632a2745e"


DELETING = {"deletionTimestamp": ago(1)}


def fine(name="a", ready=True, pods=(), **fields):
    return Member(claim(name, **fields), node(name, ready), pods)


def old(name="a", since=0, **fields):
    member = fine(name, conditions=[*JOINED, condition("Drifted", age=since)], **fields)
    return attrs.evolve(member, drift=FOUND)


def engaged(successor="new", drift=FOUND):
    reason = condition("DisruptionReason", message=f"replaced by {successor}")
    return Member(claim(conditions=[*JOINED, reason]), node(taints=[keys.DISRUPTED]), drift=drift)


def surge(revision="1/1/1", drift=None, seen_running=True, **fields):
    member = fine("new", annotations={keys.REPLACES: "uid-a", keys.REVISION: revision}, **fields)
    return attrs.evolve(member, drift=drift, seen_running=seen_running)


def decide(members, subject, **more):
    plan = plan_for(members, subject, **more)
    about_claims = [each for each in plan.findings if each.object.resource.kind == "NodeClaim"]
    return actions(plan), {f.object.key.name: f.reason for f in about_claims if not f.effect}


def created(plan):
    (body,) = (step.body for step in plan.steps if isinstance(step, Create))
    return body


def static(replicas, nodes="1", **more):
    return pool(replicas=replicas, budgets=[{"nodes": nodes}], **more)


BEGIN_A = ([("Begin", "a")], {})
WINDOW = [{"nodes": "0", "schedule": "0 8 * * *", "duration": "10h"}]
TERMINATING = fine("b", conditions=[*JOINED, "InstanceTerminating"], **DELETING)
JOB = [pod(annotations={KEEP: "true"}, ownerReferences=[wire.owned_by("Job", "j")])]


@pytest.mark.parametrize(
    ("members", "subject", "expected"),
    [
        ([fine()], static(1), ([], {})),
        ([old("a"), old("b", since=9)], static(2), ([("Begin", "b")], {"a": "Budget"})),
        ([fine(spec={"expireAfter": "59s"})], static(1), BEGIN_A),
        ([old()], pool(replicas=1, budgets=WINDOW), ([], {"a": "BudgetWindow"})),
        ([old(), fine("b", ready=False)], static(2), ([], {"a": "UnreadyNodes"})),
        ([old(), fine("b", **DELETING)], static(1), ([], {"a": "Budget"})),
        ([old(), TERMINATING], static(1), BEGIN_A),
        ([old(), TERMINATING], static(1, limits={"nodes": 2}), ([], {"a": "Limit"})),
        ([old(pods=JOB)], static(1), ([], {"a": "DoNotDisrupt"})),
        ([old(pods=JOB, spec={"terminationGracePeriod": "1h"})], static(1), BEGIN_A),
        ([old(annotations={PAUSED: "true"})], static(1), ([], {"a": "Paused"})),
        ([attrs.evolve(old(), drift=Drift("X", "", False))], static(1), ([], {"a": "Unconfirmed"})),
        ([old()], static(1, template=term(keys.TYPE, "In", "none")), ([], {"a": "NoFittingType"})),
        ([old(pods=[pod()]), fine("b")], static(1), ([("Remove", "b")], {"a": "AboveReplicas"})),
        ([fine(**DELETING)], static(3, limits={"nodes": 3}), (["Add", "Add"], {})),
        ([], pool(), ([], {})),
        ([engaged(), surge(conditions=["Launched"])], static(1), ([], {"a": "Replacing"})),
        ([engaged(), surge(ready=False)], static(1), ([], {"a": "Replacing"})),
        (
            [engaged(), surge(seen_running=False, creationTimestamp=ago(9999))],
            static(1),
            ([], {"a": "Unconfirmed"}),
        ),
        ([engaged(), surge()], static(1), ([("Finish", "a")], {})),
        ([engaged(drift=None), surge()], static(1), ([("CallOff", "a")], {})),
        ([old(), surge()], static(1), BEGIN_A),
    ],
)
def test_the_plan_for_a_pool(members, subject, expected):
    assert decide(members, subject) == expected


@pytest.mark.parametrize(
    ("limits", "pending", "held"), [({}, 5000, 0), ({"nodes": 250}, 250, 4750)]
)
def test_a_huge_pool_builds_one_pass_of_creates_and_counts_the_rest(limits, pending, held):
    plan = plan_for([], static(5000, limits=limits))
    found = [each for each in plan.render() if each.effect == "create"]
    assert len(actions(plan)) == MAX_STEPS
    assert sum(each.count for each in found if each.state == "pending") == pending
    assert sum(each.count for each in found if each.state == "held") == held


@pytest.mark.parametrize("members", [[], [fine("a"), fine("b")]])
def test_scaling_that_waits_for_the_class_is_not_pending(members):
    found = plan_for(members, static(1), node_class=node_class(ready="False")).render()
    assert [each.state for each in found if each.reason.startswith("Scale")] == ["held"]


def recording(*failed, generation=1, paused=False):
    text = RollFailures(generation, 1, failed, "why", paused).annotation()
    return static(1, meta={"annotations": {keys.ROLL: text}})


@pytest.mark.parametrize(
    ("members", "subject", "failed", "paused"),
    [
        ([engaged()], static(1), ("new",), False),
        ([engaged()], recording("new"), ("new",), False),
        ([engaged()], recording("x", "y"), ("x", "y", "new"), True),
        (
            [engaged(), surge(conditions=[], creationTimestamp=ago(1200))],
            static(1),
            ("new",),
            False,
        ),
        ([engaged(), surge(drift=FOUND)], static(1), ("new",), True),
        ([engaged(), surge("0/1/1", FOUND)], static(1), (), False),
        ([attrs.evolve(old(), node=node(taints=[keys.DISRUPTED]))], static(1), (), False),
        ([engaged(), surge()], recording("x", "y"), (), False),
        ([old()], recording("x", generation=0, paused=True), (), False),
    ],
)
def test_failures_are_counted_once_and_an_edit_or_a_success_clears_them(
    members, subject, failed, paused
):
    plan = plan_for(members, subject)
    annotations = dict(subject.annotations)
    for step in plan.steps:
        if step.reason == "AnnotationsOutdated":
            annotations |= step.changes["metadata"]["annotations"]
    text = annotations.get(keys.ROLL)
    record = msgspec.json.decode(text, type=RollFailures) if text else RollFailures(1, 1)
    assert (record.failed, record.paused, len(actions(plan))) == (failed, paused, 1)


@pytest.mark.parametrize(
    "subject", [recording("x", paused=True), static(1, meta={"annotations": {keys.ROLL: "{"}})]
)
def test_a_paused_or_unreadable_roll_starts_nothing(subject):
    assert decide([old()], subject) == ([], {"a": "RollHeld"})


def test_an_attempt_has_one_name_and_the_next_another():
    first, again = (created(plan_for([old()], static(1)))["metadata"]["name"] for _ in range(2))
    second = created(plan_for([old()], recording(first)))["metadata"]["name"]
    assert first == again != second


@pytest.mark.parametrize(
    ("template", "sold_out", "expected"),
    [
        (None, (), ["cpx32", "fsn1"]),
        (None, [("cpx32", "fsn1")], ["cx33", "fsn1"]),
        (term(keys.FAMILY, "In", "cx", "cax"), (), ["cx33", "fsn1"]),
    ],
)
def test_a_dynamic_pools_replacement_is_no_smaller(template, sold_out, expected):
    labels = {keys.TYPE: "cpx32", keys.ZONE: "fsn1"}
    big = old(labels=labels, status={"capacity": {"cpu": "4", "memory": "8Gi"}})
    both = node_class({"amd64": 1, "arm64": 2})
    body = created(
        plan_for([big], pool(template), sold_out=dict.fromkeys(sold_out, NOW), node_class=both)
    )
    assert [each["values"][0] for each in body["spec"]["requirements"][-2:]] == expected


def test_failed_launches_hold_a_pool_back_until_it_is_edited():
    history, failure = (
        History(600),
        readiness.false("NodeRegistrationHealthy", "RegistrationFailed", ""),
    )
    for name in "xy":
        assert history.of(pool().key).health is None
        made_from = {keys.REVISION: revisions.of(static(1), node_class())}
        history.record(claim(name, annotations=made_from), failure, NOW)
    launches = history.of(pool().key)
    assert launches.health == failure
    assert plan_for([], static(1), launches=launches).findings[-1].reason == "LaunchBackoff"
    assert decide([], static(2, meta={"generation": 2}), launches=launches)[0] == []
    assert decide([], static(1, labels={"a": "b"}), launches=launches)[0] == ["Add"]
    assert decide([], static(1), launches=launches, now=NOW + timedelta(seconds=10))[0] == ["Add"]
