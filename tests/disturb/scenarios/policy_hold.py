from tests.disturb.live_pods import LivePods
from tests.disturb.world import Scenario
from tests.e2e.policy_hold.builders import FINALIZER, limits, original_name, policy, run

_NO_HOLDERS = """
from reconciler.features.policy_hold import holders
real = holders.selectors
holders.selectors = lambda policy, labels: [] if "-held-" in policy.name else real(policy, labels)
"""


class PolicyHold(Scenario):
    """A Deployment and its policy are deleted back to back, while another policy opts in."""

    name = "policy_hold"
    components = ("policy-hold",)
    kinds = ("ReplicaSet", "Pod", "NetworkPolicy")
    mutants = (("no-policy-hold", _NO_HOLDERS, None),)

    async def equip(self):
        self.env |= limits()
        self.kubelet.stop_delay = 3
        self.world.monitor(self._the_rules_outlast(LivePods(self.world)))
        await self.kubelet.add_node("node")

    async def _the_rules_outlast(self, pods):
        in_force = set()
        async for change, each in self.kube.watch("NetworkPolicy"):
            if original_name(each) == "web":
                (in_force.discard if change == "DELETED" else in_force.add)(each["metadata"]["uid"])
                self.world.require(in_force or not pods.namespaces, "web went before its pods")

    async def arrange(self):
        await self.kube.create(policy("web", "default"))
        await run(self.kube, "web", "default")

    async def begin(self):
        await self._only("web")

    async def change(self):
        await self.kube.delete("Deployment", "web", "default")
        await self.kube.delete("NetworkPolicy", "web", "default")
        await self.kube.create(policy("next", "default"))

    async def finish(self):
        await self._only("next")

    async def _only(self, name):
        async def reached():
            return await self.end_state() == {name: [FINALIZER]}

        await self.world.until(reached)

    async def end_state(self):
        policies = await self.kube.list("NetworkPolicy")
        return {each["metadata"]["name"]: each["metadata"].get("finalizers") for each in policies}


SCENARIOS = [PolicyHold]
