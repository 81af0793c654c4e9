import attrs

from reconciler.kube import errors
from reconciler.loop.findings import Effect
from reconciler.loop.steps import Step


class NotOrphaned(errors.Failure):
    """Live reads show that the server is gone, is not ours, or is accounted for after all."""


@attrs.frozen(kw_only=True, eq=False)
class DeleteOrphan(Step):
    server_id: int
    target: None = None
    effect: Effect = Effect.DELETE
    tolerate: tuple[type[errors.Failure], ...] = (NotOrphaned,)
