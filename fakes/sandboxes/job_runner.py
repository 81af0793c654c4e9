"""Runs snapshot Jobs, as the Job controller and the image committer together would.

    async with JobRunner(kube, kubelet, "registry.test/snaps") as runner:
        runner.pushed                          # The image URIs in the registry.
        runner.jobs                            # Every Job that it saw, as created.
        runner.outcome = "fail"                # Or "succeed", "garble" (its report) or "hang".
        await runner.run(job)                  # One that was left hanging.

A commit Job fails unless its node and arguments fit the source pod. A pod that names an image of
the registry that was never pushed gets ErrImagePull.
"""

import asyncio
import hashlib
import json
from contextlib import suppress
from typing import Self

from fakes.cluster.kube import Kube, Object, tolerating
from fakes.kubelet import Kubelet
from fakes.kubelet.statuses import timestamp

_LABEL = "sandbox.opensandbox.io/sandbox-snapshot-name"


def digest(uri: str) -> str:
    return f"sha256:{hashlib.sha256(uri.encode()).hexdigest()}"


class JobRunner:
    def __init__(self, kube: Kube, kubelet: Kubelet, registry: str) -> None:
        self.pushed: set[str] = set()
        self.jobs: list[Object] = []
        self.outcome = "succeed"
        self._kube = kube
        self._kubelet = kubelet
        self._registry = registry

    async def __aenter__(self) -> Self:
        self._hold = self._kubelet.hold_starts(self._cannot_pull, reason="ErrImagePull")
        self._task = asyncio.create_task(self._watch())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._hold.release()
        self._task.cancel()
        with suppress(asyncio.CancelledError):
            await self._task

    def _cannot_pull(self, pod: Object) -> bool:
        images = {container["image"] for container in pod["spec"]["containers"]}
        return any(image.startswith(self._registry) for image in images - self.pushed)

    async def _watch(self) -> None:
        async for change, job in self._kube.watch("Job", labels=_LABEL):
            if change == "ADDED" and not job["status"]:
                self.jobs.append(job)
                await self.run(job)

    async def run(self, job: Object) -> None:
        if self.outcome == "hang":
            return
        spec = job["spec"]["template"]["spec"]
        args = spec["containers"][0]["args"]
        status: Object = {"startTime": timestamp()}
        if args[0] == "unpause":
            status["succeeded"] = 1
        elif problem := await self._problem(spec, args):
            failed = {"status": "True", "reason": "BackoffLimitExceeded", "message": problem}
            status["conditions"] = [failed | {"type": t} for t in ("FailureTarget", "Failed")]
        else:
            targets = dict(target.split(":", 1) for target in args[2:])
            self.pushed.update(targets.values())
            await self._report(job, targets)
            status["succeeded"] = 1
        name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
        with tolerating(404):
            await self._kube.patch("Job", name, {"status": status}, namespace, "status")

    async def _problem(self, spec: Object, args: list[str]) -> str:
        if self.outcome == "fail":
            return "Job has reached the specified backoff limit"
        pod = await self._kube.get("Pod", args[0], args[1])
        env = {each["name"]: each["value"] for each in spec["containers"][0]["env"]}
        if pod is None or pod["metadata"]["uid"] != env["SOURCE_POD_UID"]:
            return "no such pod"
        if pod["spec"]["nodeName"] != spec["nodeName"]:
            return "the pod is on another node"
        names = {container["name"] for container in pod["spec"]["containers"]}
        return "" if {target.split(":")[0] for target in args[2:]} <= names else "no such container"

    async def _report(self, job: Object, targets: dict[str, str]) -> None:
        name, namespace, uid = (job["metadata"][key] for key in ("name", "namespace", "uid"))
        entries = [{"name": c, "image": uri, "digest": digest(uri)} for c, uri in targets.items()]
        message = "{" if self.outcome == "garble" else json.dumps({"containers": entries})
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
        metadata = {
            "generateName": f"{name}-",
            "namespace": namespace,
            "labels": {"job-name": name},
            "ownerReferences": [owner | {"controller": True}],
        }
        # On no node, so that the fake kubelet leaves its status to us.
        spec = job["spec"]["template"]["spec"] | {"nodeName": "", "schedulerName": "none"}
        ended = {
            "name": "commit",
            "image": spec["containers"][0]["image"],
            "imageID": "",
            "ready": False,
            "restartCount": 0,
            "state": {"terminated": {"exitCode": 0, "message": message}},
        }
        status = {"phase": "Succeeded", "containerStatuses": [ended]}
        with tolerating(403, 404):  # The Job or its namespace is being deleted.
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
            created = (await self._kube.create(pod))["metadata"]["name"]
            await self._kube.patch("Pod", created, {"status": status}, namespace, "status")
