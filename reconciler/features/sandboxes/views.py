"""What we read of Pools, sandboxes, snapshots, pods and Jobs, and the keys that they carry."""

import enum
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec

from reconciler.kube.conditions import Conditions
from reconciler.kube.kinds import FINISHED_PHASES, JOBS, PODS
from reconciler.kube.objects import JSON, PREFIX, Key, Object, Owner, Resource, View
from reconciler.kube.owners import Owned
from reconciler.kube.views import IS_READY, Flag
from reconciler.words import quoted

GROUP = "sandbox.opensandbox.io"
POOLS = Resource(f"{GROUP}/v1alpha1", "Pool", "pools")
SANDBOXES = Resource(f"{GROUP}/v1alpha1", "BatchSandbox", "batchsandboxes")
SNAPSHOTS = Resource(f"{GROUP}/v1alpha1", "SandboxSnapshot", "sandboxsnapshots")

POOL_NAME = f"{GROUP}/pool-name"
POOL_REVISION = f"{GROUP}/pool-revision"
EVICT = "pool.opensandbox.io/evict"
SANDBOX_NAME = f"batch-sandbox.{GROUP}/name"
POD_INDEX = f"batch-sandbox.{GROUP}/pod-index"
SNAPSHOT_NAME = f"{GROUP}/sandbox-snapshot-name"
SANDBOX_UID = f"{PREFIX}sandbox-uid"
NODE_ACCESS = f"{GROUP}/privileged-node-access"

ALLOC_STATUS = f"{GROUP}/alloc-status"
ALLOC_RELEASE = f"{GROUP}/alloc-release"
ALLOC_RELEASED = f"{GROUP}/alloc-released"
ENDPOINTS = f"{GROUP}/endpoints"
RESTART_CONFIG = f"{GROUP}/restart-config"
RESTART_RECORD = f"{GROUP}/restart-record"
CHECKPOINT_PROVIDER = f"{GROUP}/checkpoint-provider"
EARLIER_RESTARTS = f"{PREFIX}earlier-restarts"
REPLACE_LOST_PODS = f"{PREFIX}replace-lost-pods"
FINISHED_TASKS = f"{PREFIX}finished-tasks"
DETACHING = f"{PREFIX}detaching"
WAS_PAUSED = f"{PREFIX}was-paused"
SAVED_IMAGES = f"{PREFIX}saved-images"
MARK_ADDED = f"{PREFIX}mark-added"
REPLACEMENT = f"{PREFIX}replaces-lost-pod"

POOL_ALLOCATION = f"pool.{GROUP}/pool-allocation"
TASK_CLEANUP = f"batch-sandbox.{GROUP}/task-cleanup"
SNAPSHOT_CLEANUP = f"sandboxsnapshot.{GROUP}/cleanup"

ANY_POOL = "*"


class InvalidSpec(ValueError):
    """Something that the API server lets through and that we cannot act on."""


class Phase(enum.StrEnum):
    NEW = ""
    PENDING = "Pending"
    RUNNING = "Succeed"
    PAUSING = "Pausing"
    PAUSED = "Paused"
    RESUMING = "Resuming"
    FAILED = "Failed"


PAUSE_PHASES = (Phase.PAUSING, Phase.PAUSED, Phase.RESUMING)


class SnapshotPhase(enum.StrEnum):
    PENDING = "Pending"
    COMMITTING = "Committing"
    READY = "Succeed"
    FAILED = "Failed"


def compact(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def created(obj: Object) -> datetime:
    """An object that `plan` made up is the newest of all."""
    return obj.metadata.creation_timestamp or datetime.max.replace(tzinfo=UTC)


def owned_by(obj: Object, owner: Object) -> bool:
    return obj.controller is not None and obj.controller.uid == owner.uid


def owner_of(obj: Object, resource: Resource) -> Owner | None:
    """Its controller, if that is of this kind."""
    for owner in obj.metadata.owner_references:
        if owner.controller:
            ours = owner.kind == resource.kind and owner.api_version.startswith(f"{GROUP}/")
            return owner if ours else None
    return None


def owner_keys(obj: Object, resource: Resource) -> list[Key]:
    return [Key(obj.namespace, owner.name)] if (owner := owner_of(obj, resource)) else []


class Capacity(View, frozen=True):
    buffer_min: int = 0
    buffer_max: int = 0
    pool_min: int = 0
    pool_max: int = 0


class Pace(View, frozen=True):
    max_unavailable: Any = None


class Recycle(View, frozen=True):
    type: str = "Delete"


class PoolSpec(View, frozen=True):
    template: Any = None
    capacity_spec: Capacity = Capacity()
    scale_strategy: Pace = Pace()
    update_strategy: Pace = Pace()
    recycle_strategy: Recycle = Recycle()


class Pool(Object, frozen=True):
    resource = POOLS
    spec: PoolSpec = PoolSpec()
    status: JSON = msgspec.field(default_factory=dict)


class SandboxSpec(View, frozen=True):
    replicas: int = 1
    pool_ref: str = ""
    template: Any = None
    shard_patches: Any = None
    task_template: Any = None
    shard_task_patches: Any = None
    task_resource_policy_when_completed: str = "Retain"
    expire_time: str = ""
    pause: bool | None = None


class Sandbox(Object, frozen=True):
    resource = SANDBOXES
    spec: SandboxSpec = SandboxSpec()
    status: JSON = msgspec.field(default_factory=dict)

    @property
    def phase(self) -> str:
        """Its stored phase. A backup restores no status, so annotations stand in for `Paused`."""
        if phase := self.status.get("phase"):
            return phase  # type: ignore[no-any-return]
        # OpenSandbox's controller and version 0.2.0 leave only the emptied endpoints.
        gave_up_its_pod = self.spec.pause and self.annotations.get(ENDPOINTS) == "[]"
        return Phase.PAUSED if gave_up_its_pod or WAS_PAUSED in self.annotations else Phase.NEW

    @property
    def conditions(self) -> Conditions:
        return tuple(self.status.get("conditions") or ())

    def sibling(self, name: str) -> Key:
        return Key(self.metadata.namespace, name)

    def expiry(self) -> datetime | None:
        if not (text := self.spec.expire_time):
            return None
        try:
            if (time := datetime.fromisoformat(text.upper())).tzinfo:
                return time
        except ValueError:
            pass
        raise InvalidSpec(f"spec.expireTime {quoted(text)} is not an RFC 3339 time with a zone")

    def expired(self, now: datetime) -> bool:
        try:
            return (expiry := self.expiry()) is not None and expiry <= now
        except InvalidSpec:
            return False


class SnapshotSpec(View, frozen=True):
    sandbox_name: str = ""


class Image(View, frozen=True, omit_defaults=True):
    container_name: str
    image_uri: str
    image_digest: str = ""


class SnapshotStatus(View, frozen=True):
    phase: str = ""
    format: str = ""
    conditions: Conditions = ()
    source_pod_name: str = ""
    source_node_name: str = ""
    containers: tuple[Image, ...] = ()


class SandboxSnapshot(Object, frozen=True):
    resource = SNAPSHOTS
    spec: SnapshotSpec = SnapshotSpec()
    status: SnapshotStatus = SnapshotStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in (SnapshotPhase.READY, SnapshotPhase.FAILED)


class Named(View, frozen=True):
    name: str = ""


class Waiting(View, frozen=True):
    reason: str = ""


class Terminated(View, frozen=True):
    exit_code: Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**32)] = 0
    message: str = ""


class ContainerState(View, frozen=True):
    waiting: Waiting | None = None
    running: View | None = None
    terminated: Terminated | None = None


class LastExit(View, frozen=True):
    exit_code: int = 0
    reason: str = ""
    finished_at: datetime | None = None


class LastState(View, frozen=True):
    terminated: LastExit | None = None


class ContainerStatus(View, frozen=True):
    name: str = ""
    id: str = msgspec.field(default="", name="containerID")
    state: ContainerState = ContainerState()
    last_state: LastState = LastState()
    restart_count: int = 0


class PodSpec(View, frozen=True):
    node_name: str = ""
    restart_policy: str = ""
    containers: tuple[Named, ...] = ()


class PodStatus(View, frozen=True):
    phase: str = ""
    ip: str = msgspec.field(default="", name="podIP")
    conditions: tuple[Flag, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Owned, frozen=True):
    resource = PODS
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def running(self) -> bool:
        return self.status.phase == "Running" and not self.deleting

    @property
    def ready(self) -> bool:
        return self.running and IS_READY in self.status.conditions

    @property
    def finished(self) -> bool:
        return self.status.phase in FINISHED_PHASES

    @property
    def pool(self) -> Owner | None:
        return owner_of(self, POOLS)

    @property
    def pooled(self) -> bool:
        """Whether it came from a Pool. Deleting that, or a restore, takes its owner away."""
        if self.controller:
            return self.pool is not None
        return bool(self.marked_for) or POOL_NAME in self.metadata.labels

    @property
    def marked_for(self) -> str:
        """The uid of the sandbox that has used it since it was last recycled, if any has."""
        return self.metadata.labels.get(SANDBOX_UID, "")

    @property
    def revision(self) -> str:
        return self.metadata.labels.get(POOL_REVISION, "")

    @property
    def restarts(self) -> int:
        return sum(each.restart_count for each in self.status.container_statuses)

    @property
    def waiting_reasons(self) -> list[str]:
        statuses = (*self.status.init_container_statuses, *self.status.container_statuses)
        return [each.state.waiting.reason for each in statuses if each.state.waiting]


class JobStatus(View, frozen=True):
    succeeded: int = 0
    conditions: Conditions = ()


class Job(Object, frozen=True):
    resource = JOBS
    spec: JSON = msgspec.field(default_factory=dict)
    status: JobStatus = JobStatus()
