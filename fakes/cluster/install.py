"""Put what is in manifests/ on a local control plane.

    await install_crds(kube, "hypervisor")     # manifests/crds/hypervisor/, or upstream's.
    await remove_crds(kube, "hypervisor")      # For a test of their absence.
    objects = build("hypervisors")             # kustomize: the base and these components.
    await install_rights(kube, objects)        # Only the Namespace, ServiceAccount and RBAC.
    name = await create_namespace(kube)

A component is a folder of manifests/components/, or a Path. It spells out `namespace:
reconciler-system` on its namespaced objects and its bindings' subjects, since the base's does not
reach them, and adds variables with a strategic merge patch on the Deployment.

When UPSTREAM_CRDS names a folder with the same subfolders as manifests/crds/, its CRDs are used on
servers that can take them.
"""

import asyncio
import copy
import functools
import json
import os
import secrets
import weakref
from collections.abc import Iterable
from pathlib import Path

import yaml

from fakes.cluster.control_plane import ControlPlane, kubectl
from fakes.cluster.kube import Kube, Object, tolerating
from fakes.cluster.processes import scratch
from fakes.waiting import eventually

MANIFESTS = Path(__file__).resolve().parents[2] / "manifests"
NAMESPACE = "reconciler-system"
SERVICE_ACCOUNT = "reconciler"
SERVICE_USER = f"system:serviceaccount:{NAMESPACE}:{SERVICE_ACCOUNT}"
INSTALLED_LABEL = "reconciler.internal/test-fixture"

_CRD = "CustomResourceDefinition"
_BINDINGS = ("ClusterRoleBinding", "RoleBinding")
_RIGHTS = ("Namespace", "ServiceAccount", "ClusterRole", "Role", *_BINDINGS)

# The uid and generation that each CRD had when we installed it.
_installed: weakref.WeakKeyDictionary[ControlPlane, set[tuple[str, int]]] = (
    weakref.WeakKeyDictionary()
)


def _documents(text: str) -> list[Object]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [document for document in yaml.load_all(text, loader) if document]


async def create_namespace(kube: Kube, name: str | None = None) -> str:
    """A namespace that pods can be created in at once. It may exist already."""
    name = name or f"test-{secrets.token_hex(4)}"
    for kind, metadata in (
        ("Namespace", {"name": name}),
        ("ServiceAccount", {"name": "default", "namespace": name}),
    ):
        with tolerating(409):
            await kube.create({"apiVersion": "v1", "kind": kind, "metadata": metadata})
    return name


def crd_manifests(plane: ControlPlane, folder: str | Path) -> list[Object]:
    """The CRDs that `install_crds` would install, as copies that a test may alter."""
    upstream = os.environ.get("UPSTREAM_CRDS")
    root = Path(upstream) if upstream and plane.at_least("1.34") else MANIFESTS / "crds"
    return copy.deepcopy(_read_crds(root / folder))


@functools.cache
def _read_crds(folder: Path) -> list[Object]:
    documents = [d for path in sorted(folder.glob("*.yaml")) for d in _documents(path.read_text())]
    if crds := [document for document in documents if document.get("kind") == _CRD]:
        return crds
    raise FileNotFoundError(f"no {_CRD} in {folder}/*.yaml")


async def install_crds(kube: Kube, *folders: str | Path) -> None:
    """Install them and wait until they are served. Those that are untouched cost one read."""
    crds = [crd for folder in folders for crd in crd_manifests(kube.plane, folder)]
    if any(await asyncio.gather(*(_install_crd(kube, crd) for crd in crds))):
        await asyncio.to_thread(kube.plane.restart_controllers)


async def _install_crd(kube: Kube, crd: Object) -> bool:
    """True if the kind is new to the server."""
    name = crd["metadata"]["name"]
    installed = _installed.setdefault(kube.plane, set())
    live = await kube.get(_CRD, name)
    if live and "deletionTimestamp" in live["metadata"]:
        await _await_removal(kube, name)
        live = None
    if live and (live["metadata"]["uid"], live["metadata"]["generation"]) in installed:
        return False
    crd["metadata"].setdefault("labels", {})[INSTALLED_LABEL] = "true"
    if live:
        parts = {"/spec": crd["spec"], "/metadata/labels": crd["metadata"]["labels"]}
        patch = [{"op": "add", "path": path, "value": value} for path, value in parts.items()]
        written = await kube.patch(_CRD, name, patch)
    else:
        written = await kube.create(crd)

    async def served() -> bool:
        conditions = (await kube.get(_CRD, name) or {})["status"]["conditions"]
        assert ("Established", "True") in [(c["type"], c["status"]) for c in conditions], conditions
        # For 5 s after this time, the server holds back each create of the kind for 2 s.
        aged = [{**c, "lastTransitionTime": "2020-01-01T00:00:00Z"} for c in conditions]
        await kube.patch(_CRD, name, {"status": {"conditions": aged}}, subresource="status")
        await kube.resources(refresh=True)
        with tolerating(404, 429, 503):
            await kube.list(crd["spec"]["names"]["kind"])
            return True
        return False

    await eventually(served)
    installed.add((written["metadata"]["uid"], written["metadata"]["generation"]))
    return live is None


async def remove_crds(kube: Kube, *folders: str | Path) -> None:
    for folder in folders:
        for crd in crd_manifests(kube.plane, folder):
            await kube.delete(_CRD, crd["metadata"]["name"])
            await _await_removal(kube, crd["metadata"]["name"])


async def _await_removal(kube: Kube, name: str) -> None:
    async def removed() -> bool:
        return await kube.get(_CRD, name) is None

    await eventually(removed)


def build(*components: str | Path, namespace: str | None = None) -> list[Object]:
    """What a user's overlay of the base and these components renders to."""
    return _documents(_render(components, namespace))


@functools.cache
def _render(components: tuple[str | Path, ...], namespace: str | None) -> str:
    overlay = scratch("overlay").resolve()
    folders = [MANIFESTS / "base", *(MANIFESTS / "components" / name for name in components)]
    base, *rest = (os.path.relpath(folder, overlay) for folder in folders)  # It takes no other.
    kustomization = {"resources": [base], "components": rest, "namespace": namespace}
    (overlay / "kustomization.yaml").write_text(json.dumps(kustomization))
    return kubectl("kustomize", overlay)


async def install_rights(kube: Kube, objects: Iterable[Object]) -> None:
    """Apply the objects that give the service its rights, and wait until those are in effect."""
    rights = sorted(
        (obj for obj in objects if obj["kind"] in _RIGHTS), key=lambda o: _RIGHTS.index(o["kind"])
    )
    for obj in rights:
        await kube.apply(obj)
    for binding in rights:
        if binding["kind"] in _BINDINGS:
            await _await_binding(kube, binding)


async def _await_binding(kube: Kube, binding: Object) -> None:
    namespace, reference = binding["metadata"].get("namespace"), binding["roleRef"]
    role = await kube.get(reference["kind"], reference["name"], namespace)
    if role is None:
        raise LookupError(f"{binding['metadata']['name']} binds {reference}, which is absent")
    # A role takes effect whole, so one of its rules stands for all.
    rule = next((r for r in reversed(role.get("rules") or []) if "resources" in r), None)
    if rule is None:
        return
    resource, _, subresource = rule["resources"][-1].partition("/")
    action = {
        "namespace": namespace,
        "verb": rule["verbs"][-1],
        "group": rule["apiGroups"][-1],
        "resource": resource,
        "subresource": subresource,
        "name": rule.get("resourceNames", [""])[-1],
    }
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {"user": SERVICE_USER, "resourceAttributes": action},
    }

    async def allowed() -> bool:
        assert (await kube.create(review))["status"]["allowed"], (
            f"{binding['metadata']['name']} does not let {SERVICE_USER} do {action}"
        )
        return True

    await eventually(allowed)
