import msgspec
import pytest

from reconciler.features.hypervisors import agents, decisions
from reconciler.features.hypervisors.views import HYPERVISORS, Hypervisor, Node
from reconciler.kube.managed_fields import managed_view
from reconciler.kube.objects import Key, Meta, now

RUNNING = "agent pod(s) still running on node:"


@pytest.mark.parametrize("running", [[], [Key("nova", "new")]])
@pytest.mark.parametrize(
    ("message", "manager", "rewritten"),
    [
        (f"2 {RUNNING} nova/a, nova/b", "hypervisor", True),
        (f"2 {RUNNING} neutron/a, nova/b", "hypervisor", False),
        (f"9 {RUNNING} nova/a", "hypervisor", False),
        ("not yet", "hypervisor", False),
        (f"1 {RUNNING} nova/a", "another-operator", False),
    ],
)
def test_only_our_own_false_is_rewritten(message, manager, rewritten, running):
    fields = {"f:status": {"f:conditions": {'k:{"type":"AgentPodsEvicted"}': {"f:message": {}}}}}
    others = {"manager": "kubectl", "fieldsV1": {"f:spec": {}}}
    stored = {
        "metadata": {
            "name": "a",
            "managedFields": [{"manager": manager, "fieldsV1": fields}, others],
        },
        "status": {
            "conditions": [{"type": "AgentPodsEvicted", "status": "False", "message": message}]
        },
    }
    seen = decisions.Snapshot(
        node=Node(Meta("a")),
        hypervisor=msgspec.convert(stored, Hypervisor),
        label_keys=(),
        agents=running,
        agent_namespaces=["nova"],
        condition_managers=agents.managers(msgspec.convert(stored, managed_view(HYPERVISORS))),
        now=now(),
    )
    plan = decisions.decide(seen)
    assert bool(plan.steps) == rewritten
    assert ("AgentPodsReportedElsewhere" in {f.reason for f in plan.findings}) != rewritten
