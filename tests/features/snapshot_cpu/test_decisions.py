import msgspec
import pytest

from reconciler.features.snapshot_cpu.classes import Classes, is_wake, refusal
from reconciler.features.snapshot_cpu.gates import Enforcement, Rule, Webhook
from reconciler.features.snapshot_cpu.node.decisions import Snapshot, decide
from reconciler.features.snapshot_cpu.settings import SnapshotSettings
from reconciler.features.snapshot_cpu.views import CLASS, HIBERNATE, TAINT, Node, Pod
from reconciler.kube.objects import Key, Meta
from reconciler.kube.views import ConfigMap
from reconciler.settings import BadSettings, read

OTHER = {"key": "other", "effect": "NoExecute", "timeAdded": "2024-01-01T00:00:00Z"}
REQUIRES = 'pod ns/vm requires snapshot compatibility class "P" but node n '


def pod(cpu_class="P", phase="Running", **metadata):
    spec = {"nodeSelector": {} if cpu_class is None else {CLASS: cpu_class}}
    metadata = {"name": "vm", "namespace": "ns", **metadata}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": {"phase": phase}}, Pod)


def node(label=None, taints=(), name="n"):
    metadata = {"name": name, "labels": {} if label is None else {CLASS: label}}
    return msgspec.convert({"metadata": metadata, "spec": {"taints": taints}}, Node)


@pytest.mark.parametrize(
    ("subject", "node_class", "expected"),
    [
        (pod(phase="Succeeded"), "N", None),
        (pod(phase="Failed"), "", None),
        (pod(None), "N", None),
        (pod(""), "N", None),
        (pod(None, labels={CLASS: "P"}, annotations={CLASS: "P"}), "N", None),
        (pod(), "P", None),
        (pod(), "", REQUIRES + "is unclassified"),
        (pod(), "p", REQUIRES + 'provides "p"'),
        *(
            (judged, "N", REQUIRES + 'provides "N"')
            for judged in (
                pod(phase="Pending"),
                pod(phase="Unknown"),
                pod(annotations={HIBERNATE: "true"}),
                pod(annotations={"vm.cocoonstack.io/lifecycle-state": "failed"}),
                pod(deletionTimestamp="2024-01-01T00:00:00Z"),
            )
        ),
    ],
)
def test_only_a_finished_or_matching_pod_is_allowed(subject, node_class, expected):
    assert refusal(subject, "n", node_class) == expected


@pytest.mark.parametrize("old", ["true", "True", "false", None])
@pytest.mark.parametrize("new", ["true", "True", "", None])
def test_a_wake_leaves_exactly_true(old, new):
    before, after = (pod(annotations={} if x is None else {HIBERNATE: x}) for x in (old, new))
    wakes = [("true", "True"), ("true", ""), ("true", None)]
    assert is_wake(before, after) == ((old, new) in wakes)


@pytest.mark.parametrize(
    ("variable", "fleet", "label", "expected"),
    [
        ("V", "F", "L", "V"),
        ("", "F", "L", ""),
        ("V", "-bad", "L", "V"),
        (None, "F", "L", "F"),
        (None, "", "L", ""),
        (None, "x" * 63, None, "x" * 63),
        *((None, bad, "L", "L") for bad in ("x" * 64, " F", "F\n", "F-", "é")),
        (None, None, "L", "L"),
        (None, None, None, ""),
    ],
)
def test_the_first_valid_source_gives_the_class(variable, fleet, label, expected):
    classes = Classes(*({} if each is None else {"n": each} for each in (variable, fleet)))
    assert classes.of("n", node(label)) == expected


def relabel(value):
    return {"metadata": {"labels": {CLASS: value}}}


def taints(*wanted):
    return {"spec": {"taints": wanted}}


@pytest.mark.parametrize(
    ("present", "entry", "pods", "patch", "held"),
    [
        (node("N"), "N", [pod()], {}, False),
        (node("N", [OTHER, TAINT]), "N", [pod()], taints(OTHER), False),
        (node(), "N", [], relabel("N"), False),
        (node(), "P", [pod()], relabel("P"), False),
        (node("P"), "", [pod(None)], relabel(None), False),
        (node(""), "", [], relabel(None), False),
        (node(), "", [pod()], {}, False),
        (node("P", [TAINT]), "N", [pod(phase="Failed")], relabel("N") | taints(), False),
        (node("P", [OTHER]), "N", [pod()], taints(OTHER, TAINT), True),
        (node("P"), "", [pod()], taints(TAINT), True),
        (node("P", [TAINT]), "N", [pod()], {}, True),
        (node("P", [TAINT]), "not valid", [], {}, False),
        (node("N", [TAINT]), None, [pod()], taints(), False),
    ],
)
def test_a_node_is_relabelled_or_held(present, entry, pods, patch, held):
    data = {} if entry is None else {"n": entry}
    class_map = ConfigMap(Meta("classes"), data) if data else None
    plan = decide(
        Snapshot(node=present, classes=Classes({}, data), class_map=class_map, bound=pods)
    )
    assert [step.changes for step in plan.steps] == ([patch] if patch else [])
    assert ["ns/vm" in each.message for each in plan.findings if each.state == "held"] == [
        True
    ] * held


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, {}),
        ({"VK_NODE_NAME": "n"}, {"n": ""}),
        ({"VK_SNAPSHOT_CPU_CLASS": "A"}, {"cocoon-pool": "A"}),
        ({"VK_NODE_NAME": "n", "VK_SNAPSHOT_CPU_CLASS": "A"}, {"n": "A"}),
    ],
)
def test_the_variables_configure_one_node(env, expected):
    assert read(SnapshotSettings, env).by_variable == expected


def test_only_the_service_needs_a_certificate():
    env = {"RECONCILER_SNAPSHOT_CPU_WEBHOOK_ADDRESS": ":9443"}
    assert read(SnapshotSettings, env, serving=False).webhook_address.port == 9443
    with pytest.raises(BadSettings, match=r"^RECONCILER_SNAPSHOT_CPU_WEBHOOK_CERT_DIR"):
        read(SnapshotSettings, env)


OURS, ANOTHER = Key("ns", "classes"), Key("elsewhere", "classes")
EVERY = ["listed", "overridden", "labelled"]


@pytest.mark.parametrize(
    ("gates", "expected"),
    [
        (Enforcement(), EVERY),
        (Enforcement((Webhook(rules=(Rule(("pods",)),)),)), []),
        (Enforcement((Webhook(rules=(Rule(("bindings",)),)),)), EVERY),
        (Enforcement((), frozenset([OURS])), ["overridden", "labelled"]),
        (Enforcement((), frozenset([ANOTHER])), EVERY),
    ],
)
def test_a_policy_covers_only_what_its_config_map_decides(gates, expected):
    classes = Classes({"overridden": "V"}, {"listed": "A", "overridden": "A", "cleared": ""})
    nodes = [*(node("L", name=name) for name in (*EVERY, "cleared")), node(name="plain")]
    assert [each.name for each in gates.left_open(nodes, classes, OURS)] == expected
