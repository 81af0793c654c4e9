"""Return a cluster to how it started, in a fraction of the time that a new one takes.

    await wipe(kube)

Finalizers are removed and nothing is given time to stop. What stays: Kubernetes' own objects, our
empty namespace, and the CRDs that fakes.cluster.install put there.
"""

import asyncio

from fakes.cluster.install import INSTALLED_LABEL, NAMESPACE
from fakes.cluster.kube import Kube, KubeError, Object, Resource, tolerating
from fakes.waiting import until_passes

_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease", NAMESPACE}
_SERVER_KINDS = {
    "APIService",
    "FlowSchema",
    "IPAddress",
    "PriorityLevelConfiguration",
    "ServiceCIDR",
}
_SERVER_OBJECTS = {
    ("ConfigMap", "kube-system", "extension-apiserver-authentication"),
    ("ConfigMap", "kube-system", "kube-apiserver-legacy-service-account-token-tracking"),
    ("PriorityClass", None, "system-cluster-critical"),
    ("PriorityClass", None, "system-node-critical"),
    ("Service", "default", "kubernetes"),
    *(("ServiceAccount", namespace, "default") for namespace in _NAMESPACES),
}
_NOT_KEPT = f"!kubernetes.io/bootstrapping,!apiserver.kubernetes.io/identity,!{INSTALLED_LABEL}"
# A controller may make these between our list and our deletion of their owner.
_OFFSPRING = {"ControllerRevision", "Event", "Pod", "ReplicaSet", "ServiceAccount"}
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_POLICY_RELOAD = 1.5  # The server reloads admission policies every second, and gives no sign.


async def wipe(kube: Kube) -> None:
    kinds = await _kinds(kube)
    admission = [r for r in kinds if r.api_version.startswith("admissionregistration.")]
    namespace = await kube.resource("Namespace")
    contents = [r for r in kinds if r not in admission and r != namespace]

    if any(r.kind.endswith("PolicyBinding") for r in await _clear(kube, admission)):
        await asyncio.sleep(_POLICY_RELOAD)
    # Terminating first, so that nothing new lands in them; gone last, so that nothing is orphaned.
    doomed = await _leftovers(kube, namespace)
    await asyncio.gather(*(kube.delete("Namespace", obj["metadata"]["name"]) for obj in doomed))
    await _clear(kube, contents)
    await _clear(kube, [namespace])


async def _kinds(kube: Kube) -> list[Resource]:
    crds = await kube.resource("CustomResourceDefinition")
    page = await kube.request("GET", crds.path(), accept=_METADATA_ONLY)
    custom = {crd["metadata"]["name"] for crd in page["items"] or []}
    kinds: dict[str, Resource] = {}
    for refresh in (False, True):
        for resource in await kube.resources(refresh=refresh):
            kinds.setdefault(f"{resource.plural}.{resource.api_version.split('/')[0]}", resource)
        if custom <= kinds.keys():
            break
    kinds.pop("events.events.k8s.io")  # The core group's Events again.
    return [r for r in kinds.values() if r.deletable and r.kind not in _SERVER_KINDS]


async def _clear(kube: Kube, kinds: list[Resource]) -> set[Resource]:
    """Remove every object of these kinds, and return the kinds that had any."""
    had: set[Resource] = set()
    suspects = kinds

    async def nothing_is_left() -> None:
        nonlocal suspects
        while True:
            pages = await asyncio.gather(*(_leftovers(kube, r) for r in suspects))
            left = [(r, obj) for r, page in zip(suspects, pages, strict=True) for obj in page]
            if not left:
                return
            is_first_round = not had
            had.update(r for r, _ in left)
            suspects = [r for r in kinds if r in had or r.kind in _OFFSPRING]
            refusals = await asyncio.gather(*(_remove(kube, r, obj) for r, obj in left))
            assert is_first_round, [
                (r.kind, obj["metadata"]["name"], refusal)
                for (r, obj), refusal in zip(left, refusals, strict=True)
            ]

    await until_passes(nothing_is_left)
    return had


async def _leftovers(kube: Kube, resource: Resource) -> list[Object]:
    with tolerating(404, 405):  # Its CRD has gone.
        page = await kube.request(
            "GET", resource.path(), params={"labelSelector": _NOT_KEPT}, accept=_METADATA_ONLY
        )
        return [obj for obj in page["items"] or [] if not _stays(resource.kind, obj["metadata"])]
    return []


def _stays(kind: str, metadata: Object) -> bool:
    if kind == "Namespace":
        return metadata["name"] in _NAMESPACES and "deletionTimestamp" not in metadata
    return (kind, metadata.get("namespace"), metadata["name"]) in _SERVER_OBJECTS


async def _remove(kube: Kube, resource: Resource, obj: Object) -> KubeError | None:
    metadata = obj["metadata"]
    path = resource.path(metadata.get("namespace"), metadata["name"])
    try:
        # A CRD's finalizer is what removes its objects from etcd.
        if metadata.get("finalizers") and resource.kind != "CustomResourceDefinition":
            patch = {"metadata": {"finalizers": None}}
            await kube.request("PATCH", path, patch, content_type="application/merge-patch+json")
        if resource.kind == "Namespace":
            await kube.request("PUT", f"{path}/finalize", {"metadata": {"name": metadata["name"]}})
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        await kube.request("DELETE", path, options)
    except KubeError as error:
        return error
    return None
