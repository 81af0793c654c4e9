"""Which pods the fake kubelet runs at this moment, for invariants about stopping in order."""


class LivePods:
    def __init__(self, world):
        self._world = world
        self._namespaces = {}
        world.kubelet.on_start.append(self._started)
        world.kubelet.on_end.append(lambda pod: self._namespaces.pop(pod["metadata"]["uid"]))

    def _started(self, pod):
        self._namespaces[pod["metadata"]["uid"]] = pod["metadata"]["namespace"]

    @property
    def namespaces(self):
        return set(self._namespaces.values())

    async def outlast(self, kind):
        """A monitor: no object of this kind vanishes from a namespace in which a pod runs."""
        async for change, obj in self._world.kube.watch(kind):
            namespace, name = obj["metadata"]["namespace"], obj["metadata"]["name"]
            early = change == "DELETED" and namespace in self.namespaces
            self._world.require(not early, f"{kind} {namespace}/{name} went before its pods")
