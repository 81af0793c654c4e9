import asyncio

import pytest

from fakes.kubelet import Kubelet
from fakes.waiting import eventually, until_passes

SPEC = {"containers": [{"name": "main", "image": "app"}, {"name": "side", "image": "app"}]}


@pytest.fixture
async def pods(kube, kubelet, namespace):
    await kubelet.add_node("a")

    class Pods:
        async def create(self, name, node="a"):
            metadata = {"name": name, "namespace": namespace}
            spec = {**SPEC, "nodeName": node}
            return await kube.create(
                {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
            )

        async def status(self, name):
            return (await kube.get("Pod", name, namespace))["status"]

        async def running(self, name):
            async def check():
                status = await self.status(name)
                return status["phase"] == "Running" and status

            return await eventually(check)

        async def remain(self, *names):
            async def check():
                left = await kube.list("Pod", namespace)
                assert [pod["metadata"]["name"] for pod in left] == list(names)

            await until_passes(check)

    return Pods()


def named(name):
    return lambda pod: pod["metadata"]["name"] == name


def conditions(status):
    return {condition["type"]: condition["status"] for condition in status["conditions"]}


async def test_a_deployments_pod_is_scheduled_runs_and_ends(kube, kubelet, namespace, pods):
    started, ended = [], []
    kubelet.on_start.append(lambda pod: started.append(pod["status"]["podIP"]))
    kubelet.on_end.append(lambda pod: ended.append(pod["status"]["podIP"]))
    await kube.create(
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "web", "namespace": namespace},
            "spec": {
                "selector": {"matchLabels": {"app": "web"}},
                "template": {"metadata": {"labels": {"app": "web"}}, "spec": SPEC},
            },
        }
    )

    async def available():
        return (await kube.get("Deployment", "web", namespace))["status"]["availableReplicas"]

    assert await eventually(available) == 1
    (pod,) = await kube.list("Pod", namespace)
    assert pod["spec"]["nodeName"] == "a"
    assert (started, ended) == ([pod["status"]["podIP"]], [])

    await kube.delete("Deployment", "web", namespace)
    await pods.remain()
    assert ended == started


async def test_a_held_pod_shows_why_and_keeps_others_conditions(kube, kubelet, namespace, pods):
    with kubelet.hold_starts(named("broken"), reason="ErrImagePull"):
        await pods.create("broken")
        await pods.create("fine")
        await pods.running("fine")

        async def reason():
            return (await pods.status("broken"))["containerStatuses"][0]["state"]["waiting"]

        assert await eventually(reason) == {"reason": "ErrImagePull"}
        foreign = {"status": {"conditions": [{"type": "Mine", "status": "True"}]}}
        await kube.patch("Pod", "broken", foreign, namespace, "status", strategic=True)

    assert conditions(await pods.running("broken")).items() >= {("Mine", "True"), ("Ready", "True")}


@pytest.mark.parametrize("how", ["hold", "delay"])
async def test_one_pod_can_outlast_another(kube, kubelet, namespace, pods, how):
    if how == "hold":
        kubelet.hold_stops(named("slow"))
    else:
        kubelet.stop_delay = lambda pod: 3600 if named("slow")(pod) else 0.01
    for name in ("slow", "quick"):
        await pods.create(name)
        await pods.running(name)
        await kube.delete("Pod", name, namespace)

    await pods.remain("slow")
    assert (await pods.status("slow"))["phase"] == "Running"


async def test_containers_restart_fail_probes_and_finish(kubelet, pods):
    pod = await pods.create("job")
    before = (await pods.running("job"))["containerStatuses"]

    await kubelet.restart_container(pod, "main")
    main, side = (await pods.status("job"))["containerStatuses"]
    assert (main["restartCount"], side) == (1, before[1])
    assert main["containerID"] != before[0]["containerID"]

    await kubelet.set_pod_ready(pod, False)
    assert conditions(await pods.status("job"))["Ready"] == "False"

    await kubelet.finish(pod, exit_code=3)
    status = await pods.status("job")
    assert status["phase"] == "Failed"
    assert status["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 3


async def test_two_kubelets_never_share_a_pod_ip(kube, pods):
    async with Kubelet(kube) as other:
        await pods.create("early", node="b")
        await other.add_node("b")
        await pods.create("ours")
        statuses = await asyncio.gather(pods.running("early"), pods.running("ours"))

    first, second = (status["podIP"] for status in statuses)
    assert first != second
    assert first.startswith("127.")


async def test_readiness_moves_only_the_not_ready_taint(kubelet):
    mine = {"key": "mine", "effect": "NoSchedule"}
    node = await kubelet.add_node("a", taints=[mine], ready=False)
    assert [t["key"] for t in node["spec"]["taints"]] == ["mine", "node.kubernetes.io/not-ready"]

    node = await kubelet.set_ready("a")
    assert node["spec"]["taints"] == [mine]
    assert conditions(node["status"]) == {"Ready": "True"}


async def test_every_heartbeat_is_a_change(kubelet):
    nodes = [await kubelet.add_node("a"), *[await kubelet.heartbeat("a") for _ in range(3)]]
    assert len({node["metadata"]["resourceVersion"] for node in nodes}) == 4


async def test_a_removed_node_takes_its_pods_along(kube, kubelet, pods):
    await pods.create("web")
    await kubelet.remove_node("a")
    await pods.remain()
    assert await kube.get("Node", "a") is None
