"""`check --from-deployment` judges what the Deployment would do, not what a laptop can."""

import pytest

from fakes.cluster.install import NAMESPACE, build, install_rights
from fakes.hetzner import FakeHetzner
from fakes.waiting import eventually
from tests.e2e.viewer import checker_token

pytestmark = pytest.mark.slow

DEPLOYMENT = f"{NAMESPACE}/reconciler"
SETTINGS = f"settings of Deployment {DEPLOYMENT}"
PODS = f"pods of Deployment {DEPLOYMENT}"
SECRET = f"Secret {NAMESPACE}/hcloud-token"
LEFT_OF_OTHERS = "leftover finalizers and marks of features that are off"
RIVAL = "RECONCILER_HETZNER_RIVAL_LEASE"


async def deploy(kube, *variables):
    objects = build("hetzner-standalone")
    await install_rights(kube, objects)
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    env = deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    env += [{"name": "CLUSTER_NAME", "value": "prod"}, *variables]
    await kube.apply(deployment)


async def has_pods(kube, **counts):
    async def reached():
        deployment = await kube.get("Deployment", "reconciler", NAMESPACE)
        wanted = counts | {"observedGeneration": deployment["metadata"]["generation"]}
        return wanted.items() <= deployment["status"].items()

    await eventually(reached)


@pytest.fixture
async def check(plane, kube, crds, kubelet, start_service):
    await crds("hetzner")
    await kubelet.add_node("a")
    laptop = await start_service(env={"RECONCILER_NAMESPACE": None}, start=False)
    viewer = await checker_token(kube)

    async def check(*, admin=False, env=None):
        token = plane.tokens["harness"] if admin else viewer
        flags = ("--from-deployment", DEPLOYMENT, "-o", "json")
        result = await laptop.cli("check", *flags, token=token, env=env)
        assert "hunter2" not in result.stdout + result.stderr
        checks = result.json()["checks"]
        return result.code, {each["subject"]: (each["result"], each["message"]) for each in checks}

    return check


async def test_it_fails_until_the_deployment_can_run_and_does(kube, kubelet, check):
    hold = kubelet.hold_starts(reason="ImagePullBackOff")
    await deploy(kube)

    async def all_are_stuck():
        pods = await kube.list("Pod", NAMESPACE)
        return len([pod for pod in pods if pod["status"].get("containerStatuses")]) == 2

    await eventually(all_are_stuck)
    code, found = await check(admin=True)
    assert (code, {found[subject][0] for subject in (SETTINGS, SECRET, PODS)}) == (1, {"failed"})
    assert f"`run` exits 2: {RIVAL}: required" in found[SETTINGS][1]
    assert "0 of 2 are ready" in found[PODS][1]
    assert "ImagePullBackOff" in found[PODS][1]

    metadata = {"name": "hcloud-token", "namespace": NAMESPACE}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
    await kube.create(secret | {"stringData": {"key": "hunter2"}})
    from_secret = {"secretKeyRef": {"name": "hcloud-token", "key": "rival"}}
    await deploy(kube, {"name": RIVAL, "valueFrom": from_secret})
    code, found = await check(admin=True)
    assert found[SECRET] == ("failed", "it lacks the key rival, token")
    assert found[SETTINGS][0] == "unknown"

    await kube.patch("Secret", "hcloud-token", {"stringData": {"token": "hunter2"}}, NAMESPACE)
    await kube.delete("Deployment", "reconciler", NAMESPACE)
    await deploy(kube, {"name": RIVAL, "value": "none"})
    hold.release()
    await has_pods(kube, replicas=2, readyReplicas=2)
    async with FakeHetzner() as hetzner:
        mine = {"HCLOUD_ENDPOINT": hetzner.endpoint, "HCLOUD_TOKEN": hetzner.token}
        code, found = await check(env=mine)
    not_ok = {subject for subject, (result, _) in found.items() if result != "ok"}
    assert (code, not_ok) == (0, {"the Deployment's Hetzner token", LEFT_OF_OTHERS})
    assert found["Hetzner token"][1].startswith("the token in your HCLOUD_TOKEN sees")


async def test_a_viewer_learns_of_a_missing_secret_from_the_kubelets_event(kube, kubelet, check):
    await deploy(kube, {"name": RIVAL, "value": "none"})
    await has_pods(kube, readyReplicas=2)
    kubelet.hold_starts(reason="ContainerCreating")
    await deploy(kube, {"name": RIVAL, "value": "kube-system/karpenter"})
    await has_pods(kube, replicas=3)
    code, found = await check()
    assert (code, found[PODS][0], found[SECRET][0]) == (0, "warning", "unknown")

    (new,) = await kube.list("Pod", NAMESPACE, fields="status.phase=Pending")
    about = {"kind": "Pod", **{key: new["metadata"][key] for key in ("name", "namespace", "uid")}}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "e", "namespace": NAMESPACE}}
    message = 'secret "hcloud-token" not found'
    await kube.create(
        event | {"involvedObject": about, "reason": "FailedMount", "message": message}
    )
    code, found = await check()
    assert (code, found[PODS][0], message in found[PODS][1]) == (1, "failed", True)
