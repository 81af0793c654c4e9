"""Objects of every shape, up to what the API server stores, cost little and say little.

The sandboxes and Hetzner features have tests of their own for this.
"""

import contextlib
import json
import random
from datetime import UTC, datetime

import msgspec
import pytest

from reconciler.features.hypervisors import decisions as hypervisors
from reconciler.features.hypervisors import views as hypervisor_views
from reconciler.features.policy_hold import decisions as policy_hold
from reconciler.features.policy_hold import holders
from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import FINALIZER, OPT_IN, Pod, PodSpec, Policy
from reconciler.features.snapshot_cpu.classes import Classes
from reconciler.features.snapshot_cpu.classmap import decisions as class_map
from reconciler.features.teardown import bundle
from reconciler.features.teardown import decisions as teardown
from reconciler.features.teardown.settings import BUNDLE, TeardownSettings
from reconciler.features.teardown.snapshot import Snapshot, Stored
from reconciler.features.teardown.views import HiveConfig
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import Meta
from reconciler.kube.selectors import MAX_SIZE, Requirement, Selector
from reconciler.kube.views import ConfigMap
from reconciler.settings import read
from tests.work import STALL, LineCounter

NOW = datetime(2024, 1, 1, tzinfo=UTC)
OBJECT_BYTES, CONFIG_MAP_BYTES, ANNOTATION_BYTES = 3 * 2**19, 2**20, 2**18
SEEDS = pytest.mark.parametrize("seed", range(8))


def words(seed, size):
    """Distinct words that fill `size` bytes of JSON: many short ones, or a few long ones."""
    dice = random.Random(seed)
    length = dice.choice([4, 4, 20, 63, 5000])
    size = size if seed % 2 == 0 else dice.randrange(size)
    return [f"{number:x}".rjust(length, "w") for number in range(size // (length + 3))]


@contextlib.contextmanager
def brief():
    with LineCounter() as work:
        yield
    assert work.lines < STALL


def assert_readable(findings, most):
    assert 0 < len(findings) <= most
    assert max(len(each.message) for each in findings) < 4096


@SEEDS
def test_a_nodes_annotations(seed):
    text = ",".join(words(seed, ANNOTATION_BYTES // 2))
    annotations = {hypervisor_views.AGGREGATES: text, hypervisor_views.CUSTOM_TRAITS: text}
    spec = hypervisor_views.HypervisorSpec(tuple(words(seed + 1, OBJECT_BYTES)))
    for hypervisor in (None, hypervisor_views.Hypervisor(Meta("a"), spec)):
        node = hypervisor_views.Node(Meta("a", annotations=annotations))
        seen = hypervisors.Snapshot(
            node=node, hypervisor=hypervisor, label_keys=(), agents=None, now=NOW
        )
        with brief():
            found = hypervisors.decide(seen).render()
        assert_readable(found, 1)


@SEEDS
def test_the_class_config_map(seed):
    dice = random.Random(seed)
    names = words(seed, CONFIG_MAP_BYTES // 2)
    data = {name[-253:]: dice.choice(["A", "-", name]) for name in names}
    seen = class_map.Snapshot(
        class_map=ConfigMap(Meta("classes"), data), classes=Classes({}, data), nodes=set(names[:9])
    )
    with brief():
        plan = class_map.decide(seen)
        found = plan.render()
    assert_readable(found, 202)
    assert len(plan.events) <= 101


@SEEDS
@pytest.mark.parametrize("size", [MAX_SIZE * 6, OBJECT_BYTES])
def test_a_policys_selector_over_many_pods(seed, size):
    many = [word[-63:] for word in words(seed, size)]
    terms = [{"key": "app", "operator": "NotIn", "values": many or ["none"]}]
    if seed % 4 < 2:
        terms = [{"key": word, "operator": "DoesNotExist"} for word in many[: OBJECT_BYTES // 45]]
    metadata = {"name": "p", "labels": {OPT_IN: "true"}, "finalizers": [FINALIZER]}
    metadata["deletionTimestamp"] = NOW.isoformat()
    body = {"metadata": metadata, "spec": {"podSelector": {"matchExpressions": terms}}}
    policy, limits = msgspec.convert(body, Policy), read(HoldSettings, {})
    pods = [Pod(Meta(f"p{n}", labels={"app": "web"}), PodSpec("node")) for n in range(5000)]
    with brief():
        candidates = holders.candidates(holders.selectors(policy, {}), pods)
        holding = list(holders.holders(candidates, NOW, NOW, limits))
        seen = policy_hold.Snapshot(
            policy=policy,
            namespace=None,
            own_namespace="x",
            settings=limits,
            now=NOW,
            holders=holding,
        )
        found = policy_hold.decide(seen).render()
    assert len(holding) == len(pods)
    assert_readable(found, 3)


@SEEDS
def test_a_selector_matches_as_its_terms_do(seed):
    dice, values = random.Random(seed), ["1", "2", "3", "x"]

    def term():
        operator = dice.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        chosen = dice.sample(values, 2) if "In" in operator else ["2"] * (len(operator) == 2)
        return Requirement(dice.choice("ab"), operator, tuple(chosen))

    for _ in range(500):
        terms = tuple(term() for _ in range(dice.randrange(4)))
        labels = {key: dice.choice(values) for key in dice.sample("abc", dice.randrange(4))}
        assert Selector(terms).matches(labels) == all(each.matches(labels) for each in terms)


def write_bundle(folder, count, text):
    objects = (
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": f"m{n}"},
            "data": {"k": text},
        }
        for n in range(count)
    )
    (folder / "all.json").write_text("\n".join(map(json.dumps, objects)))


@SEEDS
def test_a_bundle_is_parsed_once_and_decided_quickly(seed, tmp_path):
    count = random.Random(seed).choice([1, 30, bundle.MAX_OBJECTS])
    write_bundle(tmp_path, count, "x" * (bundle.MAX_BYTES // count - 200))
    config = HiveConfig(Meta("hive"))
    items = bundle.load(tmp_path, config)
    with brief():
        assert bundle.load(tmp_path, config) is items
        seen = Snapshot(
            stored=Stored(config=config, labelled=[], operators=[], successor=None),
            settings=read(TeardownSettings, {BUNDLE: str(tmp_path)}),
            now=NOW,
            items=items,
            applied=dict.fromkeys(item.ref for item in items),
        )
        found = teardown.decide(seen).render()
    assert_readable(found, count + 2)


@pytest.mark.parametrize(
    ("count", "length", "limit"),
    [(bundle.MAX_OBJECTS + 1, 1, "1000 objects"), (5, 2**20, "4 MiB")],
)
def test_a_bundle_past_a_limit_is_refused(count, length, limit, tmp_path):
    write_bundle(tmp_path, count, "x" * length)
    with pytest.raises(BadManifest, match=f"over the limit of {limit}"):
        bundle.load(tmp_path, HiveConfig(Meta("hive")))
