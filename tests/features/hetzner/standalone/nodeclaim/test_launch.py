"""Which claims get a server, and what is recorded of it."""

import pytest

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.standalone.nodeclaim import adoption, joining
from reconciler.features.hetzner.standalone.surplus import unlaunched_surplus
from reconciler.kube.objects import PAUSED
from tests.features.hetzner.builders import (
    ago,
    claim,
    node,
    pool,
    server,
)
from tests.features.hetzner.standalone.nodeclaim.test_decisions import (
    HELD,
    OWNED,
    plan_for,
    starting,
    unknown,
    writes,
)


def new(name, **meta):
    return claim(name, conditions=[], **meta)


MADE_HERE = claim(conditions=[], **OWNED, **HELD)
SURGE = new("s", annotations={keys.REPLACES: "uid-a"})


@pytest.mark.parametrize(
    ("replicas", "claims", "surplus"),
    [
        (3, [claim("a"), new("x"), new("y")], ""),
        (2, [claim("a"), new("y"), new("x")], "x"),
        (0, [claim("a"), new("x"), new("y")], "xy"),
        (None, [claim("a"), new("x")], ""),
        (1, [claim("a", deletionTimestamp=ago(1)), new("x")], ""),
        (1, [new("x", annotations={PAUSED: "true"}), new("y")], "y"),
        (1, [claim("a"), SURGE], ""),
        (1, [claim("a"), SURGE, new("x")], "x"),
        (1, [claim("a", deletionTimestamp=ago(1)), SURGE], ""),
    ],
)
def test_only_what_a_scale_down_would_take_is_surplus(replicas, claims, surplus):
    assert unlaunched_surplus(pool(replicas=replicas), claims) == {f"uid-{n}" for n in surplus}


def test_a_surplus_claim_says_so_and_its_wait_does_not_count_as_a_failed_launch():
    assert writes(plan_for(MADE_HERE, surplus=True, pool=pool())) == ["AboveReplicas"]
    waited = starting(unknown("Launched", "AboveReplicas", 3600))
    assert writes(plan_for(waited, surplus=True)) == ["AboveReplicas"]
    (step,) = plan_for(waited, node_class=None).steps
    assert step.drop == ["Launched"]


def test_labels_that_state_a_fact_come_from_the_server():
    invented = {keys.REGION: "fsn1", "beta.kubernetes.io/instance-type": "cx33"}
    facts = {
        keys.REGION: "nbg1",
        keys.CSI_LOCATION: "nbg1",
        "beta.kubernetes.io/instance-type": "cx23",
    }
    on_claim = adoption.record(new("a", labels=invented), server()).steps[0].changes
    on_node = joining.registration(claim(labels=invented), node())
    for patch in (on_claim, on_node):
        assert facts.items() <= patch["metadata"]["labels"].items()


@pytest.mark.parametrize("obstacle", [{"surplus": True}, {"node_class": None}])
def test_a_claim_from_a_backup_looks_for_its_server_even_if_it_may_not_launch_one(obstacle):
    (step,) = plan_for(starting(), pool=pool(), **obstacle).steps
    assert (step.reason, step.node_class, step.otherwise.status) == ("Launch", None, "Unknown")


@pytest.mark.parametrize(("nodes", "reasons"), [([], ["ServerElsewhere"]), ([node()], [])])
def test_a_server_that_is_older_than_its_claim_and_has_no_node_is_held(nodes, reasons):
    recorded = adoption.record(new("a"), server(), nodes).steps[-1]
    assert [each.reason for each in recorded.changes] == ["Launched", *reasons]
    held = plan_for(starting("Launched", unknown("Registered", "ServerElsewhere", 9999)))
    assert (writes(held), held.findings[0].state) == ([], "held")
