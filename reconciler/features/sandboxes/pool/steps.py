"""Creating a pool pod."""

import attrs

from reconciler.features.sandboxes import templates, views
from reconciler.features.sandboxes.views import Pod, Pool
from reconciler.kube.client import Client
from reconciler.loop.findings import Effect
from reconciler.loop.steps import Step


@attrs.frozen(kw_only=True, eq=False)
class CreatePod(Step):
    """Creates an idle pod. Its name is random, so its body is built only when it is sent."""

    pool: Pool = attrs.field(repr=False)
    revision: str
    effect: Effect = Effect.CREATE

    async def send(self, api: Client) -> Pod:
        return await api.create(Pod, templates.pool_pod(self.pool, self.revision))

    def alteration(self, stored: Pod) -> str:
        """What admission did to the new pod that makes it useless to the Pool, if anything."""
        if not views.owned_by(stored, self.pool):
            return "removes the owner reference"
        if stored.revision != self.revision:
            return f"changes the label {views.POOL_REVISION}"
        return f"adds the label {views.EVICT}" if views.EVICT in stored.labels else ""
