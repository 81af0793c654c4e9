from collections.abc import Iterator
from typing import ClassVar

from reconciler.features.hypervisors.controller import HypervisorReconciler
from reconciler.features.hypervisors.settings import HypervisorSettings
from reconciler.features.hypervisors.views import HYPERVISORS
from reconciler.kube.kinds import NODES, PODS
from reconciler.loop.context import Context
from reconciler.loop.feature import READ, Feature, Right
from reconciler.words import counted


class Hypervisors(Feature[HypervisorSettings]):
    settings_class = HypervisorSettings
    crd_fields: ClassVar = {
        HYPERVISORS: (
            "spec.aggregates",
            "spec.customTraits",
            "spec.lifecycleEnabled",
            "spec.skipTests",
            "spec.maintenance",
            "status.internalIp",
            "status.conditions",
        )
    }

    def __init__(self, settings: HypervisorSettings, ctx: Context) -> None:
        super().__init__(settings, ctx)
        self._reconciler = HypervisorReconciler(settings, ctx)

    def rights(self) -> Iterator[Right]:
        yield Right(NODES, READ)
        yield Right(HYPERVISORS, (*READ, "create", "patch"))
        yield Right(HYPERVISORS, ("patch",), "status")
        for namespace in self.settings.agent_namespaces:
            yield Right(PODS, ("list",), namespace=namespace)

    def scope(self) -> str:
        return str(self.settings.selector)

    def summary(self) -> str:
        nodes, hypervisors = len(self._reconciler.nodes), len(self._reconciler.hypervisors)
        return f"{counted(nodes, 'Node')}, {counted(hypervisors, 'Hypervisor')}"


FEATURE = Hypervisors
