"""The `Restart` strategy, through a real kubelet's exec."""

import json

from fakes.cluster.install import NAMESPACE
from tests.e2e.sandboxes.builders import Site
from tests.nodes.builders import deploy, kubectl, web_server

RESTART_CONFIG = "sandbox.opensandbox.io/restart-config"


async def test_the_next_tenant_gets_a_fresh_container(kube, node, namespace, crds):
    await crds("opensandbox")
    await deploy(kube, "sandboxes", "sandboxes-exec")
    site = Site(kube, namespace)
    template = {"spec": {"containers": [web_server()]}}
    await site.add_pool("a", buffer=(0, 1), size=(1, 1), strategy="Restart", template=template)

    def run(pod, script):
        return kubectl(kube, "exec", "-n", namespace, pod, "--", "sh", "-c", script)

    # The kubelet restarts a container at once the first time, and after a backoff the second.
    uids = set()
    for restarts, tenant in enumerate(["first", "second", "third"]):
        await site.add(tenant, "a")
        (name,) = await site.running(tenant)
        left = await run(name, "ls /tmp; ps")
        assert "secret" not in left
        assert "sleep 999" not in left
        await run(name, "touch /tmp/secret; sleep 999 </dev/null >/dev/null 2>&1 &")
        assert "sleep 999" in await run(name, "ls /tmp/secret && ps")
        pod = await site.get(name, "Pod")
        uids.add(pod["metadata"]["uid"])
        assert pod["status"]["containerStatuses"][0]["restartCount"] == restarts
        if tenant != "third":
            await site.remove(tenant)
    assert len(uids) == 1
    events = await kube.events(namespace)
    ours = [each for each in events if each["source"].get("component") == "reconciler"]
    assert [each["message"] for each in ours if each["type"] == "Warning"] == []

    config = {"restartCommand": ["absent"], "retryInterval": "10s", "maxRetries": 1}
    await site.annotate("a", {RESTART_CONFIG: json.dumps(config)}, "Pool")
    await site.delete("third")
    assert "executable file not found" in await site.event("a", "FailedRecyclePod")
    command = ["reconciler", "status"]
    status = await kubectl(kube, "exec", "-n", NAMESPACE, "deployment/reconciler", "--", *command)
    assert "RestartFailed" in status
    await site.gone(name, "Pod")
