import pytest

from reconciler.commands import installation
from reconciler.commands.deployment import read_deployment
from reconciler.kube.objects import Key

COMPANION = {"RECONCILER_HETZNER": "companion", "CLUSTER_NAME": "prod"}
FROM_SECRET = {"secretKeyRef": {"name": "s", "key": "k"}}


async def judged(variables, **container):
    env = [
        {"name": n, "value" if isinstance(v, str) else "valueFrom": v} for n, v in variables.items()
    ]
    pod = {"containers": [{"name": "reconciler", "env": env, **container}]}

    class Api:
        async def get_json(self, *_):
            return {"spec": {"template": {"spec": pod}}}

    deployed = await read_deployment(Api(), Key("ns", "reconciler"), {"HCLOUD_TOKEN": "mine"})
    return [check.result for check in installation.settings(deployed)]


@pytest.mark.parametrize(
    ("variables", "container", "results"),
    [
        (COMPANION, {}, ["failed"]),  # The token on the laptop is of no use to the pod.
        (COMPANION | {"HCLOUD_TOKEN": FROM_SECRET}, {}, ["ok"]),
        (COMPANION | {"HCLOUD_TOKEN_FILE": "/t/token"}, {}, ["warning", "ok"]),
        (
            COMPANION | {"HCLOUD_TOKEN_FILE": "/t/k"},
            {"volumeMounts": [{"mountPath": "/t"}]},
            ["ok"],
        ),
        (COMPANION, {"envFrom": [{"secretRef": {"name": "s"}}]}, ["unknown"]),
        (COMPANION, {"envFrom": [{"secretRef": {"name": "s"}, "prefix": "X_"}]}, ["failed"]),
        (
            COMPANION | {"HCLOUD_TOKEN": "t", "HCLOUD_ENDPOINT": "nowhere"},
            {"envFrom": [{"secretRef": {"name": "s"}}]},
            ["failed"],
        ),
    ],
)
async def test_settings_are_judged_as_the_pod_gets_them(variables, container, results):
    assert await judged(variables, **container) == results


def container(**states):
    return {"containerStatuses": [{"name": "c", **states}]}


@pytest.mark.parametrize(
    ("status", "fault"),
    [
        (container(state={"waiting": {"reason": "ContainerCreating"}}), ""),
        (container(state={"running": {}}), ""),
        (
            container(
                state={"waiting": {"reason": "CrashLoopBackOff"}},
                lastState={"terminated": {"exitCode": 2}},
            ),
            "container c exited 2",
        ),
        (
            {
                "conditions": [
                    {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
                ]
            },
            "Unschedulable",
        ),
    ],
)
def test_why_a_pod_is_not_ready(status, fault):
    assert installation.pod_fault(status) == fault
