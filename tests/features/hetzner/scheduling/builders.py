"""Objects as the API server takes and sends them, and their way into the views."""

import msgspec

from reconciler.features.hetzner.removal.foreign_pods import ForeignPods
from reconciler.features.hetzner.scheduling import views
from reconciler.features.hetzner.scheduling.fit import Fit
from reconciler.features.hetzner.scheduling.nodes import HOSTNAME, NodeInfo
from reconciler.features.hetzner.scheduling.storage import Storage
from reconciler.kube.objects import with_metadata

DRIVER = "csi.example.com"
ZONE = "topology.kubernetes.io/zone"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
VIEWS = {
    "Pod": (views.Pod, views.trim_pod),
    "DaemonSet": (views.DaemonSet, views.trim_daemon_set),
    "PersistentVolumeClaim": (views.VolumeClaim, views.trim_volume_claim),
    "PersistentVolume": (views.Volume, views.trim_volume),
    "CSINode": (views.CsiNode, views.trim_csi_node),
    "PodDisruptionBudget": (views.Pdb, views.trim_pdb),
}


def stored(obj):
    view, trim = VIEWS[obj["kind"]]
    return trim(msgspec.convert(obj, view))


def storage_of(objects):
    kinds = ("PersistentVolumeClaim", "PersistentVolume", "CSINode")
    return Storage(*([stored(o) for o in objects if o["kind"] == kind] for kind in kinds))


def fit_of(usable, objects, closed=(), foreign=()):
    """The pods on the nodes named in `foreign` are given in outline."""
    pods, outlines = [], ForeignPods()
    for number, each in enumerate(o for o in objects if o["kind"] == "Pod"):
        if each["spec"].get("nodeName") in foreign:
            outlines.put(with_metadata(msgspec.convert(each, views.Pod), uid=str(number)))
        else:
            pods.append(stored(each))
    daemon_sets = [stored(o) for o in objects if o["kind"] == "DaemonSet"]
    return Fit(usable, closed, pods, daemon_sets, storage_of(objects), outlines.by_node)


def node(name, labels=None, taints=(), **allocatable):
    allocatable = {"cpu": "4", "memory": "8Gi", "pods": "110"} | allocatable
    return NodeInfo(name, {HOSTNAME: name} | (labels or {}), taints, allocatable)


def container(name="main", **requests):
    extended = {key: value for key, value in requests.items() if "/" in key}
    return {"name": name, "image": "app", "resources": {"requests": requests, "limits": extended}}


def owned_by(kind, name):
    version = {"Job": "batch/v1", "Cluster": "example.com/v1"}.get(kind, "apps/v1")
    return {"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": True}


def pod(name, on="old", cpu="1", owner="ReplicaSet", meta=None, status=None, **spec):
    owners = [owned_by(owner, name)] if owner else []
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
        "spec": {"capacity": size, "csi": {"driver": DRIVER, "volumeHandle": name}, **modes},
    }
    if terms:
        volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": list(terms)}}
    return [claim, volume]


def csi_node(name, limit):
    driver = {"name": DRIVER, "nodeID": name, "allocatable": {"count": limit}}
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSINode",
        "metadata": {"name": name},
        "spec": {"drivers": [driver]},
    }


def peers(app, key=HOSTNAME, **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **more}


def near(app, key=HOSTNAME, kind="podAffinity", **more):
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [peers(app, key, **more)]}}


def apart(app, key=HOSTNAME, **more):
    return near(app, key, "podAntiAffinity", **more)


def spread(app, key=HOSTNAME, **more):
    return peers(app, key) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | more


def on_port(number):
    return container() | {"ports": [{"containerPort": number, "hostPort": number}]}
