"""The parts that users write in an HCloudNodeClass, a NodePool or a NodeClaim."""

import hashlib
import re
from collections.abc import Iterator, Sized

import msgspec
from msgspec import field
from msgspec.structs import force_setattr

from reconciler.kube.errors import PastLimit
from reconciler.kube.objects import PREFIX, View

GROUP = "karpenter.hetzner.cloud"
CLASS_KIND = "HCloudNodeClass"

Quantities = dict[str, str | int]

# Kubernetes supports no larger cluster.
MAX_REPLICAS = 5000
# Karpenter's own CRD admits 100 requirements and 50 budgets.
_MAX_ITEMS = 200
_MAX_BUDGETS = 100
# Each firewall and SSH key costs a request to Hetzner in every poll.
_MAX_RESOURCES = 50
_MAX_BYTES = 32 * 1024
MAX_USER_DATA = 32 * 1024
OVERSIZED = "f" * 64
"""Stands in for the digest of inline user data that Hetzner would refuse."""
_DIGEST = re.compile("[0-9a-f]{64}")


def _too_many(limit: int, **parts: Sized | None) -> Iterator[str]:
    for name, items in parts.items():
        if len(items or ()) > limit:
            yield f"{name} has {len(items or ())} entries, past the limit of {limit}"


def _too_large(**parts: object) -> Iterator[str]:
    for name, part in parts.items():
        if (size := len(msgspec.json.encode(part))) > _MAX_BYTES:
            yield f"{name} has {size} bytes, past the limit of {_MAX_BYTES}"


class Part(View, frozen=True, omit_defaults=True):
    """Encodes without its defaults, so a template can be sent on as a claim's spec."""


class ImageSelector(Part, frozen=True):
    family: str = ""
    version: str = ""
    selector: dict[str, str] = field(default_factory=dict)


class SecretRef(Part, frozen=True):
    namespace: str = ""
    name: str = ""
    key: str = ""


class ClassSpec(Part, frozen=True):
    locations: tuple[str, ...] = ()
    network_id: int = field(default=0, name="networkID")
    image_selector: ImageSelector = ImageSelector()
    firewall_ids: tuple[int, ...] = field(default=(), name="firewallIDs")
    ssh_key_ids: tuple[int, ...] = field(default=(), name="sshKeyIDs")
    labels: dict[str, str] = field(default_factory=dict)
    placement_group_strategy: str = ""
    """Empty means `spread`."""
    ipv4: bool = field(default=True, name="enablePublicIPv4")
    ipv6: bool = field(default=True, name="enablePublicIPv6")
    user_data_secret_ref: SecretRef | None = None
    user_data_digest: str = field(default="", name="userData")
    """`userData` holds join tokens, so only its digest is kept: a launch reads it live."""

    def __post_init__(self) -> None:
        if self.user_data_digest and not _DIGEST.fullmatch(self.user_data_digest):
            data = self.user_data_digest.encode()
            digest = OVERSIZED if len(data) > MAX_USER_DATA else hashlib.sha256(data).hexdigest()
            force_setattr(self, "user_data_digest", digest)
        # No part of a class can be left out safely, so one that is too large is not read.
        for excess in (
            *_too_many(_MAX_RESOURCES, firewallIDs=self.firewall_ids, sshKeyIDs=self.ssh_key_ids),
            *_too_many(_MAX_ITEMS, locations=self.locations, labels=self.labels),
            *_too_large(spec=self),
        ):
            raise PastLimit(excess)


class ClassRef(Part, frozen=True):
    group: str = ""
    kind: str = ""
    name: str = ""

    @property
    def ours(self) -> bool:
        return (self.group, self.kind) == (GROUP, CLASS_KIND)


class Requirement(Part, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class Taint(Part, frozen=True):
    key: str
    effect: str
    value: str = ""
    time_added: str | None = None


class Resources(Part, frozen=True):
    requests: Quantities = field(default_factory=dict)


NO_RESOURCES = Resources()
"""Tells an absent field from an empty one, which gives another revision."""


class ClaimSpec(Part, frozen=True):
    node_class_ref: ClassRef = ClassRef()
    requirements: tuple[Requirement, ...] = ()
    # An empty list hashes differently from an absent one.
    taints: tuple[Taint, ...] | None = None
    startup_taints: tuple[Taint, ...] | None = None
    expire_after: str = ""
    termination_grace_period: str = ""
    resources: Resources = NO_RESOURCES


class TemplateMeta(Part, frozen=True):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


NO_METADATA = TemplateMeta()
"""As `NO_RESOURCES`."""


class Template(Part, frozen=True):
    metadata: TemplateMeta = NO_METADATA
    spec: ClaimSpec = ClaimSpec()


class Budget(Part, frozen=True):
    nodes: str = "10%"
    schedule: str = ""
    duration: str = ""
    reasons: tuple[str, ...] | None = None


class Disruption(Part, frozen=True):
    budgets: tuple[Budget, ...] = (Budget(),)


class PoolSpec(Part, frozen=True):
    template: Template = Template()
    replicas: int | None = None
    limits: Quantities = field(default_factory=dict)
    disruption: Disruption = Disruption()
    excess: str = field(default="", name=PREFIX + "excess")
    """Not on the wire: the limit that the spec is past. Such a pool keeps the nodes it has."""

    def __post_init__(self) -> None:
        """Drops a part that is too large, since every check of every claim would go through it."""
        claim, budgets = self.template.spec, self.disruption.budgets
        of_template = [
            *_too_many(_MAX_ITEMS, requirements=claim.requirements, taints=claim.taints),
            *_too_many(_MAX_ITEMS, startupTaints=claim.startup_taints),
            *_too_many(_MAX_ITEMS, labels=self.template.metadata.labels),
            *_too_large(template=self.template),
        ]
        of_brakes = [
            *_too_many(_MAX_BUDGETS, budgets=budgets),
            *_too_large(budgets=budgets, limits=self.limits),
        ]
        excesses = of_template + of_brakes
        if (self.replicas or 0) > MAX_REPLICAS:
            excesses.append(f"replicas is {self.replicas}, past the limit of {MAX_REPLICAS}")
        if of_template:
            ref = claim.node_class_ref
            # No object has a longer name.
            short = ClassRef(ref.group[:253], ref.kind[:253], ref.name[:253])
            force_setattr(self, "template", Template(spec=ClaimSpec(short)))
        if of_brakes:
            force_setattr(self, "disruption", Disruption((Budget("0"),)))
            force_setattr(self, "limits", {})
        if excesses:
            force_setattr(self, "excess", excesses[0])
