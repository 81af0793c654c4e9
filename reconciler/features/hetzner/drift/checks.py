"""Whether a node still matches its pool and class. Both modes decide by these checks."""

import enum
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import timedelta

import attrs

from reconciler.features.hetzner.cloud import offerings
from reconciler.features.hetzner.cloud.records import Server, is_assigned
from reconciler.features.hetzner.drift import digests, karpenter
from reconciler.features.hetzner.kinds import keys, poolhash, requirements
from reconciler.features.hetzner.kinds.specs import ClassSpec, Requirement
from reconciler.features.hetzner.kinds.views import REGISTERED, Claim, NodeClass, Pool, period


class Verdict(enum.Enum):
    CLEAN = enum.auto()
    UNKNOWN = enum.auto()


CLEAN, UNKNOWN = Verdict
CheckResult = Verdict | str
"""A string says how the node has drifted."""


@attrs.frozen
class Case:
    """One claim and the evidence about it. None is whatever could not be had."""

    claim: Claim
    pool: Pool
    pool_hash: tuple[str, str] | None
    """With its version."""
    node_class: NodeClass | None = None
    server: Server | None = None
    matching: Collection[int] | None = None
    """The images that the selector matches now. The claim's own was looked up by its ID."""
    catalogue: Collection[str] | None = None
    settled: bool = True
    """Whether the claim is old enough for its type and zone to be questioned."""
    provider: karpenter.Provider | None = None
    """Beside Karpenter, whose rules then judge the pool's template and requirements."""


@attrs.frozen
class Drift:
    reason: str
    detail: str
    confirmed: bool = True
    """False if it is only on record, and its check cannot answer now."""


def hashes(claim: Claim, pool_hash: tuple[str, str] | None) -> tuple[str, str] | None:
    """The claim's hash and its pool's, if the two can be compared."""
    own = claim.annotations.get(keys.HASH)
    if not own or not pool_hash or claim.annotations.get(keys.HASH_VERSION) != pool_hash[1]:
        return None
    return own.removesuffix(keys.DRIFTED_SUFFIX), pool_hash[0]


def _template(case: Case) -> CheckResult:
    if (pair := hashes(case.claim, case.pool_hash)) is None:
        return UNKNOWN
    template, accepted = case.pool.spec.template, [pair[1]]
    if period(template.spec.termination_grace_period) == timedelta() and not case.provider:
        with suppress(ValueError):
            accepted.append(poolhash.of_first_release(template))
    return CLEAN if pair[0] in accepted else "the pool's template has changed"


def _requirements(case: Case) -> CheckResult:
    labels = case.claim.labels
    if case.provider:
        term = karpenter.unmet(case.pool, labels, case.provider)
        return _unmet(term, labels.get(term.key)) if term else CLEAN
    if kind := labels.get(keys.TYPE):
        # Karpenter sets this label to any one of the families that the pool allows.
        labels = labels | {keys.FAMILY: offerings.family(kind)}
    term = requirements.unmet(case.pool.spec.template.spec.requirements, labels)
    return _unmet(term, requirements.value_of(term.key, labels)) if term else CLEAN


def _unmet(term: Requirement, value: str | None) -> str:
    wanted = " ".join((term.operator, *term.values))
    return f"label {term.key} is {value or 'absent'}, and the pool wants {wanted}"


def _offering(case: Case) -> CheckResult:
    kind, zone = case.claim.labels.get(keys.TYPE), case.claim.labels.get(keys.ZONE)
    if not (case.settled and kind and zone and case.node_class and case.node_class.spec.locations):
        return UNKNOWN
    if zone not in case.node_class.spec.locations:
        return f"zone {zone} is not among the class's locations"
    if not case.catalogue:
        return UNKNOWN
    return CLEAN if kind in case.catalogue else f"Hetzner no longer lists type {kind}"


def _image(case: Case, server: Server, spec: ClassSpec) -> CheckResult:
    launched = case.claim.image_id
    if launched is None or server.image is None:
        return UNKNOWN
    if server.image.id == launched:
        return CLEAN
    return f"the server runs image {server.image.id}, but was launched with {launched}"


def resolved_image(claim: Claim, node_class: NodeClass | None) -> int | None:
    return node_class.images.get(claim.labels.get(keys.ARCH, "")) if node_class else None


def _image_selector(case: Case, server: Server, spec: ClassSpec) -> CheckResult:
    launched, resolved = case.claim.image_id, resolved_image(case.claim, case.node_class)
    if launched is None or resolved is None:
        return UNKNOWN
    if launched == resolved or launched in (case.matching or ()):
        return CLEAN
    if resolved not in (case.matching or ()):
        return UNKNOWN
    return f"image {launched} no longer matches imageSelector"


def _network(case: Case, server: Server, spec: ClassSpec) -> CheckResult:
    if not spec.network_id or server.private_net is None:
        return UNKNOWN
    attached = any(each.network == spec.network_id for each in server.private_net)
    return CLEAN if attached else f"the server is not in network {spec.network_id}"


def _firewalls(case: Case, server: Server, spec: ClassSpec) -> CheckResult:
    if spec.firewall_ids and server.public_net.firewalls is None:
        return UNKNOWN
    missing = set(spec.firewall_ids) - {each.id for each in server.public_net.firewalls or ()}
    return f"the server lacks firewall {min(missing)}" if missing else CLEAN


def _address(version: str, has: bool | None, wanted: bool) -> CheckResult:
    if has is None:
        return UNKNOWN
    if has == wanted:
        return CLEAN
    state = f"enablePublic{version} is {str(wanted).lower()}"
    return f"the server has {'a' if has else 'no'} public {version} address, and {state}"


def _ipv4(case: Case, server: Server, spec: ClassSpec) -> CheckResult:
    return _address("IPv4", is_assigned(server.public_net.ipv4), spec.ipv4)


def _ipv6(case: Case, server: Server, spec: ClassSpec) -> CheckResult:
    return _address("IPv6", is_assigned(server.public_net.ipv6), spec.ipv6)


def _server_type(case: Case, server: Server, spec: ClassSpec) -> CheckResult:
    launched = case.claim.labels.get(keys.TYPE)
    if not launched or server.server_type is None:
        return UNKNOWN
    actual = server.server_type.name
    return CLEAN if actual == launched else f"the server is a {actual}, not a {launched}"


def _location(case: Case, server: Server, spec: ClassSpec) -> CheckResult:
    if server.location is None or not spec.locations:
        return UNKNOWN
    place = server.location.name
    return CLEAN if place in spec.locations else f"{place} is not among the class's locations"


def _labels(case: Case, server: Server, spec: ClassSpec) -> CheckResult:
    for key, value in sorted(spec.labels.items()):
        if key not in keys.ON_SERVERS and server.labels.get(key) != value:
            return f"the server lacks label {key}={value}"
    return CLEAN


def _user_data(case: Case) -> CheckResult:
    if digests.of_claim(case.claim) is None:
        return CLEAN
    if case.node_class is None:
        return UNKNOWN
    if not digests.is_opted_in(case.node_class):
        return CLEAN
    if (stale := digests.is_stale(case.claim, case.node_class)) is None:
        return UNKNOWN
    return "the class's user data has changed since its launch" if stale else CLEAN


USER_DATA = "UserDataDrift"
IMAGE_SELECTOR = "ImageSelectorDrift"
CORE: Mapping[str, Callable[[Case], CheckResult]] = {
    "NodePoolDrifted": _template,
    "RequirementsDrifted": _requirements,
    "InstanceTypeNotFound": _offering,
}
"""What Karpenter itself checks."""
PROVIDER: Mapping[str, Callable[[Case, Server, ClassSpec], CheckResult]] = {
    "ImageDrift": _image,
    IMAGE_SELECTOR: _image_selector,
    "NetworkDrift": _network,
    "FirewallDrift": _firewalls,
    "PublicIPv4Drift": _ipv4,
    "PublicIPv6Drift": _ipv6,
    "ServerTypeDrift": _server_type,
    "LocationDrift": _location,
    "LabelsDrift": _labels,
}
REASONS = (*CORE, *PROVIDER, USER_DATA)
MARKED = (IMAGE_SELECTOR, "PublicIPv4Drift", "PublicIPv6Drift", USER_DATA)
"""What neither of Karpenter's providers checks."""
KARPENTERS = tuple(reason for reason in REASONS if reason not in MARKED)
# Hetzner attaches these some time after it accepts a create.
_ONCE_REGISTERED = (_network, _firewalls, _ipv4, _ipv6)


def examine(case: Case, skipped: Collection[str] = ()) -> dict[str, CheckResult]:
    """Every check's answer, in the order in which they count."""
    answers = {reason: check(case) for reason, check in CORE.items()}
    registered = case.claim.has(REGISTERED)
    for reason, check in PROVIDER.items():
        if case.server and case.node_class and (registered or check not in _ONCE_REGISTERED):
            answers[reason] = check(case, case.server, case.node_class.spec)
        else:
            answers[reason] = UNKNOWN
    answers[USER_DATA] = _user_data(case)
    return answers | dict.fromkeys(skipped, CLEAN)


def conclude(
    answers: Mapping[str, CheckResult], recorded: str | None, *, trusted: bool
) -> Drift | None:
    """The first drift, given what is on record.

    `trusted` says that the server is running and was seen after the claim and the class were.
    Without that, the server can uphold a recorded reason but not give a new one.
    """
    on_record = Drift(recorded or "", "on record, and not confirmed now", confirmed=False)
    for reason, answer in answers.items():
        if isinstance(answer, str) and (trusted or reason not in PROVIDER or reason == recorded):
            return Drift(reason, answer)
        if reason == recorded and answer is UNKNOWN:
            return on_record
    # Another controller's reason has no check of ours to clear it, so it takes them all.
    foreign = recorded is not None and recorded not in answers
    doubts = any(answers[reason] is not CLEAN for reason in PROVIDER)
    return on_record if foreign and doubts else None
