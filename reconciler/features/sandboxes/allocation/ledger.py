"""Who holds which pool pod, who waits for one, and what each Pool has in stock.

The sandboxes' annotations are the record. This is their index, plus what we have decided and the
stores do not show yet:

- An *offer* sets a pod aside for the oldest waiting sandbox, and can be withdrawn at any time.
- Once a patch that names the pod is *sent*, it stays reserved until we see another version of that
  sandbox. The patch carries the version it was made for, so by then it has landed or never will.
- A pod with a sandbox's *mark* is never idle. If the record has lost it, it is offered to that
  sandbox again; if the sandbox is gone, it is recycled.
- A pod is *reserved for deletion* before its DELETE is sent, and is then offered to nobody.

No method suspends, so a decision and its reservation are one step. Each costs as much as the one
object that it is about, whatever the size of the Pool.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import NamedTuple

from reconciler.features.sandboxes import views
from reconciler.features.sandboxes.allocation import binding, record
from reconciler.features.sandboxes.allocation.assignment import Ranking
from reconciler.features.sandboxes.allocation.binding import Binding
from reconciler.features.sandboxes.allocation.claims import Claim, Tenant, WaitQueues, seniority
from reconciler.features.sandboxes.allocation.record import Record
from reconciler.features.sandboxes.allocation.stock import PodState, Stock, Stocks
from reconciler.features.sandboxes.views import SANDBOXES, Pod, Pool, Sandbox
from reconciler.kube.objects import Key
from reconciler.turns import Work


class PodsInUse(NamedTuple):
    slots: dict[int, Pod]
    """By replica index."""
    conflict: str
    """Says which pod in the record belongs to another sandbox, if any does."""


class Ledger:
    def __init__(
        self,
        left_alone: Callable[[Pool | Sandbox], object] = lambda _obj: False,
        cordoned: Callable[[str], bool] = lambda _node: False,
    ) -> None:
        self.left_alone = left_alone
        self._cordoned = cordoned
        self.on_change: Callable[[Key], None] = lambda _pool: None
        """Called with a Pool whose stock or demand has changed."""
        self.orphans: dict[Key, Tenant] = {}
        """Pods that dropped out of a record unrecycled, as when their sandbox vanished."""
        self._pools: dict[Key, Pool] = {}
        self._pods: dict[Key, Pod] = {}
        self._pool_pods: dict[Key, Pod] = {}
        self._claims: dict[Key, Claim] = {}
        self._owned: dict[str, dict[str, Pod]] = {}
        self._marked: dict[str, dict[str, Pod]] = {}
        """Like `_owned`, by a sandbox's uid and then by name."""
        self._keys_by_uid: dict[str, Key] = {}
        self._stocks = Stocks()
        self._queues = WaitQueues()
        self._holders: dict[Key, list[Claim]] = {}
        self._reserved: dict[Key, Claim] = {}
        self._deleting: set[Key] = set()
        self._restarting: set[Key] = set()
        self._unreadable: dict[Key, set[str]] = {}
        """The addresses in the endpoints of each sandbox whose record cannot be read."""
        self._unsettled: set[Key] = set()
        """Sandboxes whose demand is to be worked out again. Put off, since pods come in droves."""
        self._rankings: dict[str, Ranking] | None = None
        """By namespace. Only a scratch ledger keeps them, since its Pools never change."""

    # What the stores show. None is an object that is gone.

    def see_pool(self, key: Key, pool: Pool | None) -> None:
        before = self._pools.pop(key, None)
        if pool is not None:
            self._pools[key] = pool
        opt_in = [p and p.annotations.get(views.REPLACE_LOST_PODS) for p in (before, pool)]
        if opt_in[0] != opt_in[1]:
            self._unsettled.update(k for k, claim in self._claims.items() if claim.pool == key)

    def see_pod(self, key: Key, pod: Pod | None) -> None:
        before = self._pods.pop(key, None)
        self._pool_pods.pop(key, None)
        if pod is not None:
            self._pods[key] = pod
            if pod.pooled:
                self._pool_pods[key] = pod
        if before and (pod is None or pod.uid != before.uid):
            self._deleting.discard(key)
            self.orphans.pop(key, None)
        self._index_owner(before, pod)
        self._index_mark(before, pod)
        if before is None or pod is None or pod.deleting != before.deleting:
            self._unsettled.update(claim.sandbox.key for claim in self._holders.get(key, ()))
        if pod is not None:
            self._unsettled.update(k for k in self._unreadable if self._may_hold(k, pod))
        if claim := self._reserved.get(key):
            self._unsettled.add(claim.sandbox.key)
        self._classify(key)

    def see_sandbox(self, key: Key, sandbox: Sandbox | None) -> None:
        claim = self._claims.get(key)
        if claim and (sandbox is None or sandbox.uid != claim.sandbox.uid):
            self._drop(claim)
            claim = None
        if sandbox is None or (claim and claim.sandbox is sandbox):
            return
        claim = self._claims[key] = claim or Claim(sandbox)
        self._keys_by_uid[sandbox.uid] = key
        moved_on = sandbox.metadata.resource_version != claim.sandbox.metadata.resource_version
        self._ask(claim, claim.pool, 0)
        claim.sandbox = sandbox
        self._read(claim)
        if moved_on:
            self._unreserve(claim, claim.sent)
        self._unsettled.add(key)

    def scratch(self) -> Work["Ledger"]:
        """A ledger of the objects as they are at its first step, to try things on.

        It has made no offers yet.
        """
        ledger = Ledger(self.left_alone, self._cordoned)
        ledger._rankings = {}
        ledger.orphans.update(self.orphans)
        ledger._deleting.update(self._deleting)
        ledger._pools.update(self._pools)
        pods, sandboxes = list(self._pods.values()), [c.sandbox for c in self._claims.values()]
        for pod in pods:
            ledger.see_pod(pod.key, pod)
            yield
        for sandbox in sandboxes:
            ledger.see_sandbox(sandbox.key, sandbox)
            ledger.settle()
            yield
        return ledger

    # Allocation. Only once every store has synced.

    def offer(self, pool_key: Key) -> list[Key]:
        """Set ready pods aside for those that wait, oldest first. Returns who got some."""
        self.settle()
        pool, queue = self._pools.get(pool_key), self._queues.of(pool_key)
        if pool is None or pool.deleting or not queue or self.left_alone(pool):
            return []
        served = []
        position = 0
        while position < len(queue) and (ready := self.stock(pool).by_state[PodState.READY]):
            claim = queue[position]
            # A cordoned node is about to be drained, which a held pod would hold up.
            best_first = chain.from_iterable(
                (pod.name for pod in ready.values() if self._cordoned(pod.spec.node_name) is last)
                for last in (False, True)
            )
            # Its release lists are cumulative, so a pod that it gave back would not count as held.
            names = list(islice(filter(claim.record.in_use, best_first), claim.short))
            self._offer(claim, names)
            if names:
                served.append(claim.sandbox.key)
                self._ask(claim, pool_key, claim.short - len(names))
            position += claim.short > 0
        return served

    def granted(self, sandbox: Sandbox) -> list[str]:
        """The pods to record in a patch on this very version of the sandbox."""
        if (claim := self._claim_of(sandbox)) is None or sandbox.key in self._unsettled:
            return []
        return [*self._still_there(claim), *claim.offered]

    def take(self, sandbox: Sandbox) -> list[str]:
        """The same pods, for a patch that is sent now. They can no longer be withdrawn."""
        if names := self.granted(sandbox):
            claim = self._claims[sandbox.key]
            claim.sent |= claim.offered
            claim.offered = {}
        return names

    def settle(self) -> None:
        while self._unsettled:
            keys, self._unsettled = sorted(self._unsettled), set()
            for key in keys:
                self._settle(self._claims[key])

    # Deletion and recycling.

    def reserve_for_deletion(self, pod: Pod) -> None:
        self._deleting.add(pod.key)
        self._classify(pod.key, quietly=True)

    def cancel_deletion(self, pod: Pod) -> None:
        """Make the pod available again. Only when no DELETE for it can still land."""
        self._deleting.discard(pod.key)
        self._classify(pod.key, quietly=True)

    def recycled(self, pod: Pod) -> None:
        """An orphan is idle again. A held pod becomes so when its sandbox's record says it."""
        if self.orphans.pop(pod.key, None):
            self._classify(pod.key)

    @contextmanager
    def restarting(self, key: Key) -> Iterator[None]:
        """Keep the pod from its next tenant while a restart command may be on its way."""
        self._restarting.add(key)
        try:
            yield
        finally:
            self._restarting.discard(key)
            self._classify(key)

    # Questions.

    def stock(self, pool: Pool) -> Stock:
        return self._stocks.of(pool)

    def ranking(self, namespace: str, rank: Callable[[str], Ranking]) -> Ranking:
        if self._rankings is None:
            return rank(namespace)
        if namespace not in self._rankings:
            self._rankings[namespace] = rank(namespace)
        return self._rankings[namespace]

    def room(self, pool: Pool) -> int:
        return pool.spec.capacity_spec.pool_max - self.stock(pool).allocated

    def demand(self, pool_key: Key) -> int:
        return self._queues.demand(pool_key)

    def waiting(self, pool_key: Key) -> Iterator[tuple[Key, int]]:
        """Each sandbox that is short of pods and by how many, oldest first."""
        return ((claim.sandbox.key, claim.short) for claim in self._queues.of(pool_key))

    def short(self, sandbox: Sandbox) -> int:
        return claim.short if (claim := self._claims.get(sandbox.key)) else 0

    def state(self, pod_key: Key) -> PodState | None:
        return self._stocks.state(pod_key)

    def holders(self, pod_key: Key) -> list[Key]:
        return [claim.sandbox.key for claim in self._holders.get(pod_key, ())]

    def held_by(self, sandbox: Sandbox) -> list[str]:
        return list(claim.holds) if (claim := self._claims.get(sandbox.key)) else []

    def user(self, pod_key: Key) -> Sandbox | None:
        """Who may use the pod. If a record was copied, the mark decides, and else seniority."""
        using = [c for c in self._holders.get(pod_key, ()) if not c.holds[pod_key.name]]
        if len(using) > 1:
            mark = pod.marked_for if (pod := self._pods.get(pod_key)) else ""
            using.sort(key=lambda c: (c.sandbox.uid != mark, bool(c.record.error), c.seniority))
        claim = using[0] if using else self._reserved.get(pod_key)
        return claim.sandbox if claim else None

    def tenant(self, pod_key: Key) -> Tenant | None:
        """Who gave back a pod that nobody uses."""
        if self.user(pod_key):
            return None
        if holders := self._holders.get(pod_key):
            return min(holders, key=seniority).tenant
        if pod_key not in self.orphans and (pod := self._pods.get(pod_key)) and pod.marked_for:
            return Tenant(pod.labels.get(views.SANDBOX_NAME, ""), f"{pod.marked_for}/marked")
        return self.orphans.get(pod_key)

    def pool(self, key: Key) -> Pool | None:
        return self._pools.get(key)

    def pool_of(self, pod: Pod) -> Pool | None:
        """The Pool that owns it, unless that is going or gone."""
        pool = self._pools.get(Key(pod.namespace, pod.pool.name)) if pod.pool else None
        return pool if pool and views.owned_by(pod, pool) and not pool.deleting else None

    def has_pod(self, key: Key) -> bool:
        return key in self._pods

    def pool_pod(self, key: Key) -> Pod | None:
        return self._pool_pods.get(key)

    def record(self, sandbox: Sandbox) -> Record:
        claim = self._claims.get(sandbox.key)
        return claim.record if claim and claim.sandbox is sandbox else record.read(sandbox)

    def binding(self, sandbox: Sandbox) -> Binding:
        found = self.record(sandbox)
        listed = (pod for name in found.pods if (pod := self.pool_pod(sandbox.sibling(name))))
        marked = self._marked.get(sandbox.uid, {}).values()
        return binding.bind(
            sandbox, found, chain(listed, marked), owns_pods=sandbox.uid in self._owned
        )

    def slots(self, sandbox: Sandbox) -> dict[int, Pod]:
        """The sandbox's own pods, by replica index."""
        return self.pods_in_use(sandbox, self.binding(sandbox)).slots

    def pods_in_use(self, sandbox: Sandbox, bound: Binding) -> PodsInUse:
        if not bound.pool:
            owned, prefix = self._owned.get(sandbox.uid, {}), f"{sandbox.name}-"
            indexes = {name: name.removeprefix(prefix) for name in owned}
            ordered = sorted((int(i), name) for name, i in indexes.items() if i.isdecimal())
            return PodsInUse({index: owned[name] for index, name in ordered}, "")
        found, namespace, uid = self.record(sandbox), sandbox.namespace, sandbox.uid
        slots, conflict = {}, ""
        for index, name in enumerate(found.pods):
            if not found.in_use(name):
                continue
            user = self.user(key := Key(namespace, name))
            if user and user.uid != uid:
                conflict = (
                    conflict or f"pod {name} in its record belongs to BatchSandbox {user.name}"
                )
            elif pod := self.pool_pod(key):
                slots[index] = pod
        return PodsInUse(slots, conflict)

    def other_holder(self, sandbox: Sandbox, name: str) -> Sandbox | None:
        """Another sandbox that has the better right to this pod."""
        user = self.user(sandbox.sibling(name))
        return user if user and user.uid != sandbox.uid else None

    def lost(self, sandbox: Sandbox) -> list[str]:
        """The pods that it uses and that someone has deleted."""
        return [
            name
            for name, returning in binding.holds(sandbox, self.record(sandbox)).items()
            if not returning and ((p := self.pool_pod(sandbox.sibling(name))) is None or p.deleting)
        ]

    def replaceable(self, sandbox: Sandbox) -> list[str]:
        pool = self._pools.get(sandbox.sibling(self.binding(sandbox).pool))
        return self.lost(sandbox) if binding.replaces_lost_pods(sandbox, pool) else []

    # Bookkeeping.

    def _claim_of(self, sandbox: Sandbox) -> Claim | None:
        claim = self._claims.get(sandbox.key)
        version = sandbox.metadata.resource_version
        return claim if claim and claim.sandbox.metadata.resource_version == version else None

    def _may_hold(self, unreadable: Key, pod: Pod) -> bool:
        mentioned = self._claims[unreadable].record.mentioned
        return pod.status.ip in self._unreadable[unreadable] or pod.name in mentioned

    def _still_there(self, claim: Claim) -> list[str]:
        """Of the pods in a patch that may have to be sent again."""
        pods = (self._pods.get(claim.sandbox.sibling(name)) for name in claim.sent)
        return [pod.name for pod in pods if pod and not pod.deleting]

    def _index_owner(self, before: Pod | None, pod: Pod | None) -> None:
        if before and (owner := views.owner_of(before, SANDBOXES)):
            del self._owned[owner.uid][before.name]
            if not self._owned[owner.uid]:
                del self._owned[owner.uid]
        if pod and (owner := views.owner_of(pod, SANDBOXES)):
            self._owned.setdefault(owner.uid, {})[pod.name] = pod
        for each in filter(None, (before, pod)):
            owners = views.owner_keys(each, SANDBOXES)
            self._unsettled.update(key for key in owners if key in self._claims)

    def _index_mark(self, before: Pod | None, pod: Pod | None) -> None:
        if before and (uid := before.marked_for) in self._marked:
            self._marked[uid].pop(before.name, None)
            if not self._marked[uid]:
                del self._marked[uid]
        # One that is going, or whose restart has begun, has been given up.
        if pod and pod.marked_for and not (pod.deleting or views.RESTART_RECORD in pod.annotations):
            key = self._keys_by_uid.get(pod.marked_for)
            self._marked.setdefault(pod.marked_for, {})[pod.name] = pod
            if key and pod.key not in self._holders:
                self._unsettled.add(key)

    def _dropped_from_record(self, claim: Claim) -> list[str]:
        """The pods that it has not given back and its record has lost, as to `kubectl replace`."""
        sandbox, taken = claim.sandbox, (self._holders, self._reserved, self._deleting)
        if sandbox.deleting or binding.detaching(sandbox):
            claim.dropped.clear()
            return []
        marked = self._marked.get(sandbox.uid, {})
        return [
            name
            for name in sorted((marked.keys() | claim.dropped) - claim.holds.keys())
            if (pod := self.pool_pod(sandbox.sibling(name))) and not pod.deleting
            if claim.record.in_use(name) and not any(pod.key in each for each in taken)
        ]

    def _offer(self, claim: Claim, names: list[str]) -> None:
        for name in names:
            claim.offered[name] = None
            self._reserved[key := claim.sandbox.sibling(name)] = claim
            self._classify(key)

    def _read(self, claim: Claim) -> None:
        sandbox = claim.sandbox
        found = record.read(sandbox)
        holds = binding.holds(sandbox, found)
        self._unreadable.pop(sandbox.key, None)
        if found.error:
            ips = self._unreadable[sandbox.key] = record.addresses(sandbox)
            here = (pod for pod in self._pods.values() if pod.namespace == sandbox.namespace)
            meant = [p.name for p in here if p.status.ip in ips or p.name in found.mentioned]
            holds |= dict.fromkeys([*claim.holds, *claim.sent, *meant], False)
        if not claim.record.error:
            left = (name for name, back in claim.holds.items() if not (back or name in holds))
            claim.dropped.update(n for n in left if self._holders[sandbox.sibling(n)] == [claim])
        claim.dropped = {n for n in claim.dropped if n not in holds and found.in_use(n)}
        self._hold(claim, holds, clean=frozenset() if claim.record.error else found.released)
        claim.record = found

    def _hold(self, claim: Claim, holds: dict[str, bool], clean: frozenset[str]) -> None:
        before, claim.holds = claim.holds, holds
        for name in before | holds:
            if before.get(name) == holds.get(name):
                continue
            key = claim.sandbox.sibling(name)
            if name not in before:
                self._holders.setdefault(key, []).append(claim)
                self.orphans.pop(key, None)
                if other := self._reserved.get(key):
                    self._unsettled.add(other.sandbox.key)
            elif name not in holds:
                self._holders[key].remove(claim)
                if not self._holders[key]:
                    del self._holders[key]
                    if name not in clean and (pod := self.pool_pod(key)) and pod.pool:
                        self.orphans[key] = claim.tenant
                        # Its state may stay the same, but now only its Pool can free it.
                        self.on_change(*views.owner_keys(pod, views.POOLS))
            self._classify(key)

    def _drop(self, claim: Claim) -> None:
        # A patch whose outcome we never saw may have landed, and its pods may have been used.
        self._hold(claim, claim.holds | dict.fromkeys(claim.sent, False), frozenset())
        self._hold(claim, {}, frozenset())
        self._unreserve(claim, claim.sent)
        self._unreserve(claim, claim.offered)
        self._ask(claim, None, 0)
        key = claim.sandbox.key
        del self._claims[key]
        self._keys_by_uid.pop(claim.sandbox.uid, None)
        self._unreadable.pop(key, None)
        self._unsettled.discard(key)

    def _settle(self, claim: Claim) -> None:
        sandbox = claim.sandbox
        if claim.record.error:
            self._read(claim)
        self._unreserve(claim, claim.offered)
        self._offer(claim, self._dropped_from_record(claim))
        bound = self.binding(sandbox)
        need = binding.need(sandbox, claim.record, bound, len(self.replaceable(sandbox)))
        short = max(0, need - len(self._still_there(claim)) - len(claim.offered))
        self._ask(claim, sandbox.sibling(bound.pool), 0 if self.left_alone(sandbox) else short)

    def _unreserve(self, claim: Claim, names: dict[str, None]) -> None:
        for name in names:
            del self._reserved[key := claim.sandbox.sibling(name)]
            self._classify(key)
        names.clear()

    def _ask(self, claim: Claim, pool: Key | None, short: int) -> None:
        for changed in self._queues.ask(claim, pool, short):
            self.on_change(changed)

    def _classify(self, key: Key, *, quietly: bool = False) -> None:
        """`quietly` for a Pool's own changes: a wake would cut short its wait after a refusal."""
        if key not in self._pods and self._stocks.state(key) is None:
            return  # A record may name thousands of pods that do not exist.
        moved = self._stocks.move(key, self.pool_pod(key), self._state_of)
        if moved and self._rankings and (pool := self.pool_of(moved)):
            stock, ranking = self.stock(pool), self._rankings.get(key.namespace)
            if ranking:
                ranking.restock(pool.name, stock.allocated, stock.present.total())
        if moved and not quietly:
            self.on_change(*views.owner_keys(moved, views.POOLS))

    def _state_of(self, pod: Pod) -> PodState:
        key = pod.key
        if pod.deleting:
            return PodState.TERMINATING
        if self.user(key):
            return PodState.HELD
        if key in self._deleting:
            return PodState.DELETING
        if pod.marked_for or key in self._holders or key in self.orphans or key in self._restarting:
            return PodState.RETURNED
        if pod.paused:
            return PodState.PAUSED
        if views.EVICT in pod.labels:
            return PodState.EVICTED
        if pod.finished:
            return PodState.FINISHED
        return PodState.READY if pod.ready else PodState.STARTING
