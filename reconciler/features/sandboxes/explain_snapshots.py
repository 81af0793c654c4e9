"""What a SandboxSnapshot waits for."""

from collections.abc import Iterator

from reconciler.features.sandboxes import jobs
from reconciler.features.sandboxes.cluster import Cluster
from reconciler.features.sandboxes.settings import REGISTRY
from reconciler.features.sandboxes.views import Snapshot, SnapshotPhase
from reconciler.kube import conditions
from reconciler.kube.kinds import JOBS
from reconciler.kube.objects import Ref
from reconciler.loop.findings import Effect, Finding, State, paused


def findings(cluster: Cluster, snapshot: Snapshot) -> Iterator[Finding]:
    ref, since = snapshot.ref, snapshot.metadata.creation_timestamp
    job = jobs.commit_key(snapshot.key)
    if snapshot.paused:
        yield paused(snapshot)
    elif snapshot.deleting:
        message, advice = "its Jobs are removed first", "a running unpause Job has to end"
        since = snapshot.metadata.deletion_timestamp
        yield Finding(ref, State.WAITING, "Deleting", message, None, advice, since)
    elif snapshot.status.phase == SnapshotPhase.FAILED:
        failed = conditions.find(snapshot.status.conditions, "Failed") or {}
        message = f"{failed.get('reason')}: {failed.get('message')}"
        yield Finding(ref, State.REFUSED, "SnapshotFailed", message, None, "take a new one", since)
    elif snapshot.finished:
        return
    elif cluster.jobs is None:
        message = f"RegistryNotConfigured: {REGISTRY} is not set"
        yield Finding(ref, State.REFUSED, "SnapshotFailed", message, None, "set it", since)
    else:
        message, advice = f"waits for Job {job.name}", "look at the Job if this lasts"
        yield Finding(ref, State.WAITING, "Committing", message, Effect.UPDATE, advice, since)
        if job not in cluster.jobs:
            yield Finding(Ref(JOBS, job), State.PENDING, "Committing", "saves a pod", Effect.CREATE)
