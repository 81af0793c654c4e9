"""Our eviction rule beside the API server's answers to dry-run Evictions."""

import asyncio
import itertools

from fakes.cluster.kube import KubeError
from reconciler.features.hetzner.scheduling.eviction import DisruptionBudgets
from tests.features.hetzner.scheduling.builders import container, stored

PODS = ("ready", "unready", "terminating", "Pending", "Succeeded", "Failed", "Unknown")
# disruptionsAllowed, currentHealthy, desiredHealthy and observedGeneration.
STATUSES = [(0, 1, 2, 1), (0, 2, 2, 1), (1, 3, 2, 1), (0, 0, 0, 1), (1, 3, 2, 0), (1, 0, 0, 0)]
USED_UP, SPARE = STATUSES[0], STATUSES[2]


async def add_budget(kube, namespace, name, selector, status, policy=None):
    spec = {"minAvailable": 1, "selector": selector, "unhealthyPodEvictionPolicy": policy}
    metadata = {"name": name, "namespace": namespace}
    kind = "PodDisruptionBudget"
    await kube.create({"apiVersion": "policy/v1", "kind": kind, "metadata": metadata, "spec": spec})
    fields = ("disruptionsAllowed", "currentHealthy", "desiredHealthy", "observedGeneration")
    patch = {"status": dict(zip(fields, status, strict=True))}
    await kube.patch(kind, name, patch, namespace, "status")


async def add_pod(kube, namespace, app, state):
    name = f"{app}-{state.lower()}"
    metadata = {"name": name, "namespace": namespace, "labels": {"app": app}}
    spec = {"nodeName": "a", "containers": [container()]}
    await kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    ready = {"type": "Ready", "status": str(state in ("ready", "terminating"))}
    status = {"phase": state if state.istitle() else "Running", "conditions": [ready]}
    await kube.patch("Pod", name, {"status": status}, namespace, "status")
    if state == "terminating":
        await kube.delete("Pod", name, namespace)


async def is_refused(kube, pod):
    metadata = {"name": pod.name, "namespace": pod.namespace}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
    path = pod.resource.path(*pod.key, "eviction")
    try:
        await kube.request("POST", path, eviction, params={"dryRun": "All"})
    except KubeError as error:
        if "disruption" not in error.message.lower():
            raise
        return True
    return False


async def test_a_budget_blocks_where_the_server_refuses(plane, kube, namespace):
    def of(app):
        return {"matchLabels": {"app": app}}

    cases = itertools.product(STATUSES, (None, "IfHealthyBudget", "AlwaysAllow"))
    budgets = [(f"case{n}", of(f"case{n}"), *case) for n, case in enumerate(cases)]
    budgets += [("twice", of("twice"), SPARE), ("again", of("twice"), SPARE, "AlwaysAllow")]
    budgets += [("no-selector", None, USED_UP)]
    # The disruption controller would correct these statuses.
    with plane.controllers_stopped():
        await asyncio.gather(
            *(add_budget(kube, namespace, *budget) for budget in budgets),
            *(add_pod(kube, namespace, app, state) for app, *_ in budgets for state in PODS),
            add_budget(kube, "default", "everything", {}, USED_UP),
            add_pod(kube, "default", "any", "ready"),
        )
        rule = DisruptionBudgets(map(stored, await kube.list("PodDisruptionBudget")))
        pods = [stored(each) for each in await kube.list("Pod")]
        answers = await asyncio.gather(*(is_refused(kube, pod) for pod in pods))
    refused = {pod.name for pod, answer in zip(pods, answers, strict=True) if answer}
    if plane.version.startswith("1.22."):
        # That server ignores a budget with an empty selector. We honour it on every version.
        assert "any-ready" not in refused
        refused.add("any-ready")
    assert {pod.name for pod in pods if rule.refusal(pod)} == refused
    assert {"case0-ready", "twice-ready"} <= refused
