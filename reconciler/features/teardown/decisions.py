"""How a pass can end, when it may go on, and what it then writes to the HiveConfig."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from reconciler.features.teardown.views import (
    CONTROLLERS,
    OPERATOR,
    TARGET_LABEL,
    Deployment,
    HiveConfig,
)
from reconciler.kube import conditions
from reconciler.kube.objects import JSON, Key, Object, Ref, timestamp
from reconciler.kube.views import Namespace
from reconciler.settings import namespace_name
from reconciler.words import some

REMOVED_CONDITION = "FormerNamespacesRemoved"
READY_CONDITION = "Ready"

REMOVED = "Removed"
DRAINING = "Draining"
TARGET_NOT_READY = "TargetNotReady"
INVALID_BUNDLE = "InvalidBundle"
CANNOT_CREATE = "ErrorCreatingHiveNamespace"
CANNOT_LIST = "ErrorListingTargetNamespaces"
CANNOT_DEPLOY = "ErrorDeployingHive"
CANNOT_SCRUB = "ErrorScrubbingOldNamespaces"
ERRORS = (CANNOT_CREATE, CANNOT_LIST, CANNOT_DEPLOY, CANNOT_SCRUB)
OPERATOR_RUNNING = "HiveOperatorRunning"


class Outcome(NamedTuple):
    reason: str
    message: str


class Halt(Exception):
    """The pass can go no further."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.outcome = Outcome(reason, message)


def operator_warning(operators: Iterable[Deployment]) -> str | None:
    if running := sorted(str(each.key) for each in operators if each.spec.replicas > 0):
        return f"we change nothing while {OPERATOR} has replicas: Deployment {some(running)}"
    return None


def require_valid_target(config: HiveConfig) -> None:
    try:
        namespace_name(config.target)
    except ValueError as expected:
        message = f"spec.targetNamespace is {config.target[:80]!r}; expected {expected}"
        raise Halt(CANNOT_CREATE, message) from None


def require_usable(obj: Object | None) -> None:
    """Applying to a dying object succeeds, but does not save it."""
    if obj and obj.deleting:
        raise Halt(TARGET_NOT_READY, f"{obj.ref} is terminating; we wait until it has gone")


def require_present(workload: Ref, need: Ref, found: Object | None) -> None:
    if found is None:
        raise Halt(TARGET_NOT_READY, f"{workload} needs {need}, which does not exist")
    require_usable(found)


def needs_label(target: Namespace) -> bool:
    """Without the label we would forget the namespace once the target changes again."""
    needed = target.labels.get(TARGET_LABEL) != "true"
    if needed and target.paused:
        raise Halt(TARGET_NOT_READY, f"{target.ref} is paused, so we cannot label it")
    return needed


def require_successor(config: HiveConfig, controllers: Deployment | None) -> None:
    """With no bundle to vouch for the target, a typo must take nothing down."""
    if controllers is None or controllers.deleting:
        key = Key(config.target, CONTROLLERS)
        raise Halt(TARGET_NOT_READY, f"nothing is deleted until Deployment {key} exists")


def former(config: HiveConfig, labelled: Iterable[Namespace]) -> list[Namespace]:
    return sorted((each for each in labelled if each.name != config.target), key=lambda n: n.name)


def outcome(
    target: str, waiting: Mapping[str, Sequence[str]], failures: Sequence[Outcome]
) -> Outcome:
    """`waiting` holds what each former namespace that is left still waits for."""
    if failures:
        return Outcome(failures[0].reason, "; ".join(failure.message for failure in failures))
    if waiting:
        parts = (f"{name} waits for {some(blockers)}" for name, blockers in waiting.items())
        return Outcome(DRAINING, "; ".join(parts))
    return Outcome(REMOVED, f"the target is {target}, and no former namespace is left")


def status_update(config: HiveConfig, result: Outcome, now: datetime, *, bundled: bool) -> JSON:
    """The status fields to change. `Ready` is the deployer's, so ours only with a bundle."""
    done, status = result.reason == REMOVED, config.status
    stored = _probed(status.conditions, REMOVED_CONDITION, done, result, now)
    changes: JSON = {}
    if bundled:
        ready = Outcome("DeploymentSuccess", "Hive is deployed successfully") if done else result
        stored = _probed(stored, READY_CONDITION, done, ready, now)
        generation = config.metadata.generation
        if (status.observed_generation, status.config_applied) != (generation, done):
            changes = {"observedGeneration": generation, "configApplied": done}
    return changes | {"conditions": stored} if stored != status.conditions else changes


def _probed(
    stored: conditions.Conditions, type_: str, holds: bool, result: Outcome, now: datetime
) -> conditions.Conditions:
    updated = conditions.with_condition(stored, type_, str(holds), *result, now)
    if updated == stored:
        return stored
    probe = {"lastProbeTime": timestamp(now)}
    return tuple(entry | probe if entry.get("type") == type_ else entry for entry in updated)
