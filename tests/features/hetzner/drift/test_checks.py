import pytest
from msgspec.structs import replace

from reconciler.features.hetzner.drift import checks
from reconciler.features.hetzner.drift.checks import CLEAN, UNKNOWN, Case
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import ClassStatus
from tests.features.hetzner.builders import claim, condition, node_class, pool, server

HIT = "drifted"
LAUNCHED = claim(conditions=["Launched"])
# Release 0.1.0 gave this hash to the template with `terminationGracePeriod: 0s`.
NO_GRACE = claim(annotations={keys.HASH: "7142139227195731090", keys.HASH_VERSION: "v3"})
MOVED = node_class({"amd64": 2})


def answers(skipped=(), **evidence):
    calm = {
        "claim": claim(),
        "pool": pool(),
        "pool_hash": ("1", "v3"),
        "node_class": node_class(),
        "server": server(),
        "catalogue": {"cx23"},
    }
    return checks.examine(Case(**calm | evidence), skipped)


def requiring(key, operator, *values):
    return pool({"requirements": [{"key": key, "operator": operator, "values": values}]})


def public(**net):
    return server(overrides={"public_net": net})


def with_digest(digest, opted_in="true", status="True", generation=1):
    meta = {"annotations": {keys.ROLL_ON_USER_DATA: opted_in}, "generation": generation}
    stored = condition("UserDataReady", status, message=digest, observedGeneration=1)
    return {
        "claim": claim(annotations={keys.USER_DATA: f"{'a' * 16}.{'1' * 32}"}),
        "node_class": replace(node_class(meta=meta), status=ClassStatus((stored,))),
    }


CHANGED = f"its digest is {'a' * 16}.{'2' * 32}"
CHECKS = {
    "NodePoolDrifted": [
        (HIT, {"pool_hash": ("2", "v3")}),
        (UNKNOWN, {"pool_hash": ("2", "v4")}),
        (UNKNOWN, {"pool_hash": None}),
        (CLEAN, {"claim": NO_GRACE, "pool": pool({"terminationGracePeriod": "0s"})}),
        (HIT, {"claim": NO_GRACE, "pool": pool({"terminationGracePeriod": "0s"}, {"a": "b"})}),
        (UNKNOWN, {"claim": claim(annotations={})}),
        (CLEAN, {"claim": claim(annotations={keys.HASH: "1-drifted", keys.HASH_VERSION: "v3"})}),
    ],
    "RequirementsDrifted": [
        (HIT, {"pool": requiring(keys.ARCH, "In", "arm64")}),
        (HIT, {"pool": requiring("absent", "Exists")}),
        (CLEAN, {"pool": requiring("absent", "NotIn", "x")}),
        *(
            row
            for key, true, other in (
                (keys.REGION, "nbg1", "fsn1"),
                (keys.CSI_LOCATION, "nbg1", "fsn1"),
                ("failure-domain.beta.kubernetes.io/region", "nbg1", "fsn1"),
                ("failure-domain.beta.kubernetes.io/zone", "nbg1", "fsn1"),
                ("beta.kubernetes.io/arch", "amd64", "arm64"),
                ("beta.kubernetes.io/instance-type", "cx23", "cx33"),
            )
            for row in (
                (CLEAN, {"pool": requiring(key, "In", true)}),
                (HIT, {"pool": requiring(key, "NotIn", true)}),
                # Release 0.1.0 copied such a label from the requirement, whatever it launched.
                (HIT, {"pool": requiring(key, "In", other), "claim": claim(labels={key: other})}),
                (CLEAN, {"pool": requiring(key, "In", true), "claim": claim(labels={key: other})}),
            )
        ),
        (CLEAN, {"pool": requiring("absent", "DoesNotExist")}),
        (
            CLEAN,
            {
                "pool": requiring(keys.FAMILY, "In", "cx"),
                "claim": claim(labels={keys.FAMILY: "cax"}),
            },
        ),
    ],
    "InstanceTypeNotFound": [
        (HIT, {"catalogue": {"cx33"}}),
        (HIT, {"node_class": node_class(locations=["hel1"])}),
        (UNKNOWN, {"catalogue": {"cx33"}, "settled": False}),
        (UNKNOWN, {"catalogue": None}),
        (UNKNOWN, {"catalogue": set()}),
    ],
    "ImageDrift": [
        (HIT, {"claim": claim(status={"imageID": "9"})}),
        (UNKNOWN, {"claim": claim(status={"imageID": ""})}),
        (UNKNOWN, {"server": server(image=404)}),
    ],
    "ImageSelectorDrift": [
        (HIT, {"node_class": MOVED, "matching": {2}}),
        (HIT, {"node_class": MOVED, "matching": {2}, "server": server(image=404)}),
        (CLEAN, {"node_class": MOVED, "matching": {1, 2}}),
        (UNKNOWN, {"node_class": MOVED, "matching": {3}}),
        (UNKNOWN, {"node_class": MOVED, "matching": None}),
        (UNKNOWN, {"node_class": node_class({}), "matching": {2}}),
        (UNKNOWN, {"node_class": node_class({"arm64": 2}), "matching": {2}}),
        (UNKNOWN, {"node_class": node_class({"amd64": 0}), "matching": {0}}),
    ],
    "NetworkDrift": [
        (HIT, {"server": server(networks=[8])}),
        (CLEAN, {"server": server(networks=[8, 7])}),
        (UNKNOWN, {"server": server(networks=[]), "claim": LAUNCHED}),
        (UNKNOWN, {"node_class": node_class(networkID=0)}),
    ],
    "FirewallDrift": [
        (HIT, {"node_class": node_class(firewallIDs=[1, 2]), "server": server(firewalls=[1])}),
        (CLEAN, {"node_class": node_class(firewallIDs=[1]), "server": server(firewalls=[1, 2])}),
        (
            CLEAN,
            {
                "node_class": node_class(firewallIDs=[1]),
                "server": public(firewalls=[{"id": 1, "status": "pending"}]),
            },
        ),
        (UNKNOWN, {"node_class": node_class(firewallIDs=[1]), "server": public()}),
        (UNKNOWN, {"node_class": node_class(firewallIDs=[1]), "claim": LAUNCHED}),
    ],
    **{
        f"PublicIPv{v}Drift": [
            (HIT, {"node_class": node_class(**{f"enablePublicIPv{v}": False})}),
            (HIT, {"server": server(**{f"ipv{v}": False})}),
            (
                CLEAN,
                {
                    "node_class": node_class(**{f"enablePublicIPv{v}": False}),
                    "server": server(**{f"ipv{v}": False}),
                },
            ),
            (UNKNOWN, {"server": public()}),
            (UNKNOWN, {"server": server(**{f"ipv{v}": False}), "claim": LAUNCHED}),
        ]
        for v in (4, 6)
    },
    "ServerTypeDrift": [
        (HIT, {"server": server(type="cx33")}),
        (UNKNOWN, {"claim": claim(labels={keys.TYPE: ""})}),
    ],
    "LocationDrift": [
        (HIT, {"server": server(location="hel1")}),
        (UNKNOWN, {"server": server(overrides={"location": None})}),
        (UNKNOWN, {"node_class": node_class(locations=[])}),
    ],
    "LabelsDrift": [
        (HIT, {"node_class": node_class(labels={"a": "1"})}),
        (HIT, {"node_class": node_class(labels={"a": "1"}), "server": server(labels={"a": "2"})}),
        (
            CLEAN,
            {
                "node_class": node_class(labels={"a": "1"}),
                "server": server(labels={"a": "1", "b": ""}),
            },
        ),
        (CLEAN, {"node_class": node_class(labels={keys.CLUSTER: "other"})}),
    ],
    "UserDataDrift": [
        (HIT, with_digest(CHANGED)),
        (CLEAN, with_digest(CHANGED.replace("2", "1"))),
        (CLEAN, with_digest(CHANGED, opted_in="false")),
        (CLEAN, with_digest(CHANGED) | {"claim": claim()}),
        (UNKNOWN, with_digest("Secret a/b cannot be read", status="False")),
        (UNKNOWN, with_digest(CHANGED, generation=2)),
        (UNKNOWN, with_digest(CHANGED.replace("a", "b"))),
        (UNKNOWN, with_digest(CHANGED) | {"node_class": None}),
    ],
}


@pytest.mark.parametrize(
    ("reason", "expected", "evidence"),
    [(reason, *row) for reason, rows in CHECKS.items() for row in rows],
)
def test_each_check(reason, expected, evidence):
    answer = answers(**evidence)[reason]
    assert (HIT if isinstance(answer, str) else answer) == expected


def test_a_matching_node_is_clean_in_every_check_and_they_run_in_order():
    assert list(answers().items()) == [(reason, CLEAN) for reason in CHECKS]


@pytest.mark.parametrize("missing", ["server", "node_class"])
def test_missing_evidence_is_unknown(missing):
    assert {answers(**{missing: None})[reason] for reason in checks.PROVIDER} == {UNKNOWN}


BARE = server(ipv4=False, ipv6=False)


@pytest.mark.parametrize(
    ("given", "recorded", "trusted", "expected"),
    [
        (answers(server=BARE), None, True, ("PublicIPv4Drift", True)),
        (answers(["PublicIPv4Drift"], server=BARE), None, True, ("PublicIPv6Drift", True)),
        (answers(server=BARE), None, False, None),
        (answers(server=BARE), "PublicIPv6Drift", False, ("PublicIPv6Drift", True)),
        (answers(server=None, pool_hash=("2", "v3")), None, False, ("NodePoolDrifted", True)),
        (answers(server=None), "NetworkDrift", False, ("NetworkDrift", False)),
        (answers(["NetworkDrift"], server=None), "NetworkDrift", False, None),
        (answers(), "FirewallDrift", True, None),
        (answers(server=None), "SomebodyElses", True, ("SomebodyElses", False)),
        (answers(), "SomebodyElses", True, None),
    ],
)
def test_a_first_hit_needs_trust_and_a_record_goes_only_when_clean(
    given, recorded, trusted, expected
):
    found = checks.conclude(given, recorded, trusted=trusted)
    assert (found and (found.reason, found.confirmed)) == expected
