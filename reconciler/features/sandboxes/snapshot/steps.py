"""The check that comes just before a commit Job is created."""

import attrs

from reconciler.loop.steps import Step


@attrs.frozen(kw_only=True, eq=False)
class CheckSource(Step):
    """Reads live that the pod is still the sandbox's: a pool pod may serve another by now."""

    pod_uid: str
    effect: None = None
    reason: str = "SourceChecked"
    message: str = "its pod still runs for its sandbox"
