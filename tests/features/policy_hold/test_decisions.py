from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from reconciler.features.policy_hold import decisions, evidence, holders, stand_ins
from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import DELETED_AT, FINALIZER, OPT_IN, Pod, Policy
from reconciler.kube.objects import Key, Meta, Object, Owner
from reconciler.kube.views import Namespace
from reconciler.settings import read

LIMITS = read(HoldSettings, {})
DELETED = datetime(2024, 1, 1, tzinfo=UTC)
YES = {OPT_IN: "true"}


def at(seconds):
    return DELETED + timedelta(seconds=seconds)


def policy(selector=None, rules=None, **metadata):
    metadata = {"name": "p", "namespace": "ns", "uid": "12345678-90", **metadata}
    spec = {"podSelector": selector or {}, **(rules or {})}
    return msgspec.convert({"metadata": metadata, "spec": spec}, Policy)


def decide(subject, namespace_labels=YES, *, terminating=False, now=1, env=None, **more):
    meta = Meta("ns", labels=namespace_labels, deletion_timestamp=DELETED if terminating else None)
    return decisions.decide(
        decisions.Snapshot(
            policy=subject,
            namespace=Namespace(meta),
            own_namespace="own",
            settings=read(HoldSettings, env or {}),
            now=at(now),
            **more,
        )
    )


def kinds(plan):
    return [type(step).__name__ for step in plan.steps]


def pod(phase="Running", spec=None, **metadata):
    body = {
        "metadata": {"name": "web", "namespace": "ns", "labels": {"app": "web"}, **metadata},
        "spec": {"nodeName": "n", **(spec or {})},
        "status": {"phase": phase},
    }
    return msgspec.convert(body, Pod)


@pytest.mark.parametrize(
    ("subject", "namespace_labels", "expected"),
    [
        (policy(), {}, False),
        (policy(labels=YES), {}, True),
        (policy(), YES, True),
        (policy(labels={OPT_IN: "false"}), YES, True),
        (policy(labels={OPT_IN: "True"}), {}, False),
        (policy(labels=YES, namespace="own"), YES, False),
        (policy(labels=YES, deletionTimestamp=DELETED), {}, False),
    ],
)
def test_who_gets_the_finalizer(subject, namespace_labels, expected):
    assert kinds(decide(subject, namespace_labels)) == ["AddFinalizer"] * expected


@pytest.mark.parametrize(
    ("subject", "namespace_labels", "expected"),
    [
        (policy(), {}, True),
        (policy(), {OPT_IN: "false"}, False),
        (policy(labels=YES), {OPT_IN: "false"}, True),
        (policy(namespace="own"), {}, False),
    ],
)
def test_a_selector_opts_in_every_namespace_but_ours(subject, namespace_labels, expected):
    env = {"RECONCILER_POLICY_HOLD_NAMESPACE_SELECTOR": f"{OPT_IN}!=false"}
    plan = decide(subject, namespace_labels, env=env)
    assert (kinds(plan), list(plan.findings)) == (["AddFinalizer"] * expected, [])


GUARDED = {"finalizers": [FINALIZER]}
ORIGINAL = policy(deletionTimestamp=DELETED, **GUARDED)
HELD = {"holders": [holders.Holder(Key("ns", "web"), "terminating", None)]}


def stand_in(**metadata):
    body = stand_ins.body_for(ORIGINAL, DELETED)
    body["metadata"] |= {"creationTimestamp": at(1), **metadata}
    return msgspec.convert(body, Policy)


HAND_OVER, RELEASE, END = (
    ["Create", "RemoveFinalizer"],
    ["RemoveFinalizer"],
    ["RemoveFinalizer", "Delete"],
)


@pytest.mark.parametrize(
    ("subject", "context", "steps", "held"),
    [
        (ORIGINAL, HELD, HAND_OVER, True),
        (ORIGINAL, {"unread": "no answer"}, HAND_OVER, True),
        (ORIGINAL, HELD | {"counterpart": stand_in()}, RELEASE, True),
        (ORIGINAL, HELD | {"counterpart": stand_in(deletionTimestamp=at(1))}, [], True),
        (ORIGINAL, HELD | {"counterpart": stand_in(labels={})}, [], True),
        (ORIGINAL, HELD | {"terminating": True}, [], True),
        (ORIGINAL, {}, RELEASE, False),
        (ORIGINAL, HELD | {"now": 600}, RELEASE, False),
        (ORIGINAL, HELD | {"namespace_labels": {}}, RELEASE, False),
        (stand_in(), HELD, [], True),
        (stand_in(), {"unread": "no answer"}, [], True),
        (stand_in(finalizers=[]), HELD, ["AddFinalizer"], True),
        (stand_in(), {}, END, False),
        (stand_in(finalizers=[]), {}, ["Delete"], False),
        (stand_in(), HELD | {"now": 599}, [], True),
        (stand_in(), HELD | {"now": 600}, END, False),
        (stand_in(), HELD | {"namespace_labels": {}}, END, False),
        (stand_in(), HELD | {"counterpart": policy(**GUARDED)}, END, False),
        (stand_in(), HELD | {"counterpart": policy()}, [], True),
        (stand_in(), HELD | {"counterpart": ORIGINAL}, [], True),
        (stand_in(), HELD | {"counterpart": policy(rules={"egress": [{}]}, **GUARDED)}, [], True),
        (stand_in(deletionTimestamp=at(1)), HELD, RELEASE, False),
        (stand_in(deletionTimestamp=at(1)), HELD | {"terminating": True}, [], True),
        (stand_in(name="restored-from-a-copy"), {}, [], False),
    ],
)
def test_the_rules_are_held_and_not_the_name(subject, context, steps, held):
    plan = decide(subject, **context)
    assert (kinds(plan), bool(plan.findings), plan.recheck is not None) == (steps, held, held)


@pytest.mark.parametrize("edited", ["2099-01-01T00:00:00Z", "2024-01-01T00:00:00", "soon"])
def test_an_edit_of_a_stand_in_cannot_put_off_the_cap(edited):
    subject = stand_in(annotations=stand_in().annotations | {DELETED_AT: edited})
    assert kinds(decide(subject, now=601, **HELD)) == END


@pytest.mark.parametrize(("written", "lost"), [(-5, False), (0, False), (1, True)])
def test_a_write_after_the_deletion_is_reported_as_lost(written, lost):
    subject = policy(deletionTimestamp=DELETED, managedFields=[{"time": at(written)}], **GUARDED)
    for context in (HELD, {}):
        assert ("PolicyWriteLost" in [e.reason for e in decide(subject, **context).events]) == lost


def term(operator, *values, key="app"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("selector", "subject", "expected"),
    [
        ({}, pod(labels={}), True),
        ({"matchLabels": {"app": "web"}}, pod(), True),
        ({"matchLabels": {"app": "db"}}, pod(), False),
        (term("In", "db", "web"), pod(), True),
        (term("NotIn", "web"), pod(), False),
        (term("NotIn", "x", key="tier"), pod(), True),
        (term("Exists"), pod(), True),
        (term("DoesNotExist"), pod(), False),
        (term("NotIn", "no label value"), pod(), True),
        ({}, pod(spec={"nodeName": ""}), False),
        ({}, pod(spec={"hostNetwork": True}), False),
        ({}, pod("Pending"), True),
        ({}, pod("Succeeded"), False),
        ({}, pod("Failed"), False),
    ],
)
def test_who_is_a_candidate(selector, subject, expected):
    needing = holders.selectors(policy(selector), {})
    assert holders.candidates(needing, [subject]) == [subject] * expected


WEB, DB = ({"matchLabels": {"app": name}} for name in ("web", "db"))
HERE, ELSEWHERE = ({"matchLabels": {"team": name}} for name in ("ours", "theirs"))


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({}, False),
        ({"ingress": [{"from": [{"podSelector": WEB}]}]}, True),
        ({"egress": [{"to": [{"podSelector": WEB}]}]}, True),
        ({"ingress": [{"from": [{"podSelector": DB}]}]}, False),
        ({"ingress": [{"from": [{"podSelector": WEB, "namespaceSelector": HERE}]}]}, True),
        ({"ingress": [{"from": [{"podSelector": WEB, "namespaceSelector": ELSEWHERE}]}]}, False),
        ({"ingress": [{"from": [{"namespaceSelector": {}}]}]}, True),
        ({"ingress": [{"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]}]}, False),
        ({"ingress": [{"ports": [{"port": 5432}]}]}, True),
        ({"egress": [{"ports": [{"port": 53}]}]}, False),
        ({"ingress": [{"from": [{"podSelector": DB}] * 33}]}, True),
    ],
)
def test_a_peer_of_the_database_is_a_candidate_too(rules, expected):
    needing = holders.selectors(policy(DB, rules), HERE["matchLabels"])
    assert holders.candidates(needing, [pod()]) == [pod()] * expected


TERMINATING = {"namespace_terminating": True}
ABANDONED = {"abandoned": {Key("ns", "web")}}


@pytest.mark.parametrize(
    ("subject", "now", "context", "until"),
    [
        (pod(), 9, {}, [at(10)]),
        (pod(), 10, {}, []),
        (pod(), 500, TERMINATING, [None]),
        (pod(), 500, ABANDONED, [None]),
        (pod(name="other"), 500, ABANDONED, []),
        (pod(deletionTimestamp=at(100)), 129, {}, [at(130)]),
        (pod(deletionTimestamp=at(100)), 130, TERMINATING | ABANDONED, []),
        (pod(deletionTimestamp=at(-100)), 1, {}, []),
    ],
)
def test_how_long_a_candidate_holds(subject, now, context, until):
    found = holders.holders([subject], DELETED, at(now), LIMITS, **context)
    assert [each.until for each in found] == until


def test_the_cap_counts_from_the_deletion():
    assert holders.seconds_to_cap(DELETED, at(590), LIMITS) == 10


def owned(name, kind=None, owner="", version="apps/v1", controller=True, **metadata):
    owners = (Owner(version, kind, owner, f"uid-{owner}", controller),) if kind else ()
    return Object(Meta(name, "ns", **{"uid": f"uid-{name}", **metadata}, owner_references=owners))


SET = owned("set", "Deployment", "app")


@pytest.mark.parametrize(
    ("subject", "cluster", "expected"),
    [
        (owned("pod"), [], False),
        (owned("pod", "ReplicaSet", "set"), [SET, owned("app")], False),
        (owned("pod", "ReplicaSet", "set"), [SET], True),
        (owned("pod", "ReplicaSet", "set"), [SET, owned("app", uid="new")], True),
        (owned("pod", "ReplicaSet", "set"), [SET, owned("app", deletion_timestamp=DELETED)], True),
        (owned("pod", "ReplicaSet", "set"), [owned("set", "ReplicaSet", "set")], False),
        (owned("pod", "StatefulSet", "set"), [], True),
        (owned("pod", "DaemonSet", "set"), [], True),
        (owned("pod", "Job", "set", "batch/v1"), [], True),
        (owned("pod", "StatefulSet", "set", "apps.example.com/v1"), [], False),
        (owned("pod", "ReplicaSet", "set", controller=False), [], False),
    ],
)
async def test_a_pod_is_abandoned_when_a_controller_above_it_is_going(subject, cluster, expected):
    class Api:
        async def get(self, _view, key):
            return next((each for each in cluster if each.key == key), None)

    assert await evidence.is_abandoned(Api(), subject, {}) == expected
