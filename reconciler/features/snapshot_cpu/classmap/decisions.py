"""The plans for the two ConfigMaps. They have no step: a ConfigMap is only reported on."""

import json
from collections.abc import Container

import attrs

from reconciler.features.snapshot_cpu import rules
from reconciler.features.snapshot_cpu.classes import Classes
from reconciler.features.snapshot_cpu.views import VALID_CLASS
from reconciler.kube import events
from reconciler.kube.kinds import NODES
from reconciler.kube.objects import Key, Ref
from reconciler.kube.selectors import is_label_value
from reconciler.kube.views import ConfigMap
from reconciler.loop.findings import Finding, State
from reconciler.loop.plan import Plan

INVALID_CLASS = "InvalidSnapshotCPUClass"
INVALID_RULE = "InvalidSnapshotCPURule"
NODE_ABSENT = "NodeAbsent"

# A ConfigMap has room for a hundred thousand entries. Beyond this many, the rest are a number.
_MOST_LISTED = 100


@attrs.frozen(kw_only=True)
class Snapshot:
    class_map: ConfigMap | None
    classes: Classes
    nodes: Container[str]


def decide(snapshot: Snapshot) -> Plan:
    class_map, classes = snapshot.class_map, snapshot.classes
    entries = {**classes.by_config_map, **classes.by_variable}
    bad_values = {value for value in set(entries.values()) if not is_label_value(value)}
    invalid = [name for name, value in entries.items() if value in bad_values]
    absent = [
        n for n, v in entries.items() if v and v not in bad_values and n not in snapshot.nodes
    ]

    advice = "if the name is wrong or the node is gone for good, drop it"
    findings = [
        Finding(
            Ref(NODES, Key("", name)),
            State.WAITING,
            NODE_ABSENT,
            f'no such Node; it gets the class "{entries[name]}" when it registers',
            advice=advice,
        )
        for name in absent[:_MOST_LISTED]
    ]
    if class_map is None:
        return Plan(findings=findings)
    if (more := len(absent) - _MOST_LISTED) > 0:
        message = f"{more} more of its entries name no Node"
        findings.append(Finding(class_map.ref, State.WAITING, NODE_ABSENT, message, advice=advice))
    problems = [
        f"{name}: {json.dumps(entries[name][:80])} changes nothing on that node"
        for name in invalid[:_MOST_LISTED]
    ]
    if (more := len(invalid) - _MOST_LISTED) > 0:
        problems.append(f"{more} more of its entries change nothing")
    messages = [f"{problem}; expected {VALID_CLASS}" for problem in problems]
    findings += [
        Finding(class_map.ref, State.INVALID, INVALID_CLASS, message, advice="correct the entry")
        for message in messages
    ]
    return Plan(
        subjects=[class_map],
        findings=findings,
        events=[events.warning(class_map, INVALID_CLASS, message) for message in messages],
    )


def decide_rules(rule_map: ConfigMap) -> Plan:
    if not (mistake := rules.of(rule_map).mistake):
        return Plan(subjects=[rule_map])
    message = f"{mistake}. No rule from there on is used"
    finding = Finding(rule_map.ref, State.INVALID, INVALID_RULE, message, advice="correct the rule")
    said = events.warning(rule_map, INVALID_RULE, message)
    return Plan(subjects=[rule_map], findings=[finding], events=[said])
