from tests.disturb.live_pods import LivePods
from tests.disturb.world import Scenario
from tests.e2e.teardown.builders import EXAMPLE_BUNDLE, hive_config, labelled

_NO_DRAIN_TEST = """
from reconciler.features.teardown import inventory
async def nothing(*_):
    return []
inventory._blockers = inventory.running_pods = nothing
"""
_MOVED = ("ServiceAccount", "ConfigMap", "NetworkPolicy", "Deployment")
_OURS = "reconciler.internal/bundle"


class Teardown(Scenario):
    """The example bundle moves from a to b, and the old pod is slow to stop."""

    name = "teardown"
    components = ("teardown", "teardown-bundle")
    crds = ("hive",)
    kinds = ("HiveConfig", "Namespace", "ClusterRoleBinding", *_MOVED, "ReplicaSet", "Pod")
    mutants = (("no-drain-test", _NO_DRAIN_TEST, None),)

    async def equip(self):
        world, live = self.world, LivePods(self.world)
        self.env["RECONCILER_TEARDOWN_BUNDLE"] = str(EXAMPLE_BUNDLE)
        self.env["RECONCILER_TEARDOWN_RETRY"] = "2s"
        self.kubelet.stop_delay = 2
        self.kubelet.on_start.append(
            lambda _: world.require(len(live.namespaces) == 1, "old and new pods ran at once")
        )
        for kind in ("NetworkPolicy", "ServiceAccount"):
            world.monitor(live.outlast(kind))
        await self.kubelet.add_node("node")

    async def arrange(self):
        await self.kube.create(hive_config("a"))

    async def begin(self):
        await self._runs_in("a")

    async def change(self):
        await self.kube.apply(hive_config("b"))

    def is_midpoint(self, site):
        return site.startswith("PATCH hiveconfigs/status")

    async def finish(self):
        await self._runs_in("b")

    async def _runs_in(self, target):
        async def done():
            config = await self.kube.get("HiveConfig", "hive")
            status = config["status"]
            return (
                status["observedGeneration"] == config["metadata"]["generation"]
                and status["configApplied"]
                and await self.kube.list("Pod", target, fields="status.phase=Running")
            )

        await self.world.until(done)

    async def end_state(self):
        kube = self.kube
        conditions = (await kube.get("HiveConfig", "hive"))["status"]["conditions"]
        return {
            "labelled": await labelled(kube),
            "objects": [
                (kind, each["metadata"]["namespace"], each["metadata"]["name"], each.get("data"))
                for kind in _MOVED
                for each in await kube.list(kind, labels=_OURS)
            ],
            "pods": [each["metadata"]["namespace"] for each in await kube.list("Pod")],
            "subjects": (await kube.get("ClusterRoleBinding", "hive-controllers"))["subjects"],
            "conditions": [(c["type"], c["status"], c["message"]) for c in conditions],
        }


SCENARIOS = [Teardown]
