"""The parts that users write in an HCloudNodeClass, a NodePool or a NodeClaim."""

from msgspec import field

from reconciler.kube.objects import View

GROUP = "karpenter.hetzner.cloud"
CLASS_KIND = "HCloudNodeClass"

Quantities = dict[str, str | int]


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
    placement_group_strategy: str = "spread"
    ipv4: bool = field(default=True, name="enablePublicIPv4")
    ipv6: bool = field(default=True, name="enablePublicIPv6")
    user_data_secret_ref: SecretRef | None = None
    # `userData` holds join tokens, so it is not kept: a launch reads it live.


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


class ClaimSpec(Part, frozen=True):
    node_class_ref: ClassRef = ClassRef()
    requirements: tuple[Requirement, ...] = ()
    # An empty list hashes differently from an absent one.
    taints: tuple[Taint, ...] | None = None
    startup_taints: tuple[Taint, ...] | None = None
    expire_after: str = ""
    termination_grace_period: str = ""
    resources: Resources = Resources()


class TemplateMeta(Part, frozen=True):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class Template(Part, frozen=True):
    metadata: TemplateMeta = TemplateMeta()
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
