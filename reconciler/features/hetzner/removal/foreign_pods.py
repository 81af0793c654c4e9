"""The pods on nodes that are not Hetzner's, in 16 bytes each.

No such pod is ever evicted or named, so only what it is like counts: its requests, labels, peer
rules, volumes, workload and readiness. Pods that agree in all of those share one outline.
"""

import hashlib
import sys
from array import array
from collections import Counter

import msgspec

from reconciler.features.hetzner.removal import workloads
from reconciler.features.hetzner.scheduling.views import Pod, PodSpec, trim_pod
from reconciler.kube.objects import with_metadata

_SOME_NODE = "(a foreign node)"


class ForeignPods:
    def __init__(self) -> None:
        self.by_node: dict[str, tuple[Pod, ...]] = {}
        """An outline for each pod."""
        self._hashes: dict[str, array[int]] = {}
        """Of the pods' uids, in the same order."""
        self._outlines: dict[str, Pod] = {}
        self._counts: Counter[str] = Counter()
        self._by_workload: dict[str, list[Pod]] = {}

    def of_workload(self, uid: str) -> list[Pod]:
        """An outline for each pod."""
        outlines = self._by_workload.get(uid, ())
        return [each for each in outlines for _ in range(self._counts[each.uid])]

    def put(self, pod: Pod) -> list[Pod]:
        """Returns its outlines before and after, unless they are the same."""
        new = self._share(_outline(pod))
        old = self.discard(pod)
        node = sys.intern(pod.spec.node_name)
        self.by_node[node] = (*self.by_node.get(node, ()), new)
        self._hashes.setdefault(node, array("q")).append(hash(pod.uid))
        return [] if old == [new] else [*old, new]

    def discard(self, pod: Pod) -> list[Pod]:
        """Returns the outline that it had, if any. A pod never changes its node."""
        node = pod.spec.node_name
        if hash(pod.uid) not in self._hashes.get(node, ()):
            return []
        place, outlines = self._hashes[node].index(hash(pod.uid)), self.by_node[node]
        del self._hashes[node][place]
        self.by_node[node] = outlines[:place] + outlines[place + 1 :]
        if not self._hashes[node]:
            del self._hashes[node], self.by_node[node]
        self._unshare(outlines[place])
        return [outlines[place]]

    def _share(self, outline: Pod) -> Pod:
        if outline.uid not in self._outlines:
            self._outlines[outline.uid] = outline
            for uid in set(workloads.uids(outline)):
                self._by_workload.setdefault(uid, []).append(outline)
        self._counts[outline.uid] += 1
        return self._outlines[outline.uid]

    def _unshare(self, outline: Pod) -> None:
        self._counts[outline.uid] -= 1
        if not self._counts[outline.uid]:
            del self._counts[outline.uid], self._outlines[outline.uid]
            for uid in set(workloads.uids(outline)):
                self._by_workload[uid].remove(outline)
                if not self._by_workload[uid]:
                    del self._by_workload[uid]


def _outline(whole: Pod) -> Pod:
    """Its uid is a digest of the rest."""
    pod = trim_pod(whole)
    spec = PodSpec(
        _SOME_NODE, volumes=pod.spec.volumes, summed=pod.spec.summed, peer_rules=pod.spec.peer_rules
    )
    outline = with_metadata(
        Pod(pod.metadata, spec, pod.status),
        # The claim of an ephemeral volume is named after the pod.
        name=pod.name if any(each.ephemeral for each in spec.volumes) else "",
        uid="",
        resource_version="",
        generation=0,
        creation_timestamp=None,
        owner_references=pod.metadata.owner_references if workloads.of(pod) else (),
    )
    # As JSON, since a request may not fit in 64 bits.
    digest = hashlib.blake2b(msgspec.json.encode(outline), digest_size=16)
    return with_metadata(outline, uid=digest.hexdigest())
