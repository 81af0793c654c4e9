"""What the renderers of Flux's and Argo CD's kinds share."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path

import attrs

from reconciler.commands.plan import secrets
from reconciler.commands.plan.gitops.checkout import Checkout, Origin
from reconciler.commands.plan.gitops.cluster import Cluster
from reconciler.commands.plan.gitops.names import Name, mapping
from reconciler.commands.plan.gitops.reading import Reading
from reconciler.commands.plan.inputs import Source
from reconciler.kube.kinds import SECRETS

Render = Callable[[], Awaitable[list[Source]]]


@attrs.frozen(kw_only=True)
class Revision:
    """One side of the comparison, as far as it is rendered."""

    tree: Checkout | None
    """None for `-f`."""
    origin: Origin
    cluster: Cluster
    objects: Mapping[Name, Source]
    removed: frozenset[Name] = frozenset()
    """What the other side has. Unless this side has it too, the cluster's copy is about to go."""

    async def refer(self, name: Name, reading: Reading) -> Source | None:
        """Look up an object that a rendering depends on, and record it as an input."""
        found = self.objects.get(name)
        if found is None and self.tree and name not in self.removed and not name.is_a(SECRETS):
            found = await self.cluster.find(name)
        body = found.body if found else {}
        reading.add(name, found and found.hidden, [body.get(each) for each in _CONTENT])
        if (
            name.kind == "HelmChart"
            and (source := mapping(body, "spec", "sourceRef")).get("kind") != name.kind
        ):
            await self.refer(name.referred(source), reading)
        return found

    def is_sealed(self, name: Name, found: Source | None) -> bool:
        """Whether what `refer` has found under this name has values that we cannot use."""
        if name.is_a(SECRETS):
            return True
        return secrets.is_encrypted(found) if found else name in self.cluster.withheld

    def folder(self, tree: Checkout | None, path: str, reading: Reading) -> Path | None:
        """Where `spec.path` leads. It need not exist."""
        if tree is None:
            reading.obstacles.append("-f renders nothing")
            return None
        return reading.locate(tree, tree.root, f"./{path.lstrip('/')}")


_CONTENT = ("spec", "data", "stringData", "binaryData")


def in_namespace(sources: Iterable[Source], namespace: str) -> list[Source]:
    """For those that name none. A cluster-scoped kind loses it again later."""
    return [each._replace(namespace=each.namespace or namespace) for each in sources]
