"""Objects as the API server takes and sends them, and their way into the views."""

import msgspec

from reconciler.features.hetzner.scheduling import views
from reconciler.features.hetzner.scheduling.fit import Fit
from reconciler.features.hetzner.scheduling.nodes import HOSTNAME, NodeInfo

ZONE = "topology.kubernetes.io/zone"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
VIEWS = {
    "Pod": (views.Pod, views.trim_pod),
    "DaemonSet": (views.DaemonSet, views.trim_daemon_set),
    "PersistentVolumeClaim": (views.VolumeClaim, views.trim_volume_claim),
    "PersistentVolume": (views.Volume, views.trim_volume),
    "PodDisruptionBudget": (views.Pdb, views.trim_pdb),
}


def stored(obj):
    view, trim = VIEWS[obj["kind"]]
    return trim(msgspec.convert(obj, view))


def fit_of(usable, objects):
    kinds = ("Pod", "DaemonSet", "PersistentVolumeClaim", "PersistentVolume")
    return Fit(usable, *([stored(o) for o in objects if o["kind"] == kind] for kind in kinds))


def node(name, labels=None, taints=(), **allocatable):
    allocatable = {"cpu": "4", "memory": "8Gi", "pods": "110"} | allocatable
    return NodeInfo(name, {HOSTNAME: name} | (labels or {}), taints, allocatable)


def container(name="main", **requests):
    extended = {key: value for key, value in requests.items() if "/" in key}
    return {"name": name, "image": "app", "resources": {"requests": requests, "limits": extended}}


def pod(name, on="old", cpu="1", owner="ReplicaSet", meta=None, status=None, **spec):
    owners = [{"kind": owner, "name": name, "uid": name, "controller": True}] if owner else []
    return {
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "app", "ownerReferences": owners} | (meta or {}),
        "spec": {"nodeName": on, "containers": [container(cpu=cpu)]} | spec,
        "status": status or {"phase": "Running"},
    }


def workload(kind, name, spec, namespace="app", **fields):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": {"matchLabels": labels}, "template": template, **fields},
    }


def term(key, operator, *values, of="matchExpressions"):
    return {of: [{"key": key, "operator": operator, "values": list(values)}]}


def affinity(*terms):
    required = {"nodeSelectorTerms": list(terms)}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


def mounts(claim):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]


def bound_volume(name, *terms, labels=None, namespace="app"):
    """A claim and its volume, as the volume controller leaves them."""
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"]}
    done = {"pv.kubernetes.io/bind-completed": "yes"}
    claim = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": namespace, "annotations": done},
        "spec": {"volumeName": name, "resources": {"requests": size}, **modes},
    }
    volume = {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {"capacity": size, "hostPath": {"path": "/data"}, **modes},
    }
    if terms:
        volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": list(terms)}}
    return [claim, volume]
