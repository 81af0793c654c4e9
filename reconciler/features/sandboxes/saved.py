"""A copy of a snapshot's result in an annotation, since a backup restores no status."""

import msgspec

from reconciler.features.sandboxes import views
from reconciler.features.sandboxes.views import Image, SandboxSnapshot
from reconciler.kube.objects import JSON, View


class Saved(View, frozen=True):
    snapshot: str
    sandbox: str
    pause: bool
    """Whether a pause took it, so that it belongs to the sandbox."""
    containers: tuple[Image, ...]


def read(subject: SandboxSnapshot) -> Saved | None:
    """None too for an annotation that was copied from another snapshot."""
    try:
        saved = msgspec.json.decode(subject.annotations.get(views.SAVED_IMAGES, ""), type=Saved)
    except (msgspec.DecodeError, RecursionError):
        return None
    own = (saved.snapshot, saved.sandbox) == (subject.name, subject.spec.sandbox_name)
    return saved if own else None


def patch(subject: SandboxSnapshot, containers: tuple[Image, ...]) -> JSON:
    pause = views.owner_of(subject, views.SANDBOXES) is not None
    saved = Saved(subject.name, subject.spec.sandbox_name, pause, containers)
    return {"metadata": {"annotations": {views.SAVED_IMAGES: views.compact(saved)}}}
