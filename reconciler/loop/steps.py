"""The writes that a `Plan` is made of. Each is a value, so a decision can be shown or carried out.

A write with a protocol of its own, such as a Hetzner request, is a subclass of `Step` in its
feature, which that feature's `Reconciler.take` carries out.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import ClassVar

import attrs

from reconciler.kube import errors
from reconciler.kube.client import Client, Patch
from reconciler.kube.events import Event
from reconciler.kube.objects import JSON, Key, Object, Ref
from reconciler.loop.findings import Effect, Finding, State


@attrs.frozen(kw_only=True, eq=False)
class Step:
    """One write or check. `after` names steps by identity, so a subclass too needs `eq=False`."""

    target: Object | Ref | None
    """A `Ref` for what does not exist yet, and None for what is no Kubernetes object."""
    effect: Effect | None
    """None for a check that stores nothing, which `status` does not show."""
    reason: str
    """CamelCase, from a fixed set: it is a metric label."""
    message: str
    advice: str = ""
    since: datetime | None = None
    minor: bool = False
    """As `Finding.minor`: it only records what we saw, or another finding tells of it."""
    gist: str = ""
    detail: object = attrs.field(default=None, repr=False)
    """These two are handed on to its `Finding`."""
    after: "Sequence[Step] | None" = attrs.field(default=None, repr=False)
    """The earlier steps that must have succeeded; None for all of them.

    Neighbours that name the same steps, and have the same effect and reason, are sent together.
    """
    tolerate: tuple[type[errors.Failure], ...] = ()
    """Failures that hold up no later step and are not retried, such as `AlreadyExists`."""
    event: Event | None = None
    """Recorded once the step has succeeded."""
    blocker: str = ""
    """What must happen before it can succeed, as far as a failure on record shows.

    The step is tried all the same, but it and those after it are shown as waiting.
    """
    repeat_cost: ClassVar[int] = 1
    """How many repeats the damper counts for one, if undoing it sets off other writes too."""

    @property
    def ref(self) -> Ref | None:
        return self.target.ref if isinstance(self.target, Object) else self.target

    @property
    def generates_name(self) -> bool:
        return self.effect is Effect.CREATE and bool(self.ref and self.ref.key.name.endswith("*"))

    def content(self) -> JSON | None:
        """What it writes, as an object or a merge patch, by which a repeat is told and damped.

        None for a step that may rightly repeat itself.
        """
        return None

    def finding(self, state: State, once: str = "") -> Finding:
        """How it is shown. `once` says what it waits for, such as "the target is ready"."""
        return Finding(
            object=self.ref,
            state=state,
            reason=self.reason,
            message=f"{self.message}, once {once}" if once else self.message,
            effect=self.effect,
            advice=self.advice,
            since=self.since,
            minor=self.minor,
            gist="" if once else self.gist,
            detail=self.detail,
        )

    async def send(self, api: Client) -> Object | None:
        """Make the request. Returns the object as stored, if later steps may build on it."""
        raise NotImplementedError(f"{type(self).__name__} needs a case in `Reconciler.take`")


def _to_be_created(create: "Create") -> Ref:
    metadata = create.body["metadata"]
    name = f"{metadata['generateName']}*" if "generateName" in metadata else metadata["name"]
    return Ref(create.view.resource, Key(metadata.get("namespace", ""), name))


@attrs.frozen(kw_only=True, eq=False)
class Create(Step):
    view: type[Object]
    body: JSON = attrs.field(repr=False)
    target: Ref = attrs.Factory(_to_be_created, takes_self=True)
    effect: Effect = Effect.CREATE

    def content(self) -> JSON:
        return self.body

    async def send(self, api: Client) -> Object:
        return await api.create(self.view, self.body)


@attrs.frozen(kw_only=True, eq=False)
class Update(Step):
    """A patch; the fields are those of `Client.patch`."""

    target: Object
    changes: JSON = attrs.field(repr=False)
    effect: Effect = Effect.UPDATE
    subresource: str = ""
    unchanged: bool = True
    kind: Patch = Patch.MERGE
    manager: str = ""

    def content(self) -> JSON:
        return self.changes

    async def send(self, api: Client) -> Object | None:
        stored = await api.patch(
            self.target,
            self.changes,
            subresource=self.subresource,
            unchanged=self.unchanged,
            kind=self.kind,
            manager=self.manager,
        )
        # Without the precondition, this version may hold changes that the decision never saw.
        return stored if self.unchanged else None


@attrs.frozen(kw_only=True, eq=False)
class UpdateStatus(Step):
    target: Object
    status: JSON = attrs.field(repr=False)
    effect: Effect = Effect.UPDATE
    reason: str = "StatusOutdated"
    message: str = "its status is brought up to date"
    minor: bool = True
    manager: str = ""

    def content(self) -> JSON:
        return {"status": self.status}

    async def send(self, api: Client) -> Object:
        return await api.patch_status(self.target, self.status, manager=self.manager)


@attrs.frozen(kw_only=True, eq=False)
class AddFinalizer(Step):
    target: Object
    finalizer: str
    effect: Effect = Effect.UPDATE

    def content(self) -> JSON:
        return {"metadata": {"finalizers": ["add", self.finalizer]}}

    async def send(self, api: Client) -> Object:
        return await api.add_finalizer(self.target, self.finalizer)


@attrs.frozen(kw_only=True, eq=False)
class RemoveFinalizer(Step):
    """Removes one finalizer. Give it the effect `DELETE` if the object goes with it."""

    target: Object
    finalizer: str
    effect: Effect = Effect.UPDATE

    def content(self) -> JSON:
        return {"metadata": {"finalizers": ["remove", self.finalizer]}}

    async def send(self, api: Client) -> Object:
        return await api.remove_finalizer(self.target, self.finalizer)


@attrs.frozen(kw_only=True, eq=False)
class Delete(Step):
    """Deletes this very object. `unchanged` and `grace_seconds` are those of `Client.delete`."""

    target: Object
    effect: Effect = Effect.DELETE
    unchanged: bool = False
    grace_seconds: int | None = None
    served: bool = False
    """The object has done its job, so deleting it is no churn, however soon after we made it."""

    def content(self) -> JSON:
        return {}

    async def send(self, api: Client) -> None:
        await api.delete(self.target, unchanged=self.unchanged, grace_seconds=self.grace_seconds)


@attrs.frozen(kw_only=True, eq=False)
class Evict(Step):
    target: Object
    effect: Effect = Effect.DELETE

    async def send(self, api: Client) -> None:
        await api.evict(self.target)
