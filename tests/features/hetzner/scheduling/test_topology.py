"""Pod affinity, anti-affinity, spread, host ports and the volume limit in the fit check."""

import pytest

from reconciler.features.hetzner.scheduling.nodes import imagine
from tests.features.hetzner.scheduling.builders import (
    ZONE,
    apart,
    bound_volume,
    csi_node,
    fit_of,
    mounts,
    near,
    node,
    on_port,
    pod,
    spread,
)

OLD, A, B = node("old", {ZONE: "x"}), node("a", {ZONE: "x"}), node("b", {ZONE: "y"})
NEW = imagine(OLD, taints=())
HONOR = {"nodeTaintsPolicy": "Honor"}


def app(name, *nodes, **spec):
    meta, spec = {"labels": {"app": name}}, {"cpu": "100m"} | spec
    return [pod(f"{name}{n}", on, meta=meta, **spec) for n, on in enumerate(nodes)]


def spreading(*nodes, by):
    return app("web", *nodes, topologySpreadConstraints=by)


def mounting(*nodes):
    pods = [pod(f"db{n}", on, "0", volumes=mounts(f"v{n}")) for n, on in enumerate(nodes)]
    return pods + [each for n in range(len(nodes)) for each in bound_volume(f"v{n}")]


@pytest.mark.parametrize(
    ("objects", "new", "named"),
    [
        (app("web", "old", "a", "b", affinity=apart("web")), NEW, None),
        (app("web", "old", "a", "b", affinity=apart("web")), None, "anti-affinity"),
        (app("web", "old", "a", affinity=apart("web")), None, None),
        (app("web", "old", "b", affinity=apart("web", ZONE)), None, None),
        (app("web", "old") + app("db", "a", "b", affinity=apart("web")), None, "anti-affinity"),
        (app("web", "old", "a", "b", affinity=apart("web", namespaces=["other"])), None, None),
        (app("web", "old", affinity=near("db", ZONE)) + app("db", "a"), NEW, None),
        (app("web", "old", affinity=near("db")), NEW, "pod affinity (app=db"),
        (app("web", "old", affinity=near("web")), NEW, None),
        (app("web", "old", affinity=near("log")) + app("log", "old", owner="Node"), NEW, None),
        (app("web", "old", affinity=near("db")) + app("db", "old"), NEW, None),
        (
            app("web", "old", affinity=near("db")) + app("db", "old") + app("x", "a", cpu="3900m"),
            NEW,
            "seeks pod app/db0",
        ),
        (spreading("old", "a", "b", by=[spread("web")]), NEW, None),
        (spreading("old", "a", "b", by=[spread("web")]), None, "nodeTaintsPolicy"),
        (spreading("old", "a", "b", by=[spread("web", **HONOR)]), None, None),
        (spreading("old", "a", "b", by=[spread("web", minDomains=3, **HONOR)]), None, "spread"),
        (spreading(*["old", "a", "b"] * 2, by=[spread("web")]), NEW, "nodeTaintsPolicy"),
        (spreading(*["old", "a", "b"] * 2, by=[spread("web", maxSkew=2)]), NEW, None),
        (spreading(*["old", "a", "b"] * 2, by=[spread("web", **HONOR)]), NEW, None),
        (spreading("old", "old", "b", "b", by=[spread("web", ZONE)]), None, None),
        (spreading("old", "b", by=[spread("web", ZONE), spread("web", **HONOR)]), NEW, None),
        (spreading("old", by=[spread("web", "rack")]), NEW, "its topology spread (rack)"),
        (
            spreading("old", by=[spread("web", "rack", whenUnsatisfiable="ScheduleAnyway")]),
            NEW,
            None,
        ),
        (app("web", "old", "a", "b", containers=[on_port(80)]), NEW, None),
        (app("web", "old", "a", "b", containers=[on_port(80)]), None, "host port 80/TCP"),
        ([*mounting("old", "a", "b"), csi_node("a", 1), csi_node("b", 2)], None, None),
        ([*mounting("old", "a", "b"), csi_node("a", 1), csi_node("b", 1)], None, "volumes of csi"),
    ],
)
def test_a_pod_that_its_peers_leave_no_node_names_the_rule(objects, new, named):
    move = fit_of([A, B], objects, [OLD]).check(OLD, new)
    assert {named in each.message for each in move.stranded} == ({True} if named else set())


def test_a_reserved_move_closes_the_domains_that_it_takes_and_a_mere_check_does_not():
    fit = fit_of([A, B], app("web", "old", "a", affinity=apart("web")), [OLD])
    move = fit.check(OLD)
    assert not fit.check(A).stranded
    fit.reserve(move)
    assert [each.pod.name for each in fit.check(A).stranded] == ["web1"]
