from tests.disturb.world import Scenario
from tests.e2e.hypervisors.builders import AGGREGATES, annotate, node

THEIRS = {"type": "Ready", "status": "True", "reason": "Theirs", "message": ""}
THEIRS["lastTransitionTime"] = "2024-01-01T00:00:00Z"

_NO_PRECONDITION = """
import functools
from reconciler.kube.client import Client
Client.patch = functools.partialmethod(Client.patch, unchanged=False)
"""


class Hypervisors(Scenario):
    """One Node terminates while another controller writes a condition. The other Node is
    annotated, and its Hypervisor deleted."""

    name = "hypervisors"
    components = ("hypervisors",)
    crds = ("hypervisor",)
    kinds = ("Node", "Hypervisor")
    mutants = (("no-precondition", _NO_PRECONDITION, None),)

    async def arrange(self):
        for name in "ab":
            await self.kube.create(node(name, finalizers=["example.com/hold"]))

    async def begin(self):
        await self.world.until(lambda: self._has("a", "status", "internalIp"))
        await self.world.until(lambda: self._has("b", "status", "internalIp"))

    async def change(self):
        overtaken = self.world.proxy.on(subresource="status", name="a").hold()
        await self.kube.delete("Node", "a")
        await self.world.until(lambda: overtaken.fired)
        theirs = {"status": {"conditions": [THEIRS]}}
        await self.kube.patch("Hypervisor", "a", theirs, subresource="status")
        overtaken.release()
        await annotate(self.kube, "b", {AGGREGATES: "x"})
        await self.world.until(lambda: self._has("b", "spec", "aggregates"))
        await self.kube.delete("Hypervisor", "b")

    def is_midpoint(self, site):
        return site == "POST hypervisors"

    async def finish(self):
        async def done():
            conditions = await self._has("a", "status", "conditions")
            terminating = "Terminating" in [each["type"] for each in conditions]
            return terminating and await self._has("b", "status", "internalIp")

        await self.world.until(done)

    async def _has(self, name, section, field):
        return (await self.kube.get("Hypervisor", name))[section][field]

    async def end_state(self):
        return {
            each["metadata"]["name"]: (
                each["metadata"]["labels"],
                each["spec"],
                each["status"]["internalIp"],
                [(c["type"], c["status"]) for c in each["status"].get("conditions", ())],
            )
            for each in await self.kube.list("Hypervisor")
        }


SCENARIOS = [Hypervisors]
