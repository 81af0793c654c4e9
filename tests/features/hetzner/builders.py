"""Views and records from their wire forms, for the tables of decisions."""

from datetime import UTC, datetime, timedelta

import msgspec

from fakes.hetzner import Project
from fakes.hetzner.fleet import CLASS_REF
from reconciler.features.hetzner.cloud.records import Image, Server, ServerType
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Claim, Node, NodeClass, Pool
from reconciler.features.hetzner.scheduling.views import Pdb, Pod, trim_pod
from reconciler.kube.objects import timestamp

NOW = datetime(2030, 1, 7, 12, tzinfo=UTC)  # A Monday.
JOINED = ("Launched", "Registered", "Initialized")
CATALOGUE = [msgspec.convert(each.wire(), ServerType) for each in Project().server_types.values()]


def ago(seconds):
    return timestamp(NOW - timedelta(seconds=seconds))


def condition(type_, status="True", age=0, **more):
    return {
        "type": type_,
        "status": status,
        "reason": type_,
        "lastTransitionTime": ago(age),
        **more,
    }


def metadata(name, **more):
    return {
        "name": name,
        "uid": f"uid-{name}",
        "generation": 1,
        "creationTimestamp": ago(60),
        **more,
    }


def node_class(images=None, ready="True", meta=None, **spec):
    images = {"amd64": 1} if images is None else images
    selector = {"family": "talos"}
    wire = {
        "metadata": metadata("default", **(meta or {})),
        "spec": {"locations": ["nbg1", "fsn1"], "networkID": 7, "imageSelector": selector, **spec},
        "status": {
            "conditions": [condition("Ready", ready, observedGeneration=1)] if ready else [],
            "resolvedImages": [{"architecture": a, "imageID": id} for a, id in images.items()],
        },
    }
    return msgspec.convert(wire, NodeClass)


def pool(template=None, labels=None, budgets=None, meta=None, **spec):
    spec["template"] = {
        "metadata": {"labels": labels},
        "spec": {"nodeClassRef": CLASS_REF, **(template or {})},
    }
    if budgets is not None:
        spec["disruption"] = {"budgets": budgets}
    return msgspec.convert({"metadata": metadata("workers", **(meta or {})), "spec": spec}, Pool)


def claim(name="a", conditions=JOINED, labels=None, spec=None, status=None, **meta):
    meta.setdefault("annotations", {keys.HASH: "1", keys.HASH_VERSION: "v3"})
    own = {keys.POOL: "workers", keys.TYPE: "cx23", keys.ZONE: "nbg1", keys.ARCH: "amd64"}
    wire = {
        "metadata": metadata(name, labels=own | (labels or {}), **meta),
        "spec": {"nodeClassRef": CLASS_REF, **(spec or {})},
        "status": {
            "conditions": [condition(c) if isinstance(c, str) else c for c in conditions],
            "providerID": f"hcloud://{name}",
            "imageID": "1",
            "nodeName": name,
            "capacity": {"cpu": "2", "memory": "4Gi"},
            **(status or {}),
        },
    }
    return msgspec.convert(wire, Claim)


def node(name="a", ready=True, taints=(), allocatable=None, **meta):
    wire = {
        "metadata": metadata(name, **meta),
        "spec": {"providerID": f"hcloud://{name}", "taints": taints},
        "status": {
            "conditions": [condition("Ready", str(ready))],
            "allocatable": allocatable or {},
        },
    }
    return msgspec.convert(wire, Node)


def server(**fields):
    project = Project()
    image = project.add_image("talos")
    image.id, project.images = 1, {1: image}
    made = project.add_server("a", **{"image": 1, "networks": [7], **fields})
    return msgspec.convert(project.server_wire(made), Server)


def image(id=1, description="Talos v1.9.5", age=0, **fields):
    wire = {"type": "snapshot", "status": "available", "architecture": "x86", "created": ago(age)}
    return msgspec.convert({"id": id, "description": description, **wire, **fields}, Image)


def pod(name="p", spec=None, ready=True, **meta):
    status = {"startTime": ago(600), "conditions": [{"type": "Ready", "status": str(ready)}]}
    wire = {"metadata": metadata(name, namespace="x", **meta), "spec": spec or {}, "status": status}
    return trim_pod(msgspec.convert(wire, Pod))


def pdb(name="b", allowed=0, namespace="x", **spec):
    wire = {"metadata": metadata(name, namespace=namespace), "spec": {"selector": {}, **spec}}
    return msgspec.convert(
        wire | {"status": {"disruptionsAllowed": allowed, "observedGeneration": 1}}, Pdb
    )


def term(key, operator, *values):
    return {"requirements": [{"key": key, "operator": operator, "values": values}]}
