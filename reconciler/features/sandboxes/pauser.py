"""Carries out the step of a pause or a resume that `pausing` decides on."""

from reconciler.features.sandboxes import creating, pausing
from reconciler.features.sandboxes.cluster import Cluster
from reconciler.features.sandboxes.executors import Run
from reconciler.features.sandboxes.pausing import Action, Step
from reconciler.features.sandboxes.situation import Situation
from reconciler.features.sandboxes.status import TaskReport, Turn
from reconciler.features.sandboxes.views import InvalidSpec, Phase, Snapshot
from reconciler.kube import errors
from reconciler.kube.kinds import PODS


class Pauser:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._api = cluster.ctx.api
        self._events = cluster.ctx.events

    async def _step(self, seen: Situation, report: TaskReport) -> tuple[Step, Snapshot | None]:
        sandbox, snapshots = seen.sandbox, self._cluster.snapshots
        key = pausing.snapshot_key(sandbox)
        if sandbox.phase == Phase.RESUMING and (snapshots.absent or key not in snapshots):
            await snapshots.refresh(key)
            if snapshots.absent:
                raise errors.Failure("the SandboxSnapshot CRD has only just been installed")
        facts = self._cluster.pause_facts(sandbox, seen.pods, report.accepted)
        return pausing.decide(sandbox, facts), facts.snapshot

    async def take_step(
        self, seen: Situation, runs: list[Run], report: TaskReport, failures: list[errors.Failure]
    ) -> Turn | None:
        """None after a change to the spec, which the next reconcile starts from."""
        sandbox, api = seen.sandbox, self._api
        (action, turn), snapshot = await self._step(seen, report)
        match action:
            case Action.DELETE_SNAPSHOT if snapshot and not snapshot.deleting:
                await api.delete(snapshot)
            case Action.TAKE_SNAPSHOT if all(run.over for run in runs):
                await api.create(Snapshot, pausing.snapshot_body(sandbox))
            case Action.DELETE_PODS:
                for own in seen.pods:
                    if not own.deleting:
                        await api.delete(own)
            case Action.DETACH:
                pod = (
                    await api.get_json(PODS, seen.pods[0].key)
                    if seen.pooled and seen.pods
                    else None
                )
                if seen.pooled and pod is None:
                    return pausing.pod_not_found().turn
                await api.patch(sandbox, {"spec": pausing.detach(sandbox, pod)})
                return None
            case Action.RESTORE if snapshot:
                try:
                    secret = self._cluster.settings.resume_pull_secret
                    changes = pausing.restore(sandbox, snapshot, secret)
                except InvalidSpec as error:
                    self._events.warning(sandbox, "InvalidSpec", str(error), once=True)
                    return turn
                if changes:
                    await api.patch(sandbox, {"spec": changes})
                    return None
                failures += await creating.create_missing(self._cluster, seen)
        return turn
