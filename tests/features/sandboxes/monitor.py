"""What must hold throughout a simulation, judged from the API server's objects alone."""

from collections import defaultdict

from tests.e2e.sandboxes.builders import MARK, RELEASE, RELEASED, listed

TENANT = "tenant"
"""A label of each sandbox that, unlike its uid, survives a restore."""


def going(obj):
    return "deletionTimestamp" in obj["metadata"]


def held(sandbox):
    return set(listed(sandbox)) - set(listed(sandbox, RELEASED))


def in_use(sandbox):
    return set() if going(sandbox) else held(sandbox) - set(listed(sandbox, RELEASE))


def mark(pod):
    return pod["metadata"].get("labels", {}).get(MARK)


def _tenant(sandbox):
    return sandbox["metadata"]["labels"][TENANT]


class Monitor:
    def __init__(self, objects):
        self._pods, self._sandboxes = objects["Pod"], objects["BatchSandbox"]
        self._first_tenants = {}
        self._given_up = defaultdict(set)
        self._detaching = set()
        self.excused = set()
        """Pods that somebody else deleted, or whose record was lost before they had a mark."""
        self.restoring = False

    def excuse_unmarked(self, sandbox):
        self.excused |= {p for p in held(sandbox) if p not in self._pods or not mark(self._pods[p])}

    def _kept(self, sandbox):
        """The pods that it has not given up."""
        tenant, spec, uid = _tenant(sandbox), sandbox["spec"], sandbox["metadata"]["uid"]
        pods = held(sandbox) | {name for name, pod in self._pods.items() if mark(pod) == uid}
        if "template" in spec and not spec.get("poolRef"):
            self._detaching.add(tenant)
        elif not pods:
            self._detaching.discard(tenant)
        self._given_up[tenant] |= {*listed(sandbox, RELEASE), *listed(sandbox, RELEASED)}
        if going(sandbox) or tenant in self._detaching:
            self._given_up[tenant] |= pods
        return pods - self._given_up[tenant] - self.excused

    def check(self):
        holders = {}
        for name, sandbox in self._sandboxes.items():
            for pod in held(sandbox):
                assert holders.setdefault(pod, name) == name, f"{pod} is held twice"
                first = self._first_tenants.setdefault(pod, _tenant(sandbox))
                reusable = pod.startswith("b-") or pod in self.excused
                assert first == _tenant(sandbox) or reusable, f"{pod} was not recycled"
            for pod in self._kept(sandbox):
                found = self._pods.get(pod)
                assert not going(found) if found else self.restoring, f"{pod} is deleted in use"

    def check_at_rest(self):
        users = {pod: each for each in self._sandboxes.values() for pod in in_use(each)}
        for name, sandbox in users.items():
            if name not in self.excused:
                assert name in self._pods, f"{name} is deleted in use"
            if name in self._pods:
                assert mark(self._pods[name]) == sandbox["metadata"]["uid"], f"{name} is unmarked"
        for name, pod in self._pods.items():
            of_pool = any(o["kind"] == "Pool" for o in pod["metadata"].get("ownerReferences", ()))
            assert name in users or not (of_pool and mark(pod)), f"{name} is never recycled"
