"""`check --from-deployment`: whether that Deployment can start, and whether it has."""

from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import PurePosixPath

import msgspec

from reconciler.commands import access
from reconciler.commands.deployment import Deployed
from reconciler.kube import conditions, errors
from reconciler.kube.client import Client
from reconciler.kube.kinds import CONFIG_MAPS, EVENTS, FINISHED_PHASES, PODS, SECRETS
from reconciler.kube.objects import JSON, Key, Object, Ref
from reconciler.kube.selectors import Field, Selector
from reconciler.loop.feature import Check, Right
from reconciler.settings import BadSettings
from reconciler.wiring import Configuration
from reconciler.words import clipped

_TOKEN, _TOKEN_FILE = "HCLOUD_TOKEN", "HCLOUD_TOKEN_FILE"
_STARTING = ("ContainerCreating", "PodInitializing")


class _Pod(Object, frozen=True):
    resource = PODS
    status: JSON = msgspec.field(default_factory=dict)


class _Event(Object, frozen=True):
    resource = EVENTS
    message: str = ""


async def checks(api: Client, deployed: Deployed) -> AsyncIterator[Check]:
    for check in settings(deployed):
        yield check
    started = _all_ready(deployed.manifest)
    for ref, keys in _needed(deployed).items():
        try:
            yield await _exists(api, ref, keys, started=started)
        except errors.Failure as error:
            yield Check(str(ref), "unknown", str(error), access.AS_VIEWER)
    try:
        yield await _pods(api, deployed)
    except errors.Failure as error:
        yield Check(f"pods of Deployment {deployed.key}", "unknown", str(error), access.AS_VIEWER)


def untested_token(deployed: Deployed) -> Check:
    key = deployed.key
    return Check(
        "the Deployment's Hetzner token",
        "unknown",
        f"it is not tested here: commands use only your own {_TOKEN}",
        f"run `kubectl -n {key.namespace} exec deployment/{key.name} -- reconciler check`",
    )


def settings(deployed: Deployed) -> Iterator[Check]:
    """Reads them as `run` does, which requires more than the other commands."""
    subject, env = f"settings of Deployment {deployed.key}", dict(deployed.pod_env)
    # Only the pod has the token, so any text stands in for it.
    if (path := env.pop(_TOKEN_FILE, "")) or _TOKEN in deployed.unresolved:
        mounts = (each["mountPath"] for each in deployed.container.get("volumeMounts", ()))
        mounted = any(PurePosixPath(path).is_relative_to(mount) for mount in mounts)
        if not (mounted or env.get(_TOKEN) or _TOKEN in deployed.unresolved):
            message = f"no volume is mounted at {_TOKEN_FILE}={path!r}"
            yield Check(subject, "warning", message, "mount it, unless a webhook adds the file")
        env[_TOKEN] = "in the pod"
    try:
        dry_run = Configuration.read(env, serving=True).service.dry_run
    except BadSettings as bad:
        for problem in bad.problems:
            # A problem starts with its variable, followed by `=` only if that has a value.
            if deployed.may_have(problem.partition(":")[0]):
                advice = "nothing, if the pod gets it from a source that we do not read"
                yield Check(subject, "unknown", problem, advice)
            else:
                yield Check(subject, "failed", f"`run` exits 2: {problem}", "edit the Deployment")
    else:
        note = "; it is a dry run, and writes nothing" if dry_run else ""
        yield Check(subject, "ok", f"`run` accepts them{note}")


def _needed(deployed: Deployed) -> dict[Ref, set[str]]:
    """The Secrets and ConfigMaps without which the pod does not start, and their keys."""
    container, needed = deployed.container, dict[Ref, set[str]]()
    sources = [
        *container.get("envFrom", ()),
        *(v.get("valueFrom", {}) for v in container.get("env", ())),
    ]
    for volume in deployed.pod.get("volumes", ()):
        sources += [volume, *(volume.get("projected", {}).get("sources") or ())]
    for source in sources:
        for resource, fields in (
            (SECRETS, ("secret", "secretRef", "secretKeyRef")),
            (CONFIG_MAPS, ("configMap", "configMapRef", "configMapKeyRef")),
        ):
            for reference in (source[field] for field in fields if field in source):
                if not reference.get("optional"):
                    name = reference.get("secretName") or reference.get("name", "")
                    keys = needed.setdefault(
                        Ref(resource, Key(deployed.key.namespace, name)), set()
                    )
                    keys.update(
                        e["key"] for e in (reference, *reference.get("items", ())) if "key" in e
                    )
                    if source.get("name") and "items" not in reference:
                        keys.update(_token_key(deployed, source["name"]))
    return needed


def _token_key(deployed: Deployed, volume: str) -> Iterator[str]:
    """The key that the token file is, if it lies in this volume."""
    path = PurePosixPath(deployed.pod_env.get(_TOKEN_FILE, ""))
    for mount in deployed.container.get("volumeMounts", ()):
        if mount["name"] == volume and path.parent == PurePosixPath(mount["mountPath"]):
            yield path.name


async def _exists(api: Client, ref: Ref, keys: set[str], *, started: bool) -> Check:
    subject, right = (
        str(ref),
        Right(ref.resource, (), namespace=ref.key.namespace, name=ref.key.name),
    )
    if not await access.allowed(api, right, "get", None):
        if started:
            return Check(subject, "ok", "you may not read it, but the pods have started with it")
        return Check(subject, "unknown", "you may not read it", "see the check of the pods")
    if (found := await api.get_json(ref.resource, ref.key)) is None:
        return Check(subject, "failed", "it does not exist, so no new pod starts", "create it")
    if lacking := keys.difference(found.get("data", ()), found.get("binaryData", ())):
        return Check(subject, "failed", f"it lacks the key {', '.join(sorted(lacking))}", "add it")
    return Check(subject, "ok", "it exists")


def _all_ready(deployment: JSON) -> bool:
    """Whether every pod is ready and of the present template."""
    status, wanted = deployment.get("status", {}), deployment["spec"]["replicas"]
    counts = {status.get(field, 0) for field in ("replicas", "updatedReplicas", "readyReplicas")}
    current = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return bool(wanted and current and counts == {wanted})


async def _pods(api: Client, deployed: Deployed) -> Check:
    key, spec = deployed.key, deployed.manifest["spec"]
    subject, status = f"pods of Deployment {key}", deployed.manifest.get("status", {})
    if not spec["replicas"]:
        return Check(subject, "failed", "it is scaled to zero", "scale it up")
    ready = status.get("readyReplicas", 0)
    tally = f"{ready} of {spec['replicas']} are ready"
    if _all_ready(deployed.manifest):
        return Check(subject, "ok", tally)

    faults = list(_rollout_faults(status.get("conditions", ())))
    pods = await api.list(_Pod, key.namespace, labels=Selector.from_spec(spec["selector"]))
    for pod in pods:
        stored = pod.status.get("conditions", ())
        ended = pod.deleting or pod.status.get("phase") in FINISHED_PHASES
        if ended or conditions.is_true(stored, "Ready"):
            continue
        if fault := pod_fault(pod.status) or await _mount_fault(api, pod):
            faults.append(f"pod {pod.name}: {clipped(fault)}")
    if faults or not ready:
        advice = f"see `kubectl -n {key.namespace} describe pods` and their logs"
        return Check(subject, "failed", "; ".join([tally, *faults[:2]]), advice)
    return Check(subject, "warning", f"{tally}, and a rollout is under way", "check again soon")


def _rollout_faults(stored: Sequence[JSON]) -> Iterator[str]:
    for type_, bad in (("ReplicaFailure", "True"), ("Progressing", "False")):
        if (found := conditions.read(stored, type_)) and found.status == bad:
            yield str(found)


def pod_fault(status: JSON) -> str:
    scheduled = conditions.read(status.get("conditions", ()), "PodScheduled")
    if scheduled and not scheduled.holds:
        return str(scheduled)
    for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        for state in (each.get("state", {}), each.get("lastState", {})):
            if code := state.get("terminated", {}).get("exitCode"):
                return f"container {each['name']} exited {code}"
        waiting = each.get("state", {}).get("waiting")
        if waiting and waiting.get("reason") not in _STARTING:
            return f"{waiting.get('reason')}: {waiting.get('message', '')}"
    return ""


async def _mount_fault(api: Client, pod: _Pod) -> str:
    """A missing volume shows nowhere in the pod's status, only in an Event."""
    if pod.status.get("phase") != "Pending":
        return ""
    fields = [Field("involvedObject.uid", pod.uid), Field("reason", "FailedMount")]
    return next((each.message for each in await api.list(_Event, pod.namespace, fields=fields)), "")
