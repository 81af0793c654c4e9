"""What must hold at every moment of a story, whatever happens in it."""

import asyncio
from collections import Counter, defaultdict, deque

from tests.e2e.hetzner.builders import is_deleting, is_ready
from tests.e2e.hetzner.stories.modes import removals
from tests.e2e.hetzner.stories.world import name_of, node_of

REPLACES, REVISION = "reconciler.internal/replaces", "reconciler.internal/revision"


def _notes(obj):
    return obj["metadata"].get("annotations", {})


class Monitor:
    def __init__(self, story):
        self.broken = []
        self.alarm = asyncio.Event()
        self.pods_seen = set()
        self._story, self._world = story, story.world
        self._ended_unready = Counter()
        self._evicted = defaultdict(deque)
        """By app: why each pod went that has no successor yet."""
        self._origins = {}
        """By a pod's uid: the revision for which its forerunner was evicted, and from where."""

    def look(self, kind, before, after):
        if kind == "Pod":
            self._follow_pod(before, after)
        elif kind == "Node" and after is None and before:
            node = name_of(before)
            self._require(node not in self._story.precious, f"lost: the data or bare pod of {node}")
        elif kind == "NodeClaim":
            alive = (c for c in self._story.all(kind) if not is_deleting(c))
            successors = Counter(_notes(c)[REPLACES] for c in alive if REPLACES in _notes(c))
            self._require(max(successors.values(), default=0) < 2, "doubled: a node's successor")

    async def server_deleted(self, node):
        """By the service, just now."""
        story = self._story
        self._require(node not in story.precious, f"lost: the data or bare pod of {node}")
        pods = await story.kube.list("Pod", story.name, fields={"spec.nodeName": node})
        serving = [name_of(pod) for pod in pods if is_ready(pod) and not is_deleting(pod)]
        self._require(node in self._world.dead or not serving, f"undrained: {node} had {serving}")

    def check_writes(self, writes):
        """The API server holds evictions to their budgets, but not deletions."""
        own = (e for e in writes if e.namespace == self._story.name and e.code < 300)
        deleted = Counter(e.name for e in own if (e.verb, e.resource) == ("delete", "pods"))
        ready = list(deleted - self._ended_unready)
        self._require(not ready, f"past a budget: ready pods were deleted, not evicted: {ready}")

    def _follow_pod(self, before, after):
        pod = after or before
        if pod is None:
            return
        app, uid = pod["metadata"]["labels"]["app"], pod["metadata"]["uid"]
        self.pods_seen.add(name_of(pod))
        if before is None and self._evicted[app]:
            self._origins[uid] = self._evicted[app].popleft()
        if before and not is_deleting(before) and (after is None or is_deleting(after)):
            self._origins.pop(uid, None)
            self._ended_unready[name_of(pod)] += not is_ready(before)
            self._evicted[app].append(self._why_evicted(before))
            kept = app == "bare" and node_of(pod) in self._story.precious
            self._require(not kept, f"lost: the bare pod of {node_of(pod)}")
        harmed = defaultdict(set)
        for each in self._story.all("Pod"):
            origin = self._origins.get(each["metadata"]["uid"])
            if origin and self._world.breaks(each) and self._revision_on(each) == origin[0]:
                harmed[origin[0]].add(origin[1])
        for revision, nodes in harmed.items():
            self._require(len(nodes) < 2, f"harmed: {revision} took down {sorted(nodes)}")

    def _claim_on(self, pod):
        claims = self._story.all("NodeClaim")
        return next(
            (c for c in claims if c.get("status", {}).get("nodeName") == node_of(pod)), None
        )

    def _revision_on(self, pod):
        return (claim := self._claim_on(pod)) and _notes(claim).get(REVISION)

    def _why_evicted(self, pod):
        if not (is_ready(pod) and (old := self._claim_on(pod))) or node_of(pod) in self._world.dead:
            return None
        for claim in self._story.all("NodeClaim"):
            if _notes(claim).get(REPLACES) == old["metadata"]["uid"]:
                return _notes(claim)[REVISION], node_of(pod)
        for removal in removals(self._story):
            if removal["claim"] == name_of(old):
                return removal["revision"], node_of(pod)
        return None

    def _require(self, holds, otherwise):
        if not holds and otherwise not in self.broken:
            self.broken.append(otherwise)
            self.alarm.set()
