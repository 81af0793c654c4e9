"""The one object that a feature exposes."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Generic, Literal, TypeVar

import attrs

from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.objects import JSON, Key, Object, Ref, Resource
from reconciler.loop.context import Context
from reconciler.loop.findings import (
    Comparison,
    Finding,
    Past,
    Progress,
    RolloutState,
    State,
    Summary,
)
from reconciler.loop.prerequisites import first_blocker
from reconciler.settings import Settings
from reconciler.telemetry.logs import log
from reconciler.turns import in_turns

S = TypeVar("S", bound=Settings)

READ = ("get", "list", "watch")


@attrs.frozen
class Right:
    resource: Resource
    verbs: tuple[str, ...]
    subresource: str = ""
    namespace: str = ""
    """Empty for the whole cluster."""
    name: str = ""
    optional: str = ""
    """If the feature works without it: what is lost, and which component grants it."""


@attrs.frozen
class Mark:
    """Something that we left on an object and that outlives us."""

    object: Object
    what: str
    """Such as `taint x` or `finalizer y`."""
    undo: JSON | None = None
    """The merge patch that removes it; None if it is upstream's and needs a successor."""
    subresource: str = ""
    last: bool = False
    """It may be removed only once all of the feature's other marks have gone."""
    then_delete: bool = False
    """The whole object is ours, and is deleted after `undo`."""


@attrs.frozen
class Caution:
    """Something that the controller which takes over from us would read differently."""

    message: str
    grave: bool = False
    """It would do harm, so `release` needs `--force`."""


@attrs.frozen
class Check:
    subject: str
    result: Literal["ok", "warning", "failed", "unknown"]
    message: str = ""
    advice: str = ""


class Feature(abc.ABC, Generic[S]):
    """Its stores, controllers and rights. `__init__` declares them, and does no I/O."""

    settings_class: ClassVar[type[Settings]]
    crd_fields: ClassVar[Mapping[Resource, Sequence[str]]] = {}
    """The dotted paths that each CRD must keep for the feature to work."""
    upstream_leases: ClassVar[str] = ""
    """A glob for the names of upstream's Leases. While one is held, `ties` are upstream's."""

    def __init__(self, settings: S, ctx: Context) -> None:
        self.settings = settings
        self.ctx = ctx

    @abc.abstractmethod
    def rights(self) -> Iterable[Right]:
        """What it needs with these settings, beyond our Lease and Events."""

    async def preview(self) -> Iterable[Finding]:
        """Every `Reconciler`'s plans, rendered. Override it to add the plans that would follow."""
        return [finding for preview in self.ctx.previews for finding in await preview()]

    async def notices(self) -> Iterable[Finding]:
        """What there is to say that no controller decides.

        The leader asks every `RECONCILER_FINDINGS_PERIOD`, so it should cost no request.
        """
        return ()

    @abc.abstractmethod
    def summary(self) -> str:
        """What it looks after, in a few words: `5000 Nodes, 4998 Hypervisors`."""

    def scope(self) -> str:
        """The settings that narrow what it looks after, as recorded on the Lease."""
        return ""

    def progress(self) -> Iterable[Progress]:
        """How far each roll has come, unless a finding carries that."""
        return ()

    async def rollouts(self) -> Iterable[RolloutState]:
        """For `status --wait`, which besides waits for every finding that has an effect."""
        return ()

    def history(self) -> Iterable[Past]:
        """What it has on record of its latest work."""
        return ()

    def parent(self, finding: Finding) -> Ref | None:
        """The object, such as a pool, whose `status` includes this finding about a part of it."""
        return None

    def in_use(self) -> Mapping[Ref, Ref]:
        """What `plan` counts as a disruption if it goes, each with the Node or pod that it is."""
        return {}

    def reads_secret(self, key: Key) -> bool:
        """Whether `plan` should lay this Secret over the cluster, if its input has it."""
        return False

    async def summaries(self, change: Comparison) -> Iterable[Summary]:
        return ()

    @classmethod
    async def marks(cls, api: Client) -> Iterable[Mark]:
        """What it has left on objects. Read live, as `release` works with the feature off too."""
        return ()

    @classmethod
    async def ties(cls, api: Client) -> Iterable[Mark]:
        """For `release --detach`: the finalizers and owner references that a successor needs."""
        return ()

    @classmethod
    async def cautions(cls, api: Client) -> Iterable[Caution]:
        """For `release` without `--detach`: what will change under the successor."""
        return ()

    async def check(self) -> Iterable[Check]:
        """Its own preflight, beyond rights, CRDs, rivals and marks."""
        return ()

    async def serve(self) -> None:
        """Serve requests, such as a webhook's. It runs on every replica, in a dry run too."""

    async def stop_serving(self) -> None:
        """Wind down at SIGTERM. `serve` and the stores go on meanwhile; the Lease does not."""

    async def lead(self) -> None:
        """Do background work beside the controllers, for as long as we lead."""

    async def close(self) -> None:
        """Lets go of sessions and threads."""

    async def findings(self, *, from_last_plans: bool = False) -> list[Finding]:
        """All that it has to say, and whatever keeps it from seeing the whole picture.

        `from_last_plans` is for the leader, which need not decide again what it has decided.
        """
        ctx = self.ctx
        found = [
            Finding(None, State.HELD, "RivalActive", rival.blocker, advice=_STOP_RIVAL)
            if rival.held
            else Finding(None, State.UNKNOWN, "RivalUnknown", rival.blocker, advice=_RUN_CHECK)
            for rival in ctx.rivals
            if rival.blocker
        ]
        found += {
            Finding(obj.ref, State.INVALID, reason, error, advice="correct that field"): None
            for store in ctx.stores
            for obj, error, reason in store.broken.values()
        }
        if blockers := dict.fromkeys(store.blocker for store in ctx.stores if store.blocker):
            return found + [
                Finding(None, State.UNKNOWN, "CannotRead", blocker, advice=_RUN_CHECK)
                for blocker in blockers
            ]
        try:
            # While a rival leads, no controller makes a plan.
            decided = from_last_plans and not first_blocker(ctx.rivals)
            plans = ctx.last_plans.findings() if decided else await self.preview()
            said = {each: None async for each in in_turns([*plans, *await self.notices()])}
            return found + await ctx.blocked.shown_in(list(said))
        except Exception as error:
            if not isinstance(error, errors.Failure):
                log.exception("gathering findings crashed")
            why = str(error) or repr(error)
            return [*found, Finding(None, State.UNKNOWN, "CannotExplain", why, advice=_RUN_CHECK)]


_STOP_RIVAL = "scale the other controller to zero; we write nothing until its Lease runs out"
_RUN_CHECK = "run `reconciler check`"
