"""A user who does what the service advises, and nothing else."""

import re

from fakes.cluster.kube import tolerating

_KINDS = {"node": "Node", "nodeclaim": "NodeClaim"}


async def follow(story, text):
    """Whether the text gives something to do."""
    with tolerating(404):
        return await _follow(story, text)
    return True


async def _follow(story, text):
    kube = story.kube
    if found := re.search(r"kubectl annotate (node|nodeclaim) (\S+) (\S+)=(\w+)", text):
        kind, name, key, value = found.groups()
        if key.endswith("allow-stranding"):
            story.precious.discard(name)
        await kube.patch(_KINDS[kind], name, {"metadata": {"annotations": {key: value}}})
    elif found := re.search(r"kubectl delete nodeclaim (\S+)", text):
        await kube.delete("NodeClaim", found[1])
        for namespace, name in re.findall(r"kubectl delete pod -n (\S+) (\S+)", text):
            await kube.delete("Pod", name, namespace)
        if "another cluster's" in text:  # It is not, so its server is the user's to delete.
            for server in story.world.servers(story.name):
                if server.name.endswith(found[1]):
                    del story.world.fleet.project.servers[server.id]
    elif found := re.search(r"remove the pool's annotation (\S+)", text):
        await kube.patch("NodePool", story.pool, {"metadata": {"annotations": {found[1]: None}}})
    elif found := re.search(r"PodDisruptionBudget \S+/(\S+) .* loosen the PodDisruption", text):
        await kube.delete("PodDisruptionBudget", found[1], story.name)
    else:
        return False
    return True
