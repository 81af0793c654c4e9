"""What the parts of a class and a pool mean: images, the hash, requirements, budgets, types."""

from datetime import timedelta
from decimal import Decimal

import attrs
import msgspec
import pytest

from fakes.hetzner import Project
from fakes.hetzner.fleet import CLASS_REF
from reconciler.features.hetzner.cloud import offerings
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import ServerType, TypeLocation
from reconciler.features.hetzner.drift import classes, images
from reconciler.features.hetzner.kinds import budgets, keys, poolhash, readiness, requirements
from reconciler.features.hetzner.kinds.specs import Budget, ImageSelector, Requirement, Template
from reconciler.features.hetzner.settings import HetznerSettings
from reconciler.features.hetzner.standalone.nodepool import pools
from reconciler.kube import quantities
from reconciler.settings import BadSettings, read
from tests.features.hetzner.builders import CATALOGUE, NOW, ago, claim, image, node_class, pool


@pytest.mark.parametrize(
    ("candidate", "matches"),
    [
        (image(labels={"k": "v"}), True),
        (image(labels={"k": "v"}, description="TALOS V1.9.0"), True),
        (image(), False),
        *(
            (image(labels={"k": "v"}, **wrong), False)
            for wrong in (
                {"description": "Talos v1.8"},
                {"description": "Ubuntu v1.9"},
                {"description": None},
                {"type": "system"},
                {"status": "creating"},
                {"architecture": "arm"},
                {"deleted": ago(1)},
                {"deprecated": ago(1)},
                {"deprecation": {"announced": ago(1)}},
            )
        ),
    ],
)
def test_which_images_match(candidate, matches):
    selector = ImageSelector("talos", " V1.9 ", {"k": "v"})
    assert images.matches(candidate, selector, "amd64") is matches


@pytest.mark.parametrize(("recorded", "resolved"), [(4, 4), (None, 3), (9, 3)])
def test_the_recorded_image_sticks_and_otherwise_the_latest_wins(recorded, resolved):
    assert images.resolve([image(2), image(3), image(4, age=9)], recorded) == resolved


DOWN = CloudError("down")
USER_DATA = readiness.true(classes.USER_DATA)
FACTS = classes.Facts({"amd64": [image(1), image(2)], "arm64": []}, True, {}, {}, ["nbg1", "fsn1"])


@pytest.mark.parametrize(
    ("spec", "facts", "reason", "resolved"),
    [
        ({}, {}, None, {"amd64": 1}),
        (
            {},
            {"matching": {"arm64": [image(5)], "amd64": [image(2)]}},
            None,
            {"amd64": 2, "arm64": 5},
        ),
        (
            {},
            {"matching": {"amd64": [image(2)], "arm64": DOWN}},
            "ImageResolutionFailed",
            {"amd64": 1},
        ),
        ({}, {"matching": {"amd64": [], "arm64": []}}, "ImageNotFound", {}),
        ({"imageSelector": {"family": "plan9"}}, {}, "ImageSelectorInvalid", {}),
        (
            {"imageSelector": {"family": "talos", "selector": {"a": "b,c"}}},
            {},
            "ImageSelectorInvalid",
            {},
        ),
        *(
            (spec, facts, reason, {"amd64": 1})
            for spec, facts, reason in (
                ({"networkID": 0}, {}, "NetworkIDMissing"),
                ({}, {"network": DOWN}, "NetworkLookupFailed"),
                ({}, {"network": False}, "NetworkNotFound"),
                ({"locations": []}, {}, "LocationsMissing"),
                ({}, {"firewalls": {1: False}, "ssh_keys": {2: False}}, "FirewallsNotFound"),
                ({}, {"ssh_keys": {2: False}}, "SSHKeysNotFound"),
                ({"locations": ["NBG1"]}, {}, "LocationsNotFound"),
                ({}, {"firewalls": {1: DOWN}}, "ResourceLookupFailed"),
                ({}, {"locations": DOWN}, "ResourceLookupFailed"),
                ({"labels": {"hetzner.cloud/a": "b"}}, {}, "LabelsInvalid"),
                ({"labels": {"x.hetzner.cloud/a": "b"}}, {}, None),
            )
        ),
    ],
)
def test_class_validation(spec, facts, reason, resolved):
    after = classes.validated(node_class(**spec), attrs.evolve(FACTS, **facts), USER_DATA, NOW)
    unmet = readiness.first_unmet(after.status.conditions, classes.DEPENDENTS)
    assert (unmet and unmet.reason, after.ready) == (reason, reason is None)
    assert list(after.images.items()) == list(resolved.items())


def test_ready_sums_up_its_dependents():
    def ready(*changes):
        return readiness.read(readiness.updated((), changes, 1, NOW, ("A", "B")), "Ready")[1:]

    assert ready(readiness.true("A"), readiness.true("B")) == ("True", "Ready", "")
    assert ready(readiness.true("A")) == ("Unknown", "ReconcilingDependents", "B=Unknown")
    assert ready(readiness.false("A", "X", "")) == (
        "False",
        "UnhealthyDependents",
        "A=False, B=Unknown",
    )
    deleted = classes.validated(
        node_class(meta={"deletionTimestamp": ago(1)}), FACTS, USER_DATA, NOW
    )
    assert readiness.read(deleted.status.conditions, "Ready")[1:3] == ("False", "Deleted")


EC2 = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
EKS = {
    "nodeClassRef": {"group": "eks.amazonaws.com", "kind": "NodeClass", "name": "default"},
    "expireAfter": "336h",
    "terminationGracePeriod": "24h0m0s",
}


def hashed(spec, **metadata):
    return poolhash.of(msgspec.convert({"metadata": metadata, "spec": spec}, Template))


def test_the_hash_equals_karpenters_from_real_clusters():
    assert hashed({"nodeClassRef": EC2, "expireAfter": "Never"}) == "17369979337536258260"
    assert hashed(EKS) == "4012513481623584108"
    critical = [{"key": "CriticalAddonsOnly", "effect": "NoSchedule"}]
    assert hashed(EKS | {"taints": critical}) == "4982684901400657622"
    monitoring = {
        "nodeClassRef": EC2 | {"name": "monitoring"},
        "expireAfter": "720h",
        "taints": [{"key": "dedicated", "value": "monitoring", "effect": "NoSchedule"}],
    }
    assert hashed(monitoring, labels={"work_type": "monitoring"}) == "3585001658261092566"


@pytest.mark.parametrize("zero", ["0s", "0h0m"])
def test_a_grace_period_of_zero_hashes_as_in_karpenter(zero):
    spec = {"nodeClassRef": CLASS_REF, "expireAfter": "Never", "terminationGracePeriod": zero}
    assert hashed(spec) == "16464539421712955167"


def test_empty_collections_count_in_the_hash_and_requirements_do_not():
    assert len({hashed(EKS), hashed(EKS | {"taints": []}), hashed(EKS, labels={})}) == 3
    assert hashed(EKS | {"requirements": [{"key": "a", "operator": "Exists"}]}) == hashed(EKS)
    timed = {"spec": {"taints": [{"key": "a", "effect": "NoExecute", "timeAdded": ago(1)}]}}
    assert not poolhash.is_reproducible(msgspec.convert(timed, Template))


@pytest.mark.parametrize(
    ("operator", "admitted"),
    [
        ("In", ["4"]),
        ("NotIn", [None, "3", "5", "x"]),
        ("Exists", ["3", "4", "5", "x"]),
        ("DoesNotExist", [None]),
        ("Gt", ["5"]),
        ("Gte", ["4", "5"]),
        ("Lt", ["3"]),
        ("Lte", ["3", "4"]),
    ],
)
def test_operators(operator, admitted):
    term = Requirement("k", operator, ("4",))
    assert [v for v in (None, "3", "4", "5", "x") if requirements.admits(term, v)] == admitted
    assert requirements.witness([term], "k") in admitted


def test_quantities():
    total = quantities.total([{"cpu": "500m", "memory": "1Gi"}, {"cpu": 2, "memory": "512Mi"}])
    assert {k: quantities.show(v) for k, v in total.items()} == {"cpu": "2500m", "memory": "1536Mi"}
    assert [quantities.parse(q) for q in ("1e3", "1k", "1E")] == [1000, 1000, Decimal(10**18)]
    with pytest.raises(ValueError, match="'4 GB' is not a quantity"):
        quantities.parse("4 GB")


@pytest.mark.parametrize(
    ("given", "nodes", "hours"),
    [
        ([], None, None),
        ([Budget()], 2, None),
        ([Budget("0%")], 0, None),
        ([Budget("5"), Budget("25%")], 3, None),
        ([Budget("0", reasons=("Empty",))], None, None),
        ([Budget("1", reasons=("Empty", "Drifted"))], 1, None),
        ([Budget("0", "0 8 * * mon-fri", "10h")], 0, 6),
        ([Budget("0", "0 12 * * *", "1h")], 0, 1),
        ([Budget("0", "0 11 * * *", "1h")], None, 23),
        ([Budget("0", "@daily", "13h"), Budget("4")], 0, 1),
        ([Budget("4"), Budget("9", "61 * * * *", "1h", ("Empty",))], 0, None),
        ([Budget("9", "* * * * * *", "1h")], 0, None),
        ([Budget("9", "@daily")], 0, None),
        ([Budget("9", "0 0 * * 7", "1h")], 0, None),
        ([Budget("3", "0 0 30 2 *", "1h")], 3, None),
        ([Budget("3", "0 0 2/2 * mon", "13h")], 3, 1),
    ],
)
def test_budgets_of_twelve_nodes_at_noon_on_a_monday(given, nodes, hours):
    allowed = budgets.allowed(given, 12, NOW)
    assert (allowed.nodes, allowed.until) == (nodes, hours and NOW + timedelta(hours=hours))


def first_choices(spec=None, catalogue=CATALOGUE, resolved=None, **class_spec):
    both = {"amd64": 1, "arm64": 2}
    ranked = offerings.ranked(
        catalogue, node_class(resolved or both, **class_spec), claim(spec=spec).spec
    )
    return [" ".join(each.pair) for each in ranked[:3]]


def test_the_cheapest_fitting_pair_comes_first():
    assert first_choices() == ["cx23 nbg1", "cx23 fsn1", "cax11 nbg1"]
    assert first_choices(locations=["hel1"]) == ["cx23 hel1", "cax11 hel1", "cx33 hel1"]
    assert first_choices(resolved={"arm64": 2})[0] == "cax11 nbg1"
    assert first_choices({"resources": {"requests": {"memory": "5Gi"}}})[0] == "cx33 nbg1"
    assert first_choices({"resources": {"requests": {"nvidia.com/gpu": 1}}}) == []
    dedicated = [{"key": keys.FAMILY, "operator": "In", "values": ["ccx"]}]
    assert first_choices({"requirements": dedicated}) == ["ccx13 nbg1", "ccx13 fsn1"]


@pytest.mark.parametrize(
    ("key", "value", "first"),
    [
        (keys.REGION, "fsn1", "cx23 fsn1"),
        (keys.CSI_LOCATION, "fsn1", "cx23 fsn1"),
        ("failure-domain.beta.kubernetes.io/zone", "fsn1", "cx23 fsn1"),
        ("beta.kubernetes.io/instance-type", "cx33", "cx33 nbg1"),
        ("beta.kubernetes.io/arch", "arm64", "cax11 nbg1"),
        ("beta.kubernetes.io/os", "linux", "cx23 nbg1"),
        ("beta.kubernetes.io/os", "windows", None),
    ],
)
def test_a_requirement_on_any_key_of_a_fact_chooses_the_server(key, value, first):
    terms = [{"key": key, "operator": "In", "values": [value]}]
    assert next(iter(first_choices({"requirements": terms})), None) == first


@pytest.mark.parametrize(
    ("key", "operator", "labels", "valid"),
    [
        ("topology.kubernetes.io/rack", "In", {}, False),
        ("topology.k8s.io/switch", "Exists", {}, False),
        ("kubernetes.io/rack", "In", {}, False),
        ("node.kubernetes.io/windows-build", "In", {}, False),
        ("topology.kubernetes.io/rack", "NotIn", {}, True),
        ("topology.kubernetes.io/rack", "In", {"topology.kubernetes.io/rack": "a"}, True),
        ("node-role.kubernetes.io/worker", "In", {}, True),
        ("team.node-restriction.kubernetes.io/name", "In", {}, True),
        ("notkubernetes.io/rack", "In", {}, True),
        (keys.REGION, "In", {}, True),
    ],
)
def test_a_fact_that_would_have_to_be_invented_makes_the_pool_invalid(key, operator, labels, valid):
    terms = [{"key": key, "operator": operator, "values": ["a"]}]
    validated, _ = pools.conditions_of(pool({"requirements": terms}, labels), node_class(), NOW)
    assert (validated.holds, key in validated.message) == (valid, not valid)


@pytest.mark.parametrize(("seconds_left", "first"), [(1, "cx23 nbg1"), (-1, "cx23 fsn1")])
def test_a_type_is_on_sale_in_a_location_until_it_is_retired_there(seconds_left, first):
    kind = Project().server_types["cx23"]
    kind.unavailable_after["nbg1"] = NOW.timestamp() + seconds_left
    catalogue = offerings.without_retired([msgspec.convert(kind.wire(), ServerType)], NOW)
    assert first_choices(None, catalogue)[0] == first


def test_an_unavailable_pair_goes_last_and_a_price_alone_is_no_offer():
    scarce = msgspec.structs.replace(CATALOGUE[0], locations=(TypeLocation("nbg1", False),))
    assert first_choices(None, [scarce, CATALOGUE[1]]) == ["cx33 nbg1", "cx33 fsn1", "cx23 nbg1"]


@pytest.mark.parametrize(
    "wrong",
    [
        {"HCLOUD_TOKEN": ""},
        {"HCLOUD_TOKEN_FILE": "/no/such/file", "HCLOUD_TOKEN": ""},
        {"CLUSTER_NAME": ""},
        {"CLUSTER_NAME": "a,b"},
        {"HCLOUD_ENDPOINT": "localhost"},
        {"RECONCILER_HETZNER_POLL": "5"},
        {"RECONCILER_HETZNER_SKIP_CHECKS": "imagedrift,Typo"},
        {"RECONCILER_HETZNER_RIVAL_LEASE": ""},
        {"RECONCILER_HETZNER_RIVAL_LEASE": "karpenter"},
    ],
)
def test_a_wrong_setting_is_named(wrong):
    env = {
        "RECONCILER_HETZNER": "Standalone",
        "HCLOUD_TOKEN": "hush",
        "CLUSTER_NAME": "prod",
        "RECONCILER_HETZNER_RIVAL_LEASE": "none",
    }
    assert "hush" not in repr(read(HetznerSettings, env))
    with pytest.raises(BadSettings) as caught:
        read(HetznerSettings, env | wrong)
    (problem,) = caught.value.problems
    assert problem.startswith(next(iter(wrong)))
