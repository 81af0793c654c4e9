from fakes.cluster.install import NAMESPACE
from tests.disturb.world import Scenario
from tests.e2e.snapshot_cpu.builders import CLASS, CONDITION, TAINT, class_map, pod

_NO_HOLD = """
from reconciler.features.snapshot_cpu.node import decisions
decisions.refusal = lambda *_: None
"""
_BUSY = ("corrected", "held")


class SnapshotCpu(Scenario):
    """One edit ends a hold, starts another, and relabels an empty node, for the policy too."""

    name = "snapshot_cpu"
    components = ("snapshot-cpu", "snapshot-cpu-policy")
    kinds = ("Node", "ConfigMap", "Pod")
    mutants = (("no-class-hold", _NO_HOLD, None),)

    async def equip(self):
        self.world.monitor(self._labels_stay_under_vms())

    async def _labels_stay_under_vms(self):
        async for _, node in self.kube.watch("Node"):
            name, label = node["metadata"]["name"], node["metadata"]["labels"].get(CLASS)
            self.world.require(name not in _BUSY or label == "A", f"{name} changed under a VM")

    async def arrange(self):
        for name in (*_BUSY, "free"):
            await self.kubelet.add_node(name, labels={CLASS: "A"})
        for name in _BUSY:
            await self.kube.create(pod(name, "default", "A", name))
        await self.kube.create(class_map(corrected="B", held="A", free="A"))

    async def begin(self):
        await self._until(held="corrected", free="A")

    async def change(self):
        await self.kube.apply(class_map(corrected="A", held="B", free="B"))

    async def finish(self):
        await self._until(held="held", free="B")

    async def _until(self, *, held, free):
        async def reached():
            state = await self.end_state()
            if "free" not in state["published"].get(f"class.reconciler.internal/{free}", ""):
                return False
            return state["nodes"]["free"] == (free, False) and all(
                state["nodes"][name][1] == bool(state["pods"][name]) == (name == held)
                for name in _BUSY
            )

        await self.world.until(reached)

    async def end_state(self):
        params = await self.kube.get("ServiceAccount", "reconciler-snapshot-cpu-params", NAMESPACE)
        return {
            "published": params["metadata"].get("annotations", {}),
            "nodes": {
                node["metadata"]["name"]: (
                    node["metadata"]["labels"].get(CLASS),
                    TAINT in [taint["key"] for taint in node["spec"].get("taints", ())],
                )
                for node in await self.kube.list("Node")
            },
            "pods": {
                each["metadata"]["name"]: [
                    condition["message"]
                    for condition in each["status"].get("conditions", ())
                    if condition["type"] == CONDITION
                ]
                for each in await self.kube.list("Pod")
            },
        }


SCENARIOS = [SnapshotCpu]
