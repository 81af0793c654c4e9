"""What is deleted from a former namespace, in which order, and when it counts as drained."""

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from reconciler.features.teardown.views import (
    BUNDLE_LABEL,
    COMPONENTS,
    CONTROLLERS,
    ROLE_BINDINGS,
    ROLES,
    SERVICE_ACCOUNTS,
    SERVICES,
    Pod,
    ReplicaSet,
)
from reconciler.kube.client import Client
from reconciler.kube.kinds import (
    CONFIG_MAPS,
    DAEMON_SETS,
    DEPLOYMENTS,
    FINISHED_PHASES,
    LEASES,
    NETWORK_POLICIES,
    SECRETS,
    STATEFUL_SETS,
)
from reconciler.kube.objects import Key, Object, Resource, metadata_view
from reconciler.kube.selectors import EVERYTHING, Selector


class Step(enum.IntEnum):
    WORKLOADS = enum.auto()
    SUPPORT = enum.auto()
    # The rest waits for the pods: a deleted ServiceAccount's token is refused within seconds,
    # which strands a stopping pod just as a lost policy does.
    ACCOUNTS = enum.auto()
    CREDENTIALS = enum.auto()
    POLICIES = enum.auto()

    @property
    def phase(self) -> int:
        return 1 if self < Step.ACCOUNTS else 2


class Entry(NamedTuple):
    """One object by name, or else all that have some labels."""

    step: Step
    resource: Resource
    name: str = ""
    labels: Selector = EVERYTHING
    best_effort: bool = False

    async def find(self, api: Client, namespace: str) -> Sequence[Object]:
        view = metadata_view(self.resource)
        if not self.name:
            return await api.list(view, namespace, labels=self.labels)
        found = await api.get(view, Key(namespace, self.name))
        return [found] if found else []


def _named(step: Step, resource: Resource, *names: str) -> Iterator[Entry]:
    return (Entry(step, resource, name) for name in names)


_DEPLOYMENTS = (CONTROLLERS, "hiveadmission")
_STATEFUL_SETS = ("hive-clustersync", "hive-machinepool")
_LEADER = "hive-controllers-leader"

HIVE = (
    *_named(Step.WORKLOADS, DEPLOYMENTS, *_DEPLOYMENTS),
    *_named(Step.WORKLOADS, STATEFUL_SETS, *_STATEFUL_SETS),
    *_named(Step.SUPPORT, SERVICES, *_DEPLOYMENTS, *_STATEFUL_SETS),
    *_named(
        Step.SUPPORT,
        CONFIG_MAPS,
        "hive-managed-domains",
        "aws-private-link",
        "private-link",
        "hive-failed-provision-config",
        "hive-metrics-config",
        "hive-supported-contracts",
        "hive-controllers-config",
        "hive-feature-gates",
        "install-log-regexes",
    ),
    Entry(Step.SUPPORT, CONFIG_MAPS, "", Selector.of({"managed-domains": "true"}), True),
    Entry(Step.SUPPORT, SECRETS, "hive-additional-ca"),
    *_named(Step.ACCOUNTS, SERVICE_ACCOUNTS, *_DEPLOYMENTS, "hive-frontend"),
    Entry(Step.CREDENTIALS, SECRETS, "hiveadmission-sa-token"),
    Entry(Step.CREDENTIALS, LEASES, _LEADER),
    Entry(Step.CREDENTIALS, CONFIG_MAPS, _LEADER),
    *_named(Step.POLICIES, NETWORK_POLICIES, *_DEPLOYMENTS),
)

BUNDLED = tuple(
    Entry(step, resource, labels=Selector.of(BUNDLE_LABEL))
    for step, resources in {
        Step.WORKLOADS: (DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS),
        Step.SUPPORT: (SERVICES, CONFIG_MAPS),
        Step.ACCOUNTS: (SERVICE_ACCOUNTS,),
        Step.CREDENTIALS: (SECRETS, ROLE_BINDINGS, ROLES),
        Step.POLICIES: (NETWORK_POLICIES,),
    }.items()
    for resource in resources
)


class Inventory:
    """Every read is live, since what follows from an absence cannot be undone."""

    def __init__(self, api: Client, *, bundled: bool) -> None:
        self._api = api
        self.entries = sorted(HIVE + BUNDLED if bundled else HIVE, key=lambda entry: entry.step)

    def of(self, step: Step) -> list[Entry]:
        return [entry for entry in self.entries if entry.step is step]

    async def blockers(self, namespace: str) -> Sequence[Object]:
        """What keeps the namespace from being drained.

        Read from owner to dependent: a ReplicaSet that outlives its Deployment can create a pod
        after an empty pod list.
        """
        workloads = {
            obj.uid: obj
            for entry in self.of(Step.WORKLOADS)
            for obj in await entry.find(self._api, namespace)
        }
        replica_sets = await self._api.list(ReplicaSet, namespace, labels=COMPONENTS)
        return [*workloads.values(), *replica_sets, *await self.pods(namespace)]

    async def pods(self, namespace: str) -> Sequence[Pod]:
        """A terminating pod counts however overdue it is: it may still run on a lost node."""
        pods = await self._api.list(Pod, namespace, labels=COMPONENTS)
        return [pod for pod in pods if pod.status.phase not in FINISHED_PHASES]
