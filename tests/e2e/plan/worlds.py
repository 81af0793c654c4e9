"""For each feature: a repository, the edits that people make, and what counts as an effect."""

import base64
import contextlib
from collections import Counter

from fakes.cluster.install import NAMESPACE
from fakes.hetzner.fleet import Fleet
from fakes.karpenter import Karpenter
from fakes.waiting import eventually
from tests.e2e.hetzner import builders as hetzner
from tests.e2e.hypervisors import builders as hypervisors
from tests.e2e.outcomes import PAUSED
from tests.e2e.plan.trial import name_of, subject
from tests.e2e.policy_hold import builders as policy_hold
from tests.e2e.sandboxes import builders as sandboxes
from tests.e2e.snapshot_cpu import builders as snapshot_cpu
from tests.e2e.teardown import builders as teardown

ABSENT = object()
PAUSE = {("metadata", "annotations", PAUSED): ["true", ABSENT, ABSENT, ABSENT]}


def put(obj, path, value):
    """Sets or removes a field, and removes the mappings that this leaves empty."""
    first, *rest = path
    if rest:
        inner = obj.get(first) or {}
        put(inner, rest, value)
        value = inner if inner or first == "spec" else ABSENT
    if value is ABSENT:
        obj.pop(first, None)
    else:
        obj[first] = value


def label(key):
    return "metadata", "labels", key


def annotation(key):
    return "metadata", "annotations", key


def tidy(obj):
    """As a person would write it: with no nulls, and no empty labels."""
    found = {k: tidy(v) if isinstance(v, dict) else v for k, v in obj.items() if v is not None}
    return {k: v for k, v in found.items() if v != {} or k not in ("labels", "annotations")}


class World:
    components = ()
    crds = ()
    kinds = ()
    """Those whose objects the service makes, changes or deletes."""
    lasting_waits = ()
    """The reasons of `waiting` findings that only another edit ends."""

    def __init__(self, kube, kubelet, seed):
        self.kube, self.kubelet, self.seed = kube, kubelet, seed
        self.env = {"RECONCILER_LEADER_ELECTION": "false"}
        self.stack = contextlib.AsyncExitStack()

    async def equip(self):
        pass

    def catalogue(self):
        """Each object that the repository may hold, with the values that its fields may take."""
        raise NotImplementedError

    def initial(self):
        return [tidy(obj) for obj, _ in self.catalogue()]

    def edit(self, repository, chosen):
        obj, choices = chosen.choice(self.catalogue())
        name, dice = name_of(obj), chosen.random()
        missing = [each for each, _ in self.catalogue() if name_of(each) not in repository]
        if name not in repository or (missing and dice > 0.6):
            obj = obj if name not in repository else chosen.choice(missing)
            repository[name_of(obj)] = tidy(obj)
            return f"{name_of(obj)} is added"
        if dice < 0.12:
            del repository[name]
            return f"{name} is deleted"
        changes = {p: chosen.choice(choices[p]) for p in chosen.choices(list(choices), k=2)}
        if dice < 0.27:
            changes = dict([chosen.choice(self.mistakes(obj))])
        for path, value in changes.items():
            put(repository[name], tuple(path.split(".")) if isinstance(path, str) else path, value)
        return f"{name} gets {changes}"

    def mistakes(self, obj):
        return [
            ("sepc.a", 1),
            (label("a"), 1),
            (label("a"), "no spaces"),
            ("metadata.lables.a", "b"),
        ]

    def only_the_server_knows(self, refusal):
        return False

    async def noticed(self):
        pass

    async def is_quiet(self):
        """Whether the garbage collector and the kubelet are done."""
        objects = [each for kind in self.kinds for each in await self.kube.list(kind)]
        for each in (obj for obj in objects if not hetzner.is_deleting(obj)):
            for owner in each["metadata"].get("ownerReferences", ()):
                namespace = None if owner["kind"] in _CLUSTER_SCOPED else name_of(each)[1]
                live = await self.kube.get(owner["kind"], owner["name"], namespace)
                if not live or live["metadata"]["uid"] != owner["uid"]:
                    return False
        return True

    def is_passing(self, finding, everything):
        waits = finding["state"] == "waiting" and finding["reason"] not in self.lasting_waits
        return waits or finding["state"] == "pending"

    def essence(self, obj):
        """What an `update` is about. The rest only records what the service saw."""
        return

    async def state(self):
        return {
            name_of(each): (each["metadata"]["uid"], self.essence(each))
            for kind in self.kinds
            for each in await self.objects(kind)
        }

    async def objects(self, kind):
        return await self.kube.list(kind)

    def generated(self, name):
        """The name that a plan has for an object that is yet to be made."""
        return name

    def effects(self, before, applied, after, direct):
        """`direct` are the objects that kubectl made or deleted."""
        found = Counter()
        for name in (before | after).keys() - direct:
            old, new = before.get(name), after.get(name)
            if old and not (new and new[0] == old[0]):
                found["delete", name] += 1
            if new and not (old and new[0] == old[0]):
                found["create", self.generated(name)] += 1
        for name, (uid, essence) in after.items():
            if name in applied and applied[name][0] == uid and applied[name][1] != essence:
                found["update", name] += 1
        self.direct = direct
        return found

    def predicted(self, findings):
        found = Counter()
        for each in findings:
            name, effect = subject(each), each["effect"]
            if effect and name[0] in self.kinds and self.counts(each):
                if effect == "create":
                    found[effect, self.generated(name)] += each["count"]
                elif effect == "update" or name not in self.direct:
                    found[effect, name] = 1
        # What is changed on its way in or out shows no change.
        for effect, name in list(found):
            if effect == "update" and (("delete", name) in found or ("create", name) in found):
                del found[effect, name]
        return found

    def counts(self, finding):
        return True


_CLUSTER_SCOPED = ("Node", "NodePool", "NodeClaim", "HiveConfig")


class Hypervisors(World):
    components, crds, kinds = ("hypervisors",), ("hypervisor",), ("Hypervisor",)

    def catalogue(self):
        choices = {
            annotation(hypervisors.AGGREGATES): ["a", "a,b", ABSENT],
            annotation(hypervisors.TRAITS): ["CUSTOM_A", "CUSTOM_B", ABSENT],
            label(hypervisors.ZONE): ["z1", "z2", ABSENT],
            label(hypervisors.DRIVER): ["kvm", "kvm", ABSENT],
            label("cobaltcore.cloud.sap/node-hypervisor-lifecycle"): ["skip-tests", "true", ABSENT],
            label("unrelated"): ["a", ABSENT],
            **PAUSE,
        }
        return [(hypervisors.node(name), choices) for name in ("a", "b")]

    def essence(self, obj):
        return obj["spec"], obj["metadata"].get("labels")


class SnapshotCpu(World):
    components, kinds = ("snapshot-cpu",), ("Node", "Pod")
    lasting_waits = ("NodeAbsent",)

    async def equip(self):
        for name in ("busy", "free"):
            await self.kubelet.add_node(name, labels={snapshot_cpu.CLASS: "A"})
        await self.kube.create(snapshot_cpu.pod("vm", "default", "A", "busy"))

    def catalogue(self):
        classes = ["A", "B", "", "not valid", ABSENT]
        entries = {f"data.{name}": classes for name in ("busy", "free", "spare")}
        spare = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "spare"}}
        class_map = (snapshot_cpu.class_map(busy="A", free="A"), entries | PAUSE)
        return [class_map, class_map, (spare, {label(snapshot_cpu.CLASS): ["A", ABSENT], **PAUSE})]

    def mistakes(self, obj):
        return [*super().mistakes(obj), ("data.busy", 1)]

    def essence(self, obj):
        if obj["kind"] == "Pod":
            return hetzner.condition(obj, snapshot_cpu.CONDITION).get("message")
        taints = [each["key"] for each in obj["spec"].get("taints", ())]
        return obj["metadata"].get("labels", {}).get(
            snapshot_cpu.CLASS
        ), snapshot_cpu.TAINT in taints


class PolicyHold(World):
    components, kinds = ("policy-hold",), ("NetworkPolicy",)

    async def equip(self):
        self.env |= policy_hold.limits()
        # The server keeps this namespace, and the next test must not find our marks on it.
        original = await self.kube.get("Namespace", "default")
        del original["metadata"]["resourceVersion"]
        self.stack.push_async_callback(self.kube.replace, original)
        await self.kubelet.add_node("a")
        await policy_hold.run(self.kube, "web", "default")

    def catalogue(self):
        opt_in = {label(policy_hold.OPT_IN): ["true", "false", ABSENT]}
        choices = {**opt_in, "spec.podSelector.matchLabels.app": ["web", "db"], **PAUSE}
        space = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}}
        policies = [
            policy_hold.policy("web", "default"),
            policy_hold.policy("db", "default", opted_in=False),
            policy_hold.policy("own", NAMESPACE, opted_in=False),
        ]
        return [(space, opt_in), *((each, choices) for each in policies)]

    def edit(self, repository, chosen):
        told = super().edit(repository, chosen)
        space = self.catalogue()[0][0]
        repository.setdefault(name_of(space), space)  # The server keeps this namespace.
        return told

    def mistakes(self, obj):
        return [*super().mistakes(obj), ("spec.podSelecter", {"a": 1}), ("spec.ingress", "all")]

    def is_passing(self, finding, everything):
        paused = any(subject(f) == subject(finding) and f["state"] == "paused" for f in everything)
        return super().is_passing(finding, everything) or (
            finding["state"] == "held" and not paused
        )

    def essence(self, obj):
        return obj["metadata"].get("finalizers")


class Teardown(World):
    components, crds = ("teardown", "teardown-bundle"), ("hive",)
    kinds = ("Namespace", "ServiceAccount", "ConfigMap", "NetworkPolicy", "Deployment")

    async def equip(self):
        self.env |= teardown.QUICK | {"RECONCILER_TEARDOWN_BUNDLE": str(teardown.EXAMPLE_BUNDLE)}
        await self.kubelet.add_node("a")

    def catalogue(self):
        choices = {"spec.targetNamespace": ["a", "b", "c", "Not Valid", ABSENT], **PAUSE}
        return [(teardown.hive_config("a"), choices)]

    def initial(self):
        return [*super().initial(), tidy(teardown.obj("ConfigMap", "unread", "default"))]

    def mistakes(self, obj):
        return [*super().mistakes(obj), ("spec.targetNamspace", "b"), ("spec.targetNamespace", 1)]

    async def objects(self, kind):
        labels = {} if kind == "Namespace" else {"labels": "reconciler.internal/bundle"}
        return await self.kube.list(kind, **labels)

    def essence(self, obj):
        return obj["kind"] == "Namespace" and obj["metadata"]["labels"].get(teardown.TARGET)


class Sandboxes(World):
    components, crds, kinds = ("sandboxes",), ("opensandbox",), ("Pod", "BatchSandbox")
    lasting_waits = ("PoolNotFound", "PoolCapacityExhausted", "FailedPoolAssign")

    async def equip(self):
        await self.kubelet.add_node("a")

    def catalogue(self):
        template = sandboxes.template
        of_pools = {
            "spec.template": [template(), template("shell:2")],
            "spec.capacitySpec": [
                dict(zip(("bufferMin", "bufferMax", "poolMin", "poolMax"), each, strict=True))
                for each in ((0, 0, 0, 9), (1, 1, 0, 9), (2, 2, 0, 9), (1, 3, 3, 9), (1, 1, 0, 2))
            ],
            "spec.recycleStrategy.type": ["Delete", "Noop", ABSENT],
            **PAUSE,
        }
        of_all = {
            "spec.replicas": [0, 1, 2, 3, ABSENT],
            "spec.expireTime": ["2999-01-01T00:00:00Z", ABSENT],
            **PAUSE,
        }
        pooled = of_all | {"spec.poolRef": ["one", "two", "none"]}
        return [
            (sandboxes.pool("one"), of_pools),
            (sandboxes.pool("two", buffer=(1, 1)), of_pools),
            (sandboxes.sandbox("first", pool="one"), pooled),
            (sandboxes.sandbox("second", pool="two"), pooled),
            (sandboxes.sandbox("own", template=template()), of_all),
        ]

    def mistakes(self, obj):
        if obj["kind"] == "Pool":
            own = [("spec.capacitySpec.poolMax", -1), ("spec.recycleStrategy.type", "Keep")]
        else:
            own = [("spec.replicas", -1), ("spec.replica", 1), ("spec.expireTime", "soon")]
        return [*super().mistakes(obj), *own]

    def is_passing(self, finding, everything):
        # A paused object keeps others waiting for it.
        paused = any(each["state"] == "paused" for each in everything)
        return super().is_passing(finding, everything) and not (
            paused and finding["state"] == "waiting"
        )

    async def is_quiet(self):
        pods = await self.kube.list("Pod")
        calm = all(hetzner.is_ready(each) and not hetzner.is_deleting(each) for each in pods)
        return calm and await super().is_quiet()

    def generated(self, name):
        return (*name[:2], name[2].rpartition("-")[0])

    def essence(self, obj):
        return obj["kind"] == "BatchSandbox" and sandboxes.listed(obj)


class Hetzner(World):
    components, crds, kinds = ("hetzner-standalone",), ("hetzner",), ("NodeClaim",)

    async def equip(self):
        self.fleet = fleet = await self.stack.enter_async_context(Fleet(self.kube, self.kubelet))
        fleet.api.rate_limit = fleet.api.remaining = 1_000_000
        fleet.project.add_image("Talos v1.10.1")
        self.env |= fleet.env | {f"RECONCILER_HETZNER_{k}": v for k, v in hetzner.QUICK.items()}
        # Or no edit could take the last node away.
        expendable = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
        await self.kube.create(hetzner.deployment("default", 2, expendable))

    def catalogue(self):
        fleet, claim = self.fleet, "spec.template.spec"
        source = {"namespace": NAMESPACE, "name": "join", "key": "data"}
        node_class = fleet.node_class(enablePublicIPv4=False, userDataSecretRef=source)
        node_class["metadata"]["annotations"] = {"reconciler.internal/roll-on-user-data": "true"}
        of_class = {
            "spec.enablePublicIPv4": [False, True, ABSENT, ABSENT],
            "spec.enablePublicIPv6": [False, ABSENT],
            "spec.imageSelector.version": ["v1.9", "v1.10", "v1.10", "v0"],
            "spec.locations": [["nbg1", "fsn1"], ["fsn1"], ["hel1", "nbg1"]],
            "spec.labels.team": ["a", "b", ABSENT],
            **PAUSE,
        }
        size = {"key": "node.kubernetes.io/instance-type", "operator": "In"}
        of_pool = {
            "spec.replicas": [0, 1, 2, 2, 3, 3],
            "spec.disruption.budgets": [[{"nodes": "0"}], [{"nodes": "100%"}], ABSENT, ABSENT],
            "spec.template.metadata.labels.tier": ["a", ABSENT],
            f"{claim}.expireAfter": ["Never", ABSENT],
            f"{claim}.requirements": [[], [size | {"values": ["cx33"]}]],
            **PAUSE,
        }
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": source.copy(), "data": {}}
        secret["data"][secret["metadata"].pop("key")] = _base64("a")
        return [
            (secret, {"data.data": [_base64("a"), _base64("b"), _base64("c")]}),
            *[(node_class, of_class), (fleet.node_pool(replicas=2), of_pool)] * 2,
            (hetzner.pdb("default", 0), {"spec.minAvailable": [0, 1, 2, "100%"]}),
        ]

    def mistakes(self, obj):
        return {
            "Secret": [("data.data", "not base64!")],
            "HCloudNodeClass": [("spec.enablePublicIpv4", False), ("spec.locations", [])],
            "NodePool": [
                ("spec.replicas", -1),
                ("spec.disruption.budgets", [{"nodes": "two"}]),
                ("spec.disruption.budget", [{"nodes": "1"}]),
            ],
            "PodDisruptionBudget": [("spec.minAvailible", 1), ("spec.maxUnavailable", 1)],
        }[obj["kind"]]

    def only_the_server_knows(self, refusal):
        return "minAvailable and maxUnavailable cannot be both set" in refusal

    async def noticed(self):
        """Secrets are not watched, but read once in each poll."""
        audit, user = self.kube.plane.audit, "system:serviceaccount:reconciler-system:reconciler"
        node_class, mark = await self.kube.get("HCloudNodeClass", "default"), audit.mark()
        if node_class and PAUSED not in node_class["metadata"].get("annotations", {}):
            await eventually(
                lambda: sum(e.resource == "secrets" for e in audit.since(mark, user=user)) > 1
            )

    async def is_quiet(self):
        """The application's pods run if they can, and its budget has counted them."""
        pods, nodes = await self.kube.list("Pod"), await self.kube.list("Node")
        ready = sum(map(hetzner.is_ready, pods))
        room = any(not hetzner.is_tainted(each) for each in nodes)
        placed = sum("nodeName" in each["spec"] for each in pods)
        if (
            len(pods) != 2
            or any(map(hetzner.is_deleting, pods))
            or ready != (2 if room else placed)
        ):
            return False
        for budget in await self.kube.list("PodDisruptionBudget"):
            status = budget["status"].get("observedGeneration"), budget["status"]["currentHealthy"]
            if status != (budget["metadata"]["generation"], ready):
                return False
        return await super().is_quiet()

    def is_passing(self, finding, everything):
        held = {subject(each) for each in everything if each["state"] in ("held", "paused")}
        if finding["reason"] == "Terminating" and subject(finding) in held:
            return False
        drains = (each for each in everything if each["reason"] == "Draining")
        stuck = {subject(each) for each in drains if "allows no disruption" in each["message"]}
        if stuck and finding["state"] == "waiting":
            behind = finding["reason"] in ("Budget", "Canary", "PodDisruptionBudget")
            return not (behind or finding["kind"] == "Pod" or subject(finding) in stuck)
        blocked = stuck or any(f["state"] in ("held", "paused", "invalid") for f in everything)
        rolling = finding["effect"] == "replace" and not blocked
        return rolling or super().is_passing(finding, everything)

    def generated(self, name):
        return "NodeClaim"

    def predicted(self, findings):
        found = super().predicted([each for each in findings if each["effect"] != "update"])
        for effect, name in list(found):
            if effect == "replace":
                del found[effect, name]
                found["delete", name] = 1
                found["create", "NodeClaim"] += 1
        return found


class HetznerCompanion(Hetzner):
    """The same edits, carried out by the stand-in Karpenter."""

    components = ("hetzner-companion",)

    async def equip(self):
        await super().equip()
        for description in ("Talos v1.9.5", "Talos v1.10.1"):
            self.fleet.project.add_image(description, architecture="arm")
        self.karpenter = await self.stack.enter_async_context(
            Karpenter(self.kube, self.fleet.project)
        )

    async def noticed(self):
        later = self.karpenter.rounds + 3
        await eventually(lambda: self.karpenter.rounds > later)
        if await self.kube.get("NodePool", "workers") and not await self._is_paused():
            await super().noticed()

    async def _is_paused(self):
        return PAUSED in (await self.kube.get("NodePool", "workers"))["metadata"]["annotations"]

    async def is_quiet(self):
        state, later = await self.kube.list("NodeClaim"), self.karpenter.rounds + 2
        await eventually(lambda: self.karpenter.rounds > later)
        joined = all(map(hetzner.is_ready, state))
        return joined and state == await self.kube.list("NodeClaim") and await super().is_quiet()


def _base64(text):
    return base64.b64encode(text.encode()).decode()


WORLDS = [Hypervisors, SnapshotCpu, PolicyHold, Teardown, Sandboxes, Hetzner, HetznerCompanion]
