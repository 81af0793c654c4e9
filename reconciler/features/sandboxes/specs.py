"""What follows from a spec alone, worked out once for each generation."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from reconciler.features.sandboxes import limits, templates
from reconciler.features.sandboxes.allocation import assignment
from reconciler.features.sandboxes.tasks import processes
from reconciler.features.sandboxes.views import InvalidSpec, Pool, Sandbox
from reconciler.kube.objects import Key
from reconciler.loop.store import Change, Store
from reconciler.turns import Work, at_once, finish

V = TypeVar("V", Pool, Sandbox)
T = TypeVar("T")


class SandboxProblems(NamedTuple):
    """Each is empty if that part of the spec is valid."""

    replicas: str
    template: str
    tasks: str


class ParsedPool(NamedTuple):
    revision: str
    problem: str
    """Why it can be neither scaled nor rolled."""
    supply: assignment.Supply | None
    """None if it can make no pods."""


def _problem(check: Work[None]) -> Work[str]:
    try:
        yield from check
    except InvalidSpec as error:
        return str(error)
    return ""


def check_sandbox(sandbox: Sandbox) -> Work[SandboxProblems]:
    return SandboxProblems(
        replicas=limits.excess("spec.replicas", sandbox.spec.replicas, limits.REPLICAS),
        template=(yield from _problem(templates.check_replicas(sandbox))),
        tasks=(yield from _problem(processes.check(sandbox))),
    )


def parse_pool(pool: Pool) -> Work[ParsedPool]:
    revision = templates.revision(pool)
    yield
    try:
        supply = assignment.supply(templates.of_pool(pool).spec)
    except InvalidSpec as error:
        return ParsedPool(revision, _capacity_problem(pool) or str(error), None)
    return ParsedPool(revision, _capacity_problem(pool), supply)


def _capacity_problem(pool: Pool) -> str:
    capacity = pool.spec.capacity_spec
    for name, low, high in (
        ("buffer", capacity.buffer_min, capacity.buffer_max),
        ("pool", capacity.pool_min, capacity.pool_max),
    ):
        field = f"spec.capacitySpec.{name}Min"
        if low > high:
            return f"{field} {low} is above {name}Max {high}"
        if problem := limits.excess(field, low, limits.POOL_MINIMUM):
            return problem
    return ""


class SpecCache(Generic[V, T]):
    """One result for each object of a store, which is dropped with the object."""

    def __init__(self, store: Store[V], parse: Callable[[V], Work[T]]) -> None:
        self._store: Store[V] = store
        self._parse: Callable[[V], Work[T]] = parse
        self._entries: dict[Key, tuple[V, T]] = {}
        store.subscribe(self._evict)

    def __getitem__(self, obj: V) -> T:
        """The parsed spec. Await `prepare` first, or this may hold up the event loop."""
        return self._cached(obj) or self._keep(obj, at_once(self._parse(obj)))

    async def prepare(self, obj: V) -> None:
        if not self._cached(obj):
            self._keep(obj, await finish(self._parse(obj)))

    def _cached(self, obj: V) -> T | None:
        if (entry := self._entries.get(obj.key)) is None:
            return None
        known, result = entry
        if known is obj:
            return result
        # The generation is not enough: `plan` and the preview edit a spec without raising it.
        same = known.metadata.generation == obj.metadata.generation and known.spec == obj.spec
        return self._keep(obj, result) if same else None

    def _keep(self, obj: V, result: T) -> T:
        if obj.key in self._store:
            self._entries[obj.key] = obj, result
        return result

    def _evict(self, change: Change[V]) -> None:
        if change.old and change.new is None:
            self._entries.pop(change.old.key, None)
