"""What Kubernetes deletes along with an object: by owner reference, namespace or CRD."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from reconciler.commands.session import Session
from reconciler.kube.client import Scope, decoder
from reconciler.kube.kinds import CRDS, NAMESPACES
from reconciler.kube.objects import Object, Ref, metadata_view, trimmed


class Dependent(NamedTuple):
    object: Object
    owner: Ref
    at_once: bool
    """False if it goes only after the finalizers of an owner have run."""


async def read_watched(session: Session) -> list[Object]:
    """The metadata of what the features watch. Their own views leave out owners and finalizers."""
    found: dict[str, Object] = {}
    for informer in session.runtime.informers:
        if informer.listed and not informer.absent:
            found |= {each.uid: each for each in await _read(session, informer.scope)}
    return list(found.values())


async def _read(session: Session, scope: Scope) -> Iterable[Object]:
    decode = decoder(metadata_view(scope.resource)).decode
    return (await session.runtime.api.scan(scope, lambda raw: trimmed(decode(raw))))[0]


def dependents(deleted: Iterable[Object], watched: Iterable[Object]) -> Iterator[Dependent]:
    owned: Mapping[str, list[Object]] = defaultdict(list)
    inside: Mapping[tuple[str, str], list[Object]] = defaultdict(list)
    for each in watched:
        inside[NAMESPACES.kind, each.namespace].append(each)
        inside[CRDS.kind, str(each.resource)].append(each)
        for reference in each.metadata.owner_references:
            owned[reference.uid].append(each)
    queue = deque((each, True) for each in deleted)
    going = {each.uid for each, _ in queue}
    while queue:
        owner, at_once = queue.popleft()
        found = [(each, at_once) for each in inside[owner.resource.kind, owner.name]]
        found += [
            (each, at_once and not owner.metadata.finalizers)
            for each in owned[owner.uid]
            if all(reference.uid in going for reference in each.metadata.owner_references)
        ]
        for each, promptly in found:
            if each.uid not in going:
                going.add(each.uid)
                queue.append((each, promptly))
                yield Dependent(each, owner.ref, promptly)
