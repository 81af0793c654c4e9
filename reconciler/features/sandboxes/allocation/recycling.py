"""What becomes of a pod that its sandbox has given back."""

import enum
from datetime import datetime
from functools import lru_cache
from typing import Annotated, NamedTuple

import msgspec

from reconciler import durations
from reconciler.features.sandboxes.allocation.claims import Tenant
from reconciler.features.sandboxes.allocation.ledger import Ledger
from reconciler.features.sandboxes.allocation.stock import PodState
from reconciler.features.sandboxes.views import (
    RESTART_CONFIG,
    RESTART_RECORD,
    InvalidSpec,
    Pod,
    Pool,
    compact,
)
from reconciler.kube.objects import View

_DEFAULT_RETRIES = 3

_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class RestartConfig(View, frozen=True):
    blacklist: frozenset[str] | None = None
    retry_interval: str = "30s"
    max_retries: Annotated[int, msgspec.Meta(ge=0)] = 0
    """Zero means the default, as it does upstream."""
    restart_command: tuple[str, ...] | None = None


class RestartRecord(View, frozen=True):
    id: str
    start_time: _Time
    containers: dict[str, str]
    stay: str = ""
    last_retry_time: _Time | None = None
    retry_count: int = 0
    last_error: str = ""


class Action(enum.Enum):
    DONE = enum.auto()
    UNMARK = enum.auto()
    """It is recycled, and only its mark is left to take off."""
    DELETE = enum.auto()
    RESTART = enum.auto()
    WAIT = enum.auto()


class Verdict(NamedTuple):
    action: Action
    why: str = ""
    """The reason for a wait, or for a deletion that the strategy did not ask for."""
    seconds: float | None = None
    record: str = ""
    """To store before a restart."""
    containers: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    failed: bool = False
    """The last restart command failed, as `why` says."""


def restart_config(pool: Pool) -> RestartConfig:
    config = _parse_config(pool.annotations.get(RESTART_CONFIG) or "{}")
    if isinstance(config, str):
        raise InvalidSpec(config)
    return config


@lru_cache(maxsize=4)
def _parse_config(text: str) -> RestartConfig | str:
    """Or why it cannot be read. Cached, since a pass asks for it once for each returned pod."""
    try:
        config = msgspec.json.decode(text, type=RestartConfig)
        durations.seconds(config.retry_interval)
    except (msgspec.DecodeError, RecursionError) as error:
        return f"{RESTART_CONFIG} cannot be read: {error}"
    except ValueError as accepted:
        return f"{RESTART_CONFIG}: retryInterval must be {accepted}"
    return config


def problem(pool: Pool) -> str:
    if pool.spec.recycle_strategy.type == "Restart":
        try:
            restart_config(pool)
        except InvalidSpec as error:
            return f"{error}; released pods are deleted instead"
    return ""


def returned(ledger: Ledger, pool: Pool, now: datetime) -> list[tuple[Pod, Verdict]]:
    return [(pod, judge(ledger, pod, now)) for pod in ledger.stock(pool)[PodState.RETURNED]]


def judge(ledger: Ledger, pod: Pod, now: datetime) -> Verdict:
    if (tenant := ledger.tenant(pod.key)) is None:
        return Verdict(Action.WAIT, "it is not given back")
    found = verdict(pod, ledger.pool_of(pod), tenant, now)
    marked = pod.marked_for and not pod.deleting
    return Verdict(Action.UNMARK) if found.action is Action.DONE and marked else found


def verdict(pod: Pod, pool: Pool | None, tenant: Tenant, now: datetime) -> Verdict:
    strategy = pool.spec.recycle_strategy.type if pool else "Delete"
    if pod.deleting or strategy == "Noop":
        return Verdict(Action.DONE)
    if pod.paused:
        return Verdict(Action.WAIT, "it has the pause annotation")
    if pool is None or strategy != "Restart":
        return Verdict(Action.DELETE)
    if not pod.running:
        return Verdict(Action.DELETE, "it is not Running")
    try:
        # The defaults might skip a wipe that the next tenant relies on.
        config = restart_config(pool)
    except InvalidSpec as error:
        return Verdict(Action.DELETE, str(error))
    return _restart(pod, config, tenant, now)


def _restart(pod: Pod, config: RestartConfig, tenant: Tenant, now: datetime) -> Verdict:
    running = {c.name: c.id for c in pod.status.container_statuses if c.state.running is not None}
    record = _record(pod)
    if record is None or (record.id, record.stay) != tenant:
        spared = config.blacklist or ()
        containers = {name: id_ for name, id_ in running.items() if name not in spared}
        record = RestartRecord(tenant.name, now, containers, tenant.stay)
    elif all(running.get(name, id_) != id_ for name, id_ in record.containers.items()):
        return Verdict(Action.DONE)

    interval = durations.seconds(config.retry_interval)
    if record.last_retry_time:
        left = interval - (now - record.last_retry_time).total_seconds()
        if left > 0 and record.last_error:
            return Verdict(Action.WAIT, record.last_error, left, failed=True)
        if left > 0:
            return Verdict(Action.WAIT, "its containers are restarting", left)
    if record.retry_count >= (config.max_retries or _DEFAULT_RETRIES):
        outlived = f"its containers outlived {record.retry_count} restarts"
        if stopped := ", ".join(name for name in record.containers if name not in running):
            # After a few restarts in a row, the kubelet's backoff is longer than our patience.
            outlived = f"the kubelet has not started {stopped} again in time"
        return Verdict(Action.DELETE, record.last_error or outlived)
    tried = msgspec.structs.replace(
        record, last_retry_time=now, retry_count=record.retry_count + 1, last_error=""
    )
    return Verdict(
        Action.RESTART,
        seconds=interval,
        record=compact(tried),
        containers=tuple(n for n, id_ in record.containers.items() if running.get(n) == id_),
        command=config.restart_command or ("kill", "1"),
    )


def with_error(record: str, error: str) -> str:
    """A `Verdict.record`, once its attempt has failed."""
    tried = msgspec.json.decode(record, type=RestartRecord)
    return compact(msgspec.structs.replace(tried, last_error=error))


def _record(pod: Pod) -> RestartRecord | None:
    try:
        return msgspec.json.decode(pod.annotations.get(RESTART_RECORD, ""), type=RestartRecord)
    except (msgspec.DecodeError, RecursionError):
        return None


def free_orphans(ledger: Ledger, pool: Pool, now: datetime) -> None:
    """Make idle the recycled pods that no record names."""
    ledger.settle()
    for pod, each in returned(ledger, pool, now) if ledger.orphans else ():
        if each.action is Action.DONE:
            ledger.recycled(pod)
