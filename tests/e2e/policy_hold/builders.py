from fakes.waiting import eventually, until_passes

OPT_IN = "reconciler.internal/hold-until-drained"
FINALIZER = "reconciler.internal/policy-hold"
STAND_IN = "reconciler.internal/stand-in"
ORIGINAL = "reconciler.internal/original-name"


def limits(settle="1s", overdue="1h", cap="1h"):
    given = {"SETTLE": settle, "OVERDUE": overdue, "CAP": cap}
    return {f"RECONCILER_POLICY_HOLD_{name}": value for name, value in given.items()}


def policy(name, namespace, *, opted_in=True, **metadata):
    """It selects the pods of the Deployment of the same name."""
    labels = {OPT_IN: "true"} if opted_in else {}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name, "namespace": namespace, "labels": labels, **metadata},
        "spec": {"podSelector": {"matchLabels": {"app": name}}},
    }


async def run(kube, name, namespace, **pod_spec):
    """A Deployment, and its pod once that runs."""
    selector = {"app": name}
    template = {
        "metadata": {"labels": selector},
        "spec": {"containers": [{"name": "main", "image": "app"}], **pod_spec},
    }
    spec = {"selector": {"matchLabels": selector}, "template": template}
    metadata = {"name": name, "namespace": namespace}
    await kube.create(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
    )
    running = {"status.phase": "Running"}
    return (await eventually(lambda: kube.list("Pod", namespace, labels=selector, fields=running)))[
        0
    ]


async def finalizers_are(kube, name, namespace, *expected):
    async def check():
        metadata = (await kube.get("NetworkPolicy", name, namespace))["metadata"]
        assert tuple(metadata.get("finalizers", ())) == expected

    await until_passes(check)


async def guarded(kube, name, namespace, **pod_spec):
    """A running Deployment under a policy that has our finalizer. Returns its pod."""
    await kube.create(policy(name, namespace))
    pod = await run(kube, name, namespace, **pod_spec)
    await finalizers_are(kube, name, namespace, FINALIZER)
    return pod


def original_name(policy):
    """Its own name, or that of the policy that it stands in for."""
    return policy["metadata"].get("annotations", {}).get(ORIGINAL, policy["metadata"]["name"])


async def in_force(kube, name, namespace):
    """The policy of this name and its stand-ins."""
    return [p for p in await kube.list("NetworkPolicy", namespace) if original_name(p) == name]


async def handed_over(kube, name, namespace):
    """Waits until only a stand-in has the policy's rules, and returns the stand-in's name."""

    async def check():
        found = [each["metadata"]["name"] for each in await in_force(kube, name, namespace)]
        assert len(found) == 1
        assert found != [name]
        return found[0]

    return await eventually(check)


async def revoked(kube, name, namespace):
    async def check():
        assert await in_force(kube, name, namespace) == []

    await until_passes(check)
