"""Seeded random fleets, workloads and edits of the node "old"."""

import random

import attrs

from reconciler.features.hetzner.scheduling.nodes import HOSTNAME, imagine
from tests.features.hetzner.scheduling.builders import (
    BETA_ZONE,
    ZONE,
    affinity,
    apart,
    bound_volume,
    container,
    mounts,
    near,
    node,
    on_port,
    spread,
    term,
    workload,
)

EDITS = ("same", "zone", "smaller", "label", "taint", "scale-down")
ZONES = ("fsn1", "nbg1")
GPU = "example.com/gpu"
TAINT = {"key": "team", "value": "db", "effect": "NoSchedule"}


@attrs.frozen
class Machine:
    name: str
    cores: int
    zone: str
    disk: str
    taints: tuple
    gpus: int

    @property
    def labels(self):
        return {ZONE: self.zone, BETA_ZONE: self.zone, "disk": self.disk, "cores": str(self.cores)}

    @property
    def size(self):
        return {"cpu": str(self.cores), "memory": f"{2 * self.cores}Gi"}

    @property
    def info(self):
        """Its kubelet reserves 200m and 256Mi."""
        left = {"cpu": f"{1000 * self.cores - 200}m", "memory": f"{2048 * self.cores - 256}Mi"}
        info = node(self.name, self.labels, self.taints, pods="12", **left, **{GPU: str(self.gpus)})
        return attrs.evolve(info, capacity=self.size)

    def imagined_from(self, old):
        sizes = {"old_size": old.size, "new_size": self.size}
        return imagine(old.info, taints=self.taints, labels=self.labels, **sizes)


class Scenario:
    def __init__(self, seed, namespace):
        self.pick = pick = random.Random(seed)
        self.namespace = namespace
        self.edit = EDITS[seed % len(EDITS)]
        self.old = old = attrs.evolve(self._machine("old"), cores=4, taints=())
        self.others = [self._machine(f"other{n}") for n in range(pick.randint(1, 4))]
        changes = {
            "same": {},
            "zone": {"zone": ZONES[old.zone == ZONES[0]]},
            "smaller": {"cores": 2},
            "label": {"disk": "nvme"},
            "taint": {"taints": (TAINT | {"effect": pick.choice(("NoSchedule", "NoExecute"))},)},
        }.get(self.edit)
        self.new = None if changes is None else attrs.evolve(old, name="new", **changes)
        self.volumes = []
        self.volume_limit = None
        self.pinned = set()
        """The workloads that are tied to a node by its name."""
        self.first = [self._daemon_set(f"daemon{n}") for n in range(pick.randint(0, 3))]
        """What must be on the nodes before they fill up."""
        if pick.random() < 0.15:
            self.pinned.add("named")
            spec = {"nodeName": "old", "containers": [container()]}
            self.first.append(workload("ReplicaSet", "named", spec, namespace))
        count = pick.choice((3, 5, 9)) * (1 + len(self.others))
        self.apps = [self._app(f"app{n}") for n in range(count)]

    def _machine(self, name):
        pick = self.pick
        taints = (TAINT,) if pick.random() < 0.2 else ()
        cores, disk = pick.choice((2, 4, 8)), pick.choice(("ssd", "hdd"))
        return Machine(name, cores, pick.choice(ZONES), disk, taints, pick.choice((0, 2)))

    def _selection(self):
        pick = self.pick
        terms = [
            term(ZONE, pick.choice(("In", "NotIn")), pick.choice(ZONES)),
            term("cores", pick.choice(("Gt", "Lt")), pick.choice("35")),
            term("disk", pick.choice(("Exists", "DoesNotExist"))),
            term("metadata.name", "NotIn", "other0", of="matchFields"),
        ]
        choices = [
            {},
            {"nodeSelector": {"disk": pick.choice(("ssd", "hdd"))}},
            {"affinity": affinity(*pick.sample(terms, pick.randint(1, 2)))},
        ]
        (chosen,) = pick.choices(choices, (4, 1, 2))
        return chosen | {
            "tolerations": [{"key": "team", "operator": "Exists"}] * pick.randint(0, 1)
        }

    def _daemon_set(self, name):
        main = container() | {"resources": {"limits": {"cpu": "200m", "memory": "200Mi"}}}
        spec = {"containers": [main], **self._selection()}
        return workload("DaemonSet", name, spec, self.namespace)

    def _container(self, name, **more):
        cpu, memory = self.pick.choice((50, 200, 500, 900)), self.pick.choice((64, 512, 1500))
        return container(name, cpu=f"{cpu}m", memory=f"{memory}Mi", **more)

    def _app(self, name):
        pick = self.pick
        spec = {"containers": [self._container("main", **({GPU: "1"} if self._rarely() else {}))]}
        spec |= self._selection()
        spec["initContainers"] = [
            self._container(f"init{n}") | pick.choice(({}, {"restartPolicy": "Always"}))
            for n in range(pick.choice((0, 0, 0, 1, 2)))
        ]
        if self._rarely() and not spec["initContainers"]:
            spec["resources"] = {"requests": {"cpu": "1", "memory": "2Gi"}}
        if self._rarely():
            spec["runtimeClassName"] = "heavy"
        zone, volume = pick.choice(ZONES), None
        match pick.randrange(60):
            case 0:
                self.pinned.add(name)
                spec["nodeSelector"] = {HOSTNAME: "old"}
            case 1:
                self.pinned.add(name)
                spec["affinity"] = affinity(term("metadata.name", "In", "old", of="matchFields"))
            case 2:
                self.pinned.add(name)
                volume = bound_volume(name, term(HOSTNAME, "In", "old"), namespace=self.namespace)
            case number if number < 10:
                volume = bound_volume(name, term(ZONE, "In", zone), namespace=self.namespace)
            case number if number < 16:
                labels = {pick.choice((ZONE, BETA_ZONE)): f"{zone}__hel1"}
                volume = bound_volume(name, labels=labels, namespace=self.namespace)
        if volume:
            self.volumes += volume
            spec["volumes"] = mounts(name)
        return workload("ReplicaSet", name, spec, self.namespace)

    def _rarely(self):
        return self.pick.random() < 0.1


class PeerScenario(Scenario):
    """Replicated workloads that keep apart, spread, seek others, hold a port or mount volumes."""

    def __init__(self, seed, namespace):
        super().__init__(seed, namespace)
        pick, nodes = self.pick, 1 + len(self.others)
        self.volumes, self.pinned, self.apps = [], None, []
        self.first = [each for each in self.first if each["kind"] == "DaemonSet"]
        self.volume_limit = pick.choice((1, 2, 16))
        for group in range(pick.randint(2, 5)):
            rules, mounting = self._rules(group), pick.random() < 0.25
            for number in range(pick.randint(1, nodes + 2)):
                self._add_replica(f"g{group}", f"g{group}-{number}", rules, mounting)

    def _rules(self, group):
        pick, own = self.pick, f"g{group}"
        other, key = f"g{pick.randint(0, group)}", pick.choice((HOSTNAME, HOSTNAME, ZONE))

        def spreading(key):
            policy = pick.choice(({}, {"nodeTaintsPolicy": "Honor"}))
            return spread(own, key, maxSkew=pick.choice((1, 1, 2)), **policy)

        return pick.choice(
            [
                {"affinity": apart(own, key)},
                {"affinity": apart(other, key)},
                {"affinity": near(other, key)},
                {"topologySpreadConstraints": [spreading(key)]},
                {"topologySpreadConstraints": [spreading(ZONE), spreading(HOSTNAME)]},
                {"containers": [on_port(pick.choice((80, 443)))]},
                {},
            ]
        )

    def _add_replica(self, group, name, rules, mounting):
        spec = {"containers": [container(cpu=self.pick.choice(("50m", "300m")))]} | rules
        if mounting:
            self.volumes += bound_volume(name, namespace=self.namespace)
            spec["volumes"] = mounts(name)
        made = workload("ReplicaSet", name, spec, self.namespace)
        labels = {"replica": name, "app": group}
        made["spec"]["selector"] = {"matchLabels": labels}
        made["spec"]["template"]["metadata"] = {"labels": labels}
        self.apps.append(made)
