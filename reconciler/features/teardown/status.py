"""What the HiveConfig's status says of a move."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from reconciler.features.teardown.views import HiveConfig
from reconciler.kube import conditions
from reconciler.kube.conditions import Condition
from reconciler.kube.events import Event
from reconciler.kube.objects import JSON
from reconciler.loop.steps import Step, UpdateStatus
from reconciler.words import some

REMOVED_CONDITION = "FormerNamespacesRemoved"
READY_CONDITION = "Ready"
UNSUPPORTED = "UnsupportedSettings"
"""A condition's type, and its reason."""

REMOVED = "Removed"
DRAINING = "Draining"
TARGET_NOT_READY = "TargetNotReady"
INVALID_BUNDLE = "InvalidBundle"
CANNOT_CREATE = "ErrorCreatingHiveNamespace"
CANNOT_LIST = "ErrorListingTargetNamespaces"
CANNOT_DEPLOY = "ErrorDeployingHive"
CANNOT_SCRUB = "ErrorScrubbingOldNamespaces"
ERRORS = (CANNOT_CREATE, CANNOT_LIST, CANNOT_DEPLOY, CANNOT_SCRUB)

_DEPLOYED = Condition(READY_CONDITION, "True", "DeploymentSuccess", "Hive is deployed successfully")


def unfinished(reason: str, message: str) -> Condition:
    return Condition(REMOVED_CONDITION, "False", reason, message)


def progress(target: str, waiting: Mapping[str, Sequence[str]]) -> Condition:
    """`waiting` holds what each former namespace that is left still waits for."""
    if waiting:
        parts = (f"{name} waits for {some(blockers)}" for name, blockers in waiting.items())
        return unfinished(DRAINING, "; ".join(parts))
    message = f"the target is {target}, and no former namespace is left"
    return Condition(REMOVED_CONDITION, "True", REMOVED, message)


def unsupported(config: HiveConfig) -> Condition | None:
    if not (names := config.unsupported):
        return None
    message = f"reconciler does not act on {', '.join(names)}"
    return Condition(UNSUPPORTED, "True", UNSUPPORTED, message)


def changes(config: HiveConfig, removed: Condition, now: datetime, *, bundled: bool) -> JSON:
    """The status fields to change. `Ready` is the deployer's, so ours only with a bundle."""
    status, ignored = config.status, unsupported(config)
    wanted = [removed, ignored] if ignored else [removed]
    fields: JSON = {}
    if bundled:
        if not removed.holds:
            ready = removed._replace(type=READY_CONDITION)
        elif ignored:
            ready = ignored._replace(type=READY_CONDITION, status="False")
        else:
            ready = _DEPLOYED
        wanted.append(ready)
        generation = config.metadata.generation
        if (status.observed_generation, status.config_applied) != (generation, ready.holds):
            fields = {"observedGeneration": generation, "configApplied": ready.holds}
    kept = status.conditions if ignored else conditions.without(status.conditions, UNSUPPORTED)
    stored = conditions.updated(kept, *wanted, now=now, touch="lastProbeTime")
    return fields | {"conditions": stored} if stored != status.conditions else fields


def record(config: HiveConfig, removed: Condition, now: datetime, *, bundled: bool) -> list[Step]:
    if not (fields := changes(config, removed, now, bundled=bundled)):
        return []
    warning = Event(config, removed.reason, removed.message, warning=True, once=True)
    step = UpdateStatus(
        target=config,
        status=fields,
        message=f"its status gets the reason {removed.reason}",
        event=None if removed.reason in (REMOVED, DRAINING) else warning,
    )
    return [step]
