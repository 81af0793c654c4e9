from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from reconciler.features.policy_hold import decisions, evidence, holders
from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import FINALIZER, OPT_IN, Pod, Policy
from reconciler.kube.objects import Key, Meta, Object, Owner
from reconciler.kube.views import Namespace
from reconciler.settings import read

LIMITS = read(HoldSettings, {})
DELETED = datetime(2024, 1, 1, tzinfo=UTC)
YES = {OPT_IN: "true"}


def at(seconds):
    return DELETED + timedelta(seconds=seconds)


def policy(selector=None, **metadata):
    metadata = {"name": "p", "namespace": "ns", **metadata}
    return msgspec.convert({"metadata": metadata, "spec": {"podSelector": selector or {}}}, Policy)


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
        (policy(labels=YES, deletionTimestamp=DELETED, finalizers=[FINALIZER]), {}, True),
        (policy(deletionTimestamp=DELETED, finalizers=[FINALIZER]), {}, False),
    ],
)
def test_who_has_the_finalizer(subject, namespace_labels, expected):
    namespace = Namespace(Meta("ns", labels=namespace_labels))
    snapshot = decisions.Snapshot(
        policy=subject, namespace=namespace, own_namespace="own", limits=LIMITS, now=DELETED
    )
    assert snapshot.wants_finalizer == expected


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
        ({}, pod(namespace="other"), False),
        ({}, pod(spec={"nodeName": ""}), False),
        ({}, pod(spec={"hostNetwork": True}), False),
        ({}, pod("Pending"), True),
        ({}, pod("Succeeded"), False),
        ({}, pod("Failed"), False),
    ],
)
def test_who_is_a_candidate(selector, subject, expected):
    assert holders.candidates(policy(selector), [subject]) == [subject] * expected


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
