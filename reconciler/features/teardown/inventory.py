"""What is deleted from a former namespace, in which order, and when it counts as drained."""

import enum
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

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
from reconciler.kube.errors import Failure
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
from reconciler.loop.batch import or_failure, read_all


class Stage(enum.IntEnum):
    WORKLOADS = enum.auto()
    SUPPORT = enum.auto()
    # The rest waits for the pods: a deleted ServiceAccount's token is refused within seconds,
    # which strands a stopping pod just as a lost policy does.
    ACCOUNTS = enum.auto()
    CREDENTIALS = enum.auto()
    POLICIES = enum.auto()

    @property
    def phase(self) -> int:
        return 1 if self < Stage.ACCOUNTS else 2


class Entry(NamedTuple):
    """One object by name, or else all that have some labels."""

    stage: Stage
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


def _named(stage: Stage, resource: Resource, *names: str) -> Iterator[Entry]:
    return (Entry(stage, resource, name) for name in names)


_DEPLOYMENTS = (CONTROLLERS, "hiveadmission")
_STATEFUL_SETS = ("hive-clustersync", "hive-machinepool")
_LEADER = "hive-controllers-leader"

HIVE = (
    *_named(Stage.WORKLOADS, DEPLOYMENTS, *_DEPLOYMENTS),
    *_named(Stage.WORKLOADS, STATEFUL_SETS, *_STATEFUL_SETS),
    *_named(Stage.SUPPORT, SERVICES, *_DEPLOYMENTS, *_STATEFUL_SETS),
    *_named(
        Stage.SUPPORT,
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
    Entry(Stage.SUPPORT, SECRETS, "hive-additional-ca"),
    *_named(Stage.ACCOUNTS, SERVICE_ACCOUNTS, *_DEPLOYMENTS, "hive-frontend"),
    Entry(Stage.CREDENTIALS, SECRETS, "hiveadmission-sa-token"),
    Entry(Stage.CREDENTIALS, LEASES, _LEADER),
    Entry(Stage.CREDENTIALS, CONFIG_MAPS, _LEADER),
    *_named(Stage.POLICIES, NETWORK_POLICIES, *_DEPLOYMENTS),
)

_BUNDLED_KINDS = {
    Stage.WORKLOADS: (DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS),
    Stage.SUPPORT: (SERVICES, CONFIG_MAPS),
    Stage.ACCOUNTS: (SERVICE_ACCOUNTS,),
    Stage.CREDENTIALS: (SECRETS, ROLE_BINDINGS, ROLES),
    Stage.POLICIES: (NETWORK_POLICIES,),
}
# RBAC cannot grant by label, so only the wide rights of a bundle reach these.
BUNDLED = (
    Entry(Stage.SUPPORT, CONFIG_MAPS, "", Selector.of({"managed-domains": "true"}), True),
    *(
        Entry(stage, resource, labels=Selector.of(BUNDLE_LABEL))
        for stage, resources in _BUNDLED_KINDS.items()
        for resource in resources
    ),
)


@attrs.frozen
class Contents:
    """What is left of Hive in one namespace."""

    found: Mapping[Entry, Sequence[Object] | Failure]
    blockers: Sequence[Object] | Failure
    """What keeps it from being drained."""

    def unread(self, stage: Stage) -> list[tuple[Entry, Failure]]:
        of_stage = ((entry, found) for entry, found in self.found.items() if entry.stage is stage)
        return [(entry, found) for entry, found in of_stage if isinstance(found, Failure)]

    def remaining(self, stage: Stage) -> list[tuple[Entry, Object]]:
        """What has yet to be deleted. An object that two entries find belongs to the first."""
        first: dict[str, tuple[Entry, Object]] = {}
        for entry, found in self.found.items():
            for obj in () if isinstance(found, Failure) else found:
                first.setdefault(obj.uid, (entry, obj))
        return [(e, obj) for e, obj in first.values() if e.stage is stage and not obj.deleting]

    def paused(self, *stages: Stage) -> list[Object]:
        return [obj for stage in stages for _, obj in self.remaining(stage) if obj.paused]


async def read(api: Client, namespace: str, *, bundled: bool) -> Contents:
    """Every read is live, since what follows from an absence cannot be undone.

    From owner to dependent: a ReplicaSet that outlives its Deployment can create a pod after an
    empty pod list, and a pod that still runs can create its Lease again.
    """

    async def find(stages: Container[Stage]) -> dict[Entry, Sequence[Object] | Failure]:
        entries = sorted(HIVE + BUNDLED if bundled else HIVE, key=lambda entry: entry.stage)
        wanted = (entry for entry in entries if entry.stage in stages)
        return await read_all(lambda entry: entry.find(api, namespace), wanted)

    workloads = await find([Stage.WORKLOADS])
    blockers = await or_failure(_blockers(api, namespace, workloads.values()))
    return Contents(workloads | await find(set(Stage) - {Stage.WORKLOADS}), blockers)


async def _blockers(
    api: Client, namespace: str, workloads: Iterable[Sequence[Object] | Failure]
) -> Sequence[Object]:
    distinct: dict[str, Object] = {}
    for found in workloads:
        if isinstance(found, Failure):
            raise found
        distinct |= {obj.uid: obj for obj in found}
    replica_sets = await api.list(ReplicaSet, namespace, labels=COMPONENTS)
    return [*distinct.values(), *replica_sets, *await running_pods(api, namespace)]


async def running_pods(api: Client, namespace: str) -> Sequence[Pod]:
    """A terminating pod counts however overdue it is: it may still run on a lost node."""
    pods = await api.list(Pod, namespace, labels=COMPONENTS)
    return [pod for pod in pods if pod.status.phase not in FINISHED_PHASES]
