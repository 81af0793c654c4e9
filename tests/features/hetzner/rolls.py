"""Pools in the middle of a roll, and questions about the plan for one."""

from datetime import timedelta

import msgspec

from reconciler.features.hetzner.drift.checks import Drift
from reconciler.features.hetzner.kinds import keys, revisions
from reconciler.features.hetzner.kinds.views import Node
from reconciler.features.hetzner.removal import workloads
from reconciler.features.hetzner.removal.failures import RollFailures
from reconciler.features.hetzner.removal.gates import Gate
from reconciler.features.hetzner.removal.snapshot import Member, Surroundings
from reconciler.features.hetzner.removal.workloads import Replicas, Workload
from reconciler.features.hetzner.standalone.nodepool import decisions
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.loop.steps import Create
from tests.features.hetzner.builders import (
    CATALOGUE,
    JOINED,
    NOW,
    ago,
    claim,
    condition,
    metadata,
    node_class,
    pool,
)
from tests.features.hetzner.scheduling import builders as wire

FOUND = Drift("NetworkDrift", "")


def plan_for(members, subject, **more):
    usual = {"node_class": node_class(), "catalogue": CATALOGUE, "now": NOW}
    return decisions.decide(Snapshot(pool=subject, members=members, **usual | more))


ACTIONS = {
    "ScaledDown": "Remove",
    "Replacing": "Begin",
    "Replaced": "Finish",
    "ReplacementCalledOff": "CallOff",
}


def actions(plan):
    """What a plan does to claims, told by the Event that ends each group of steps."""
    return [
        "Add" if step.reason == "ScaleUp" else (ACTIONS[step.event.reason], step.event.object.name)
        for step in plan.steps
        if step.reason == "ScaleUp" or (step.event and step.event.reason in ACTIONS)
    ]


CURRENT = revisions.of(pool(), node_class())


TIMEOUT = 1200


WEB = Workload("ReplicaSet", "app", "web", "web", 2)


GONE = {"deletionTimestamp": ago(1)}


def workers(replicas, nodes="100%", notes=None, **more):
    meta = {"annotations": notes or {}} | more.pop("meta", {})
    return pool(replicas=replicas, budgets=[{"nodes": nodes}], meta=meta, **more)


def web(name="p", ready=True, owner="ReplicaSet", uid="web", cpu="100m", meta=None, **spec):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
    owners = [wire.owned_by(owner, uid)] if owner else []
    return wire.pod(
        name, cpu=cpu, meta={"ownerReferences": owners} | (meta or {}), status=status, **spec
    )


def member(
    name, *pods, zone="nbg1", drift=None, notes=None, on_node=None, down=None, more=(), **fields
):
    """`down` is for how many seconds its Node has not been Ready."""
    labels = {keys.ZONE: zone} | fields.pop("labels", {})
    fields.setdefault("conditions", [*JOINED, *more])
    made = claim(name, labels=labels, annotations=notes or {}, **fields)
    size = {"cpu": made.status.capacity["cpu"], "memory": "4Gi", "pods": "110"}
    node = {
        "metadata": metadata(name, labels=made.labels, annotations=on_node or {}),
        "spec": {"taints": [keys.DISRUPTED] * made.has("DisruptionReason")},
        "status": {
            "conditions": [condition("Ready", str(down is None), age=down or 0)],
            "allocatable": size,
            "capacity": size,
        },
    }
    placed = [wire.stored(pod | {"spec": pod["spec"] | {"nodeName": name}}) for pod in pods]
    return Member(made, msgspec.convert(node, Node), placed, drift, seen_running=True)


def old(name, *pods, **fields):
    return member(name, *pods, drift=FOUND, **fields)


def leaving(*pods, **fields):
    return old(
        "a", *pods, more=[condition("DisruptionReason", message="replaced by new")], **fields
    )


def new(*pods, name="new", gate=None, made_from=CURRENT, replaces="uid-a", **fields):
    notes = {keys.REPLACES: replaces, keys.REVISION: made_from}
    if gate:
        notes[keys.GATE] = msgspec.json.encode(gate).decode()
    return member(name, *pods, notes=notes, **fields)


def gate(phase, age=0, soaked=None, left=0):
    soaking = None if soaked is None else NOW - timedelta(seconds=soaked)
    return Gate(phase, (WEB,), "a", left, NOW - timedelta(seconds=age), soaking)


def planned(members, subject=None, *, around=(), wanted=None, listed=(), unreadable="", **more):
    pods = [pod for each in members for pod in each.pods]
    surroundings = Surroundings(
        nodes=[each.node for each in members if each.node],
        pods=pods,
        daemon_sets=[wire.stored(each) for each in around if each["kind"] == "DaemonSet"],
        storage=wire.storage_of(around),
        unreadable=unreadable,
    )
    if subject is None:
        alive = {each.claim.uid for each in members if not each.claim.deleting}
        surges = sum(each.claim.annotations.get(keys.REPLACES) in alive for each in members)
        subject = workers(len(alive) - surges)
    replicas = {
        uid: Replicas(
            pods=[p for p in pods if uid in workloads.uids(p)], wanted=wanted, listed=listed
        )
        for uid in {"web", *(uid for pod in pods for uid in workloads.uids(pod))}
    }
    return plan_for(members, subject, surroundings=surroundings, replicas=replicas, **more)


def begun(plan):
    return [name for action, name in (a for a in actions(plan) if a != "Add") if action == "Begin"]


def said(plan):
    return {(f.object.key.name, f.reason): f for f in plan.findings}


def written(plan, key):
    changes = (getattr(step, "changes", None) for step in plan.steps)
    notes = (each["metadata"].get("annotations", {}) for each in changes if isinstance(each, dict))
    return next((each[key] for each in notes if key in each), None)


def gate_after(plan):
    return (text := written(plan, keys.GATE)) and msgspec.json.decode(text, type=Gate)


def roll_after(plan):
    return (text := written(plan, keys.ROLL)) and msgspec.json.decode(text, type=RollFailures)


def pins(plan):
    bodies = (step.body for step in plan.steps if isinstance(step, Create))
    terms = (body["spec"]["requirements"] for body in bodies)
    return [[t["values"][0] for t in each if t["key"] in (keys.TYPE, keys.ZONE)] for each in terms]


def rest(count=2):
    return [old(f"n{n}") for n in range(count)]


PASSED = Gate("Passed", proved=True)


UP, DOWN = [web("p"), web("q")], [web("p"), web("q", ready=False)]


SOAK = {keys.SOAK: "5m"}


def paused(**fields):
    return {keys.ROLL: RollFailures(1, 1, ("x",), "why", True, **fields).annotation()}


PAUSE, EDITED = paused(revision=CURRENT), {"generation": 2}


IN_FSN1 = wire.bound_volume("data", wire.term(keys.ZONE, "In", "fsn1"))


DATABASE = web("db", volumes=wire.mounts("data"))


ALL_OF_FSN1 = [(kind.name, "fsn1") for kind in CATALOGUE]


ALLOW = {keys.ALLOW_STRANDING: "true"}
