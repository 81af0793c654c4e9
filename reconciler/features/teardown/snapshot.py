"""What the plan of a move rests on."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path

import attrs

from reconciler.features.teardown.bundle import Item
from reconciler.features.teardown.inventory import Contents
from reconciler.features.teardown.settings import TeardownSettings
from reconciler.features.teardown.views import OPERATOR, Deployment, HiveConfig
from reconciler.kube.errors import Failure
from reconciler.kube.managed_fields import Managed
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import Object, Ref
from reconciler.kube.views import Namespace
from reconciler.loop.steps import Step
from reconciler.settings import namespace_name
from reconciler.words import some


@attrs.frozen(kw_only=True)
class Stored:
    """The part of a snapshot that comes from the stores, and is confirmed before a write."""

    config: HiveConfig
    labelled: Sequence[Namespace]
    operators: Sequence[Deployment]
    successor: Deployment | None
    """The target's `hive-controllers`."""

    @property
    def former(self) -> list[Namespace]:
        return [each for each in self.labelled if each.name != self.config.target]

    @property
    def _has_target(self) -> bool:
        return any(each.name == self.config.target and not each.deleting for each in self.labelled)

    @property
    def has_successor(self) -> bool:
        return self.successor is not None and not self.successor.deleting

    @property
    def may_move(self) -> bool:
        """False where the plan needs no live read, since it will go no further."""
        config = self.config
        return not (config.paused or operator_warning(self.operators) or invalid_target(config))

    def outdated_by(self, newer: "Stored") -> bool:
        """A pass labels its target and unlabels the others itself, which outdates nothing."""
        config, known = newer.config, {each.uid: each.paused for each in self.former}
        return (
            (config.uid, config.target, newer.may_move)
            != (self.config.uid, self.config.target, self.may_move)
            or any(known.get(each.uid) != each.paused for each in newer.former)
            or (self._has_target and not newer._has_target)
            or (self.has_successor and not newer.has_successor)
        )


@attrs.frozen(kw_only=True)
class Snapshot:
    """All that the plan of a move rests on. A live read that failed is there as its error."""

    stored: Stored
    settings: TeardownSettings
    now: datetime
    edited: bool = False
    """Whether the HiveConfig's status predates its spec."""
    items: Sequence[Item] | BadManifest = ()
    bundle_absent: Path | None = None
    """The bundle's folder, if it does not exist on this machine."""
    target: Namespace | Failure | None = None
    applied: Mapping[Ref, Managed | Failure | None] = attrs.field(factory=dict)
    needed: Mapping[Ref, Object | Failure | None] = attrs.field(factory=dict)
    contents: Mapping[str, Contents] = attrs.field(factory=dict)
    """By former namespace."""
    failed: Mapping[Step, Failure] = attrs.field(factory=dict)
    """In a follow-up: the steps of the move that failed."""


def operator_warning(operators: Iterable[Deployment]) -> str | None:
    if running := sorted(str(each.key) for each in operators if each.spec.replicas > 0):
        return f"we change nothing while {OPERATOR} has replicas: Deployment {some(running)}"
    return None


def invalid_target(config: HiveConfig) -> str | None:
    try:
        namespace_name(config.target)
    except ValueError as expected:
        return f"spec.targetNamespace is {config.target[:80]!r}; expected {expected}"
    return None
