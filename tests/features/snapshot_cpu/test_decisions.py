from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from reconciler.features.snapshot_cpu import rules
from reconciler.features.snapshot_cpu.classes import Classes, complaint, is_wake, refusal
from reconciler.features.snapshot_cpu.gates import Enforcement, ParamRef, Rule, Webhook
from reconciler.features.snapshot_cpu.node.decisions import Snapshot, decide
from reconciler.features.snapshot_cpu.params import decisions as params
from reconciler.features.snapshot_cpu.settings import SnapshotSettings
from reconciler.features.snapshot_cpu.views import CLASS, HIBERNATE, TAINT, Node, Params, Pod
from reconciler.kube.objects import Meta, timestamp
from reconciler.kube.views import ConfigMap
from reconciler.settings import BadSettings, read

OTHER = {"key": "other", "effect": "NoExecute", "timeAdded": "2024-01-01T00:00:00Z"}
NOW = datetime(2024, 1, 1, tzinfo=UTC)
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
    assert classes.eventual(node(label)) == expected


def rules_of(text):
    return rules.of(ConfigMap(Meta("rules"), {"rules": text}))


FIRST = "- {selector: 'model=85,!gpu', class: A}\n"


@pytest.mark.parametrize(
    ("text", "labels", "expected"),
    [
        (FIRST + "- {selector: model, class: B}", {"model": "85"}, "A"),
        (FIRST + "- {selector: model, class: B}", {"model": "85", "gpu": ""}, "B"),
        (FIRST, {"model": "106"}, None),
        (FIRST + "- {selector: '', class: ''}", {}, ""),
        ('[{"selector": "model>100", "class": "B"}]', {"model": "106"}, "B"),
        ("# None yet.\n", {}, None),
    ],
)
def test_the_first_rule_that_matches_gives_the_class(text, labels, expected):
    classes = Classes({}, {"listed": "L"}, rules_of(text))
    assert classes.rules.mistake == ""
    assert classes.configured(Node(Meta("n", labels=labels))) == expected
    assert classes.configured(Node(Meta("listed", labels=labels))) == "L"


@pytest.mark.parametrize(
    ("rule", "mistake"),
    [
        ("{selector: 'a b', class: B}", "rule 2: expected a label selector"),
        ("{selector: a, class: '-'}", "rule 2: expected a class of"),
        ("{selector: a, class: 1}", "rule 2: Expected `str`, got `int` - at `$.class`"),
        ("{class: B}", "rule 2: Object missing required field `selector`"),
        ("{selector: a, class: B, clas: B}", "rule 2: Object contains unknown field `clas`"),
        (f"{{selector: {CLASS}=A, class: B}}", f"rule 2: expected a selector without {CLASS}"),
    ],
)
def test_no_node_falls_through_a_faulty_rule(rule, mistake):
    classes = Classes({}, {}, rules_of(f"{FIRST}- {rule}\n- {{selector: '', class: C}}"))
    assert classes.rules.mistake.startswith(mistake)
    assert classes.configured(Node(Meta("n", labels={"model": "85"}))) == "A"
    assert (classes.configured(node("L")), classes.is_invalid(node("L"))) == (None, True)


@pytest.mark.parametrize(
    ("data", "mistake"),
    [
        ({"rules": "- {selector: a"}, "line "),
        ({"rules": "selector: a"}, "expected one list"),
        ({"rules": FIRST * 101}, "expected one list of at most 100"),
        ({"rules": "#" * 2**20}, "expected at most 65536 characters"),
        ({"rule": FIRST}, "expected the key `rules`"),
    ],
)
def test_rules_that_cannot_be_read_say_why(data, mistake):
    found = rules.of(ConfigMap(Meta("rules"), data))
    assert (found.valid, found.mistake[: len(mistake)]) == ((), mistake)


@pytest.mark.parametrize(
    ("label", "eventual", "others", "provides"),
    [("P", "P", [], None), ("P", "N", [], "N"), ("N", "P", [], None), ("N", "P", [pod("N")], "N")],
)
def test_a_pod_is_reported_if_it_holds_a_change_or_waits_for_a_held_one(
    label, eventual, others, provides
):
    expected = provides and f'{REQUIRES}provides "{provides}"'
    assert complaint(pod(), node(label), eventual, [pod(), *others]) == expected


def since(seconds):
    return TAINT | {"timeAdded": timestamp(NOW - timedelta(seconds=seconds))}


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
        (node("P"), "", [pod(None)], taints(since(0)), False),
        (node("P"), "N", [], taints(since(0)), False),
        (node("P", [since(2)]), "N", [], {}, False),
        (node("P", [since(2)]), "N", [pod()], {}, True),
        (node("P", [since(3)]), "N", [], relabel("N") | taints(), False),
        (node("P", [since(-3600)]), "", [], relabel(None) | taints(), False),
        (node(""), "", [], relabel(None), False),
        (node(), "", [pod()], {}, False),
        (node("P", [TAINT]), "N", [pod(phase="Failed")], relabel("N") | taints(), False),
        (node("P", [OTHER]), "N", [pod()], taints(OTHER, since(0)), True),
        (node("P"), "", [pod()], taints(since(0)), True),
        (node("P", [TAINT]), "N", [pod()], {}, True),
        (node("P", [TAINT]), "not valid", [], {}, False),
        (node("N", [TAINT]), None, [pod()], taints(), False),
    ],
)
def test_a_node_is_relabelled_or_held(present, entry, pods, patch, held):
    data = {} if entry is None else {"n": entry}
    class_map = ConfigMap(Meta("classes"), data) if data else None
    plan = decide(
        Snapshot(node=present, classes=Classes({}, data), source=class_map, bound=pods, now=NOW)
    )
    assert [step.changes for step in plan.steps] == ([patch] if patch else [])
    assert (plan.recheck == 1) == ([each.state for each in plan.findings] == ["waiting"])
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


def published(classes, **annotations):
    before = Params(Meta("params", "ns", annotations=annotations))
    for step in params.decide(params.Snapshot(params=before, classes=classes)).steps:
        annotations = annotations | step.changes["metadata"]["annotations"]
    return Params(Meta("params", "ns", annotations={k: v for k, v in annotations.items() if v}))


def test_the_policys_parameter_lists_each_class_and_keeps_what_is_not_ours():
    classes = {"b": "A", "a": "A", "c": "B"}
    after = published(classes, **{params.NODES_OF + "former": "a", "theirs": "x"})
    listed = {params.NODES_OF + "A": "a b", params.NODES_OF + "B": "c"}
    assert after.annotations == listed | {params.COMPLETE: "true", "theirs": "x"}
    assert not params.decide(params.Snapshot(params=after, classes=classes)).steps


OURS, ANOTHER = ParamRef("ns", {}), ParamRef("elsewhere", {})
BY_OTHER_LABELS = ParamRef("ns", {"matchLabels": {"a": "b"}})


@pytest.mark.parametrize(
    ("gates", "given", "expected"),
    [
        (Enforcement(), published({}), set()),
        (Enforcement((Webhook(rules=(Rule(("pods",)),)),)), None, None),
        (Enforcement((Webhook(rules=(Rule(("bindings",)),)),)), None, set()),
        (Enforcement((), (OURS,)), published({}), None),
        (Enforcement((), (OURS,)), Params(Meta("params", "ns")), set()),
        (Enforcement((), (OURS,)), None, set()),
        (Enforcement((), (ANOTHER,)), published({}), set()),
        (Enforcement((), (BY_OTHER_LABELS,)), published({}), set()),
        (Enforcement((), (ParamRef("ns"),)), published({}), set()),
    ],
)
def test_a_policy_covers_the_nodes_once_their_classes_are_published(gates, given, expected):
    assert gates.covered(given) == expected
