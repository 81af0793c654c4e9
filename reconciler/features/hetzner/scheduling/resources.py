"""What a pod requests, as the scheduler adds it up."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from msgspec import field

from reconciler.kube import quantities
from reconciler.kube.objects import View

Quantities = Mapping[str, str | int]
Requests = tuple[tuple[str, int], ...]
"""Sorted pairs of a resource and its amount: thousandths for `cpu`, whole units for the rest."""


HOST_PORT = "host port "
VOLUMES_OF = "volumes of "
"""These begin the names of what is used up like a resource, though no pod requests it as one."""


class Resources(View, frozen=True):
    requests: dict[str, str | int] = field(default_factory=dict)
    limits: dict[str, str | int] = field(default_factory=dict)


class Port(View, frozen=True):
    host_port: int = 0
    protocol: str = "TCP"


class Mount(View, frozen=True):
    name: str = ""
    read_only: bool = False


class Container(View, frozen=True):
    ports: tuple[Port, ...] = ()
    volume_mounts: tuple[Mount, ...] = ()
    resources: Resources = Resources()
    restart_policy: str = ""


def amounts(resources: Quantities) -> dict[str, int]:
    """In the units of `Requests`."""
    return {name: _amount(name, quantity) for name, quantity in resources.items()}


@lru_cache(maxsize=4096)
def _amount(resource: str, quantity: str | int) -> int:
    try:
        return math.ceil(quantities.parse(quantity) * (1000 if resource == "cpu" else 1))
    except ValueError:
        return 2**63  # The server admits an exponent such as 1e100, which no node can hold.


def pod_requests(
    containers: Sequence[Container],
    init_containers: Sequence[Container],
    pod_level: Resources | None,
    overhead: Quantities | None,
) -> Requests:
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in init_containers:
        if container.restart_policy == "Always":  # A sidecar runs beside all that start later.
            running.update(_requested(container))
        else:
            peak |= running + Counter(_requested(container))
    for container in containers:
        running.update(_requested(container))
    total = dict(running | peak if peak else running)
    if pod_level:
        total = amounts(pod_level.limits) | total | amounts(pod_level.requests)
    for name, amount in amounts(overhead or {}).items():
        total[name] = total.get(name, 0) + amount
    # Two host addresses could share a port, but a new node's addresses are not known.
    lasting = (*containers, *(each for each in init_containers if each.restart_policy == "Always"))
    ports = (port for each in lasting for port in each.ports if port.host_port)
    total |= {f"{HOST_PORT}{port.host_port}/{port.protocol}": 1 for port in ports}
    return tuple(sorted((name, amount) for name, amount in (total | {"pods": 1}).items() if amount))


def _requested(container: Container) -> dict[str, int]:
    # A limit is the request's default. The server fills that in for a pod, but not in a template.
    return amounts(container.resources.limits | container.resources.requests)
