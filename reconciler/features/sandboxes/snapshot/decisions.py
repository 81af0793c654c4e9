"""Takes a SandboxSnapshot from its pod through a commit Job to its end."""

from collections.abc import Sequence
from datetime import datetime

import attrs
import msgspec

from reconciler.features.sandboxes import checkpoints, saved, unsupported, views
from reconciler.features.sandboxes.settings import REGISTRY, SandboxSettings
from reconciler.features.sandboxes.snapshot import jobs
from reconciler.features.sandboxes.snapshot.steps import CheckSource
from reconciler.features.sandboxes.views import (
    SNAPSHOT_CLEANUP,
    Image,
    Job,
    Pod,
    Sandbox,
    SandboxSnapshot,
    SnapshotPhase,
)
from reconciler.kube import conditions, errors
from reconciler.kube.conditions import Condition
from reconciler.kube.events import Event
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import Plan
from reconciler.loop.steps import (
    AddFinalizer,
    Create,
    Delete,
    RemoveFinalizer,
    Step,
    Update,
    UpdateStatus,
)
from reconciler.words import quoted


@attrs.frozen(kw_only=True)
class Snapshot:
    subject: SandboxSnapshot
    now: datetime
    settings: SandboxSettings
    unsupported: str = ""
    """What in it we do not implement."""
    sandbox: Sandbox | None
    running: Sequence[Pod]
    """The sandbox's running pods."""
    commit: Job | None
    """Whatever has the name of its commit Job; it may be an earlier snapshot's."""
    unpause: Job | None
    job_pods: Sequence[Pod] = ()
    """The pods of a commit Job that has succeeded. They report the images' digests."""
    rejected: tuple[Step, str] | None = None
    """In a follow-up: the creation of the commit Job, and why the server calls the Job invalid."""


def decide(snapshot: Snapshot) -> Plan:
    subject = snapshot.subject
    if snapshot.rejected:
        step, why = snapshot.rejected
        return attrs.evolve(fail(snapshot, "BuildCommitJobFailed", why), answers=[step])
    if subject.deleting:
        return _clean_up(snapshot)
    if problem := checkpoints.format_problem(subject):
        reason, advice = checkpoints.UNSUPPORTED_FORMAT, "only OpenSandbox's controller can use it"
        left_alone = Finding(subject.ref, State.REFUSED, reason, problem, advice=advice)
        return Plan(subjects=[subject], findings=[left_alone])
    if snapshot.unsupported:
        return unsupported.leave_alone(subject, snapshot.unsupported)
    steps: list[Step] = []
    if SNAPSHOT_CLEANUP not in subject.metadata.finalizers:
        message = "gets the finalizer that removes its Jobs"
        steps.append(
            AddFinalizer(
                target=subject,
                finalizer=SNAPSHOT_CLEANUP,
                reason="FinalizerMissing",
                message=message,
                minor=True,
            )
        )
    if subject.finished:
        failed = subject.status.phase == SnapshotPhase.FAILED
        stored = conditions.read(subject.status.conditions, "Failed")
        findings = [_refused(subject, str(stored or "no reason is recorded"))] if failed else []
        if not (failed or saved.read(subject)):
            steps.append(_save(subject, subject.status.containers))
        return Plan(subjects=[subject], steps=steps, findings=findings)
    plan = _commit(snapshot)
    return attrs.evolve(plan, subjects=[subject], steps=[*steps, *plan.steps])


def fail(snapshot: Snapshot, reason: str, message: str) -> Plan:
    """The plan that ends it as `Failed`, which is final."""
    ended = conditions.updated((), Condition("Failed", "True", reason, message), now=snapshot.now)
    return Plan(
        subjects=[snapshot.subject],
        steps=[_status(snapshot.subject, SnapshotPhase.FAILED, conditions=ended)],
        findings=[_refused(snapshot.subject, f"{reason}: {message}")],
    )


def _refused(subject: SandboxSnapshot, message: str) -> Finding:
    since = subject.metadata.creation_timestamp
    return Finding(
        subject.ref, State.REFUSED, "SnapshotFailed", message, advice="take a new one", since=since
    )


def _status(subject: SandboxSnapshot, phase: SnapshotPhase, **fields: object) -> UpdateStatus:
    status = {"phase": str(phase), "observedGeneration": subject.metadata.generation}
    return UpdateStatus(target=subject, status=status | msgspec.to_builtins(fields))


def _save(subject: SandboxSnapshot, images: tuple[Image, ...]) -> Update:
    changes, message = (
        saved.patch(subject, images),
        "its images are noted where a backup keeps them",
    )
    return Update(target=subject, changes=changes, reason="Committed", message=message, minor=True)


def _succeed(snapshot: Snapshot, images: tuple[Image, ...]) -> UpdateStatus:
    ready = Condition("Ready", "True", "SnapshotReady", "Snapshot is ready")
    stored = conditions.updated((), ready, now=snapshot.now)
    return _status(snapshot.subject, SnapshotPhase.READY, conditions=stored, containers=images)


def _commit(snapshot: Snapshot) -> Plan:
    subject, job = snapshot.subject, snapshot.commit
    if result := saved.read(subject):
        return Plan(steps=[_succeed(snapshot, result.containers)])
    if not snapshot.settings.registry:
        return fail(snapshot, "RegistryNotConfigured", f"{REGISTRY} is not set")
    if job is None or not subject.status.source_pod_name:
        return _start(snapshot)
    if not views.owned_by(job, subject):
        return _committing(subject, [])  # It is an earlier snapshot's, whose removal wakes us.
    if job.status.succeeded:
        images = jobs.with_digests(subject.status.containers, job, snapshot.job_pods)
        event = Event(subject, "JobSucceeded", f"Job {job.name} succeeded")
        return Plan(
            steps=[attrs.evolve(_save(subject, images), event=event), _succeed(snapshot, images)]
        )
    if message := jobs.failure(job):
        failed = fail(snapshot, "CommitJobFailed", message)
        unpause = Create(
            view=Job,
            body=jobs.unpause(subject, job, snapshot.settings),
            reason="CommitJobFailed",
            message="thaws the containers, which the committer may have left frozen",
            tolerate=(errors.AlreadyExists, errors.Invalid, errors.Forbidden),
        )
        exists = snapshot.unpause is not None and views.owned_by(snapshot.unpause, subject)
        return attrs.evolve(
            failed,
            steps=failed.steps if exists else [unpause, *failed.steps],
            events=[Event(subject, "JobFailed", message, warning=True)],
        )
    shown = subject.status.phase == SnapshotPhase.COMMITTING
    return _committing(subject, [] if shown else [_status(subject, SnapshotPhase.COMMITTING)])


def _start(snapshot: Snapshot) -> Plan:
    """Record the source pod, unless that is done, and create the commit Job."""
    subject, sandbox = snapshot.subject, snapshot.sandbox
    if sandbox is None:
        message = f"BatchSandbox {quoted(subject.spec.sandbox_name)} does not exist"
        return fail(snapshot, "BatchSandboxLookupFailed", message)
    steps: list[Step] = []
    recorded = subject
    if name := subject.status.source_pod_name:
        if (pod := next((pod for pod in snapshot.running if pod.name == name), None)) is None:
            return fail(snapshot, "SourcePodNotFound", f"pod {name} no longer runs for the sandbox")
    else:
        if not snapshot.running:
            return fail(snapshot, "SourcePodNotFound", f"{sandbox.ref} has no running pod")
        pod = snapshot.running[0]
        if not (images := jobs.images(subject, sandbox, pod, snapshot.settings)):
            return fail(
                snapshot, "NoContainers", f"the template names no container of pod {pod.name}"
            )
        source = _status(
            subject,
            SnapshotPhase.PENDING,
            sourcePodName=pod.name,
            sourceNodeName=pod.spec.node_name,
            containers=images,
        )
        steps.append(source)
        recorded = msgspec.structs.replace(
            subject, status=msgspec.convert(source.status, views.SnapshotStatus)
        )
    if problem := checkpoints.provider_problem([pod]):
        return fail(snapshot, checkpoints.UNSUPPORTED_PROVIDER, problem)
    if snapshot.commit is None:
        steps += [
            CheckSource(target=subject, pod_uid=pod.uid),
            Create(
                view=Job,
                body=jobs.commit(recorded, pod, snapshot.settings),
                reason="Committing",
                message="saves a pod",
                event=Event(
                    subject, "CreatedJob", f"Created Job {jobs.commit_key(subject.key).name}"
                ),
            ),
            _status(subject, SnapshotPhase.COMMITTING),
        ]
    return _committing(subject, steps)


def _committing(subject: SandboxSnapshot, steps: Sequence[Step]) -> Plan:
    waiting = Finding(
        subject.ref,
        State.WAITING,
        "Committing",
        f"waits for Job {jobs.commit_key(subject.key).name}",
        effect=Effect.UPDATE,
        advice="look at the Job if this lasts",
        since=subject.metadata.creation_timestamp,
    )
    return Plan(steps=steps, findings=[waiting])


def _clean_up(snapshot: Snapshot) -> Plan:
    subject = snapshot.subject
    if SNAPSHOT_CLEANUP not in subject.metadata.finalizers:
        return Plan()
    own = [
        job for job in (snapshot.commit, snapshot.unpause) if job and views.owned_by(job, subject)
    ]
    first, since = "its Jobs are removed first", subject.metadata.deletion_timestamp
    if any(job is snapshot.unpause and jobs.is_running(job) and not job.deleting for job in own):
        advice = "a running unpause Job has to end"
        waiting = Finding(subject.ref, State.WAITING, "Deleting", first, advice=advice, since=since)
        return Plan(subjects=[subject], findings=[waiting])
    steps: list[Step] = [
        Delete(target=job, reason="Deleting", message=f"goes with {subject.ref}") for job in own
    ]
    steps.append(
        RemoveFinalizer(
            target=subject,
            finalizer=SNAPSHOT_CLEANUP,
            effect=Effect.DELETE,
            reason="Deleting",
            message=first,
            since=since,
        )
    )
    return Plan(subjects=[subject], steps=steps)
