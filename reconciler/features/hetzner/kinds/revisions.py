"""The revision: a digest of what a new node would be. A revert gives the earlier one again.

Claims and paused rolls store it, so the same specs must give the same digest in every release.
It is therefore made from the fields that are named here, whatever else the views come to hold.
A field that is added must be left out while it has its default.
"""

import hashlib

import msgspec

from reconciler.features.hetzner.kinds import specs
from reconciler.features.hetzner.kinds.specs import ClaimSpec, ClassSpec, Taint, Template
from reconciler.features.hetzner.kinds.views import NodeClass, Pool
from reconciler.kube.objects import JSON


def of(pool: Pool, node_class: NodeClass | None) -> str:
    of_class = node_class and (_class(node_class.spec), node_class.images)
    text = msgspec.json.encode((_template(pool.spec.template), of_class), order="sorted")
    return hashlib.sha256(text).hexdigest()[:12]


def _template(template: Template) -> JSON:
    meta = template.metadata
    metadata = _given(labels=meta.labels, annotations=meta.annotations)
    return _given(
        metadata=None if meta is specs.NO_METADATA else metadata, spec=_claim(template.spec)
    )


def _claim(spec: ClaimSpec) -> JSON:
    ref, resources = spec.node_class_ref, spec.resources
    requirements = [
        {"key": each.key, "operator": each.operator} | _filled(values=each.values)
        for each in spec.requirements
    ]
    return _filled(
        nodeClassRef=_filled(group=ref.group, kind=ref.kind, name=ref.name),
        requirements=requirements,
        expireAfter=spec.expire_after,
        terminationGracePeriod=spec.termination_grace_period,
    ) | _given(
        taints=_taints(spec.taints),
        startupTaints=_taints(spec.startup_taints),
        resources=None if resources is specs.NO_RESOURCES else _filled(requests=resources.requests),
    )


def _taints(taints: tuple[Taint, ...] | None) -> list[JSON] | None:
    if taints is None:
        return None
    return [
        _given(key=each.key, effect=each.effect, timeAdded=each.time_added)
        | _filled(value=each.value)
        for each in taints
    ]


def _class(spec: ClassSpec) -> JSON:
    image, secret = spec.image_selector, spec.user_data_secret_ref
    return _filled(
        locations=spec.locations,
        networkID=spec.network_id,
        imageSelector=_filled(family=image.family, version=image.version, selector=image.selector),
        firewallIDs=spec.firewall_ids,
        sshKeyIDs=spec.ssh_key_ids,
        labels=spec.labels,
        placementGroupStrategy=spec.placement_group_strategy,
        userData=spec.user_data_digest,
    ) | _given(
        enablePublicIPv4=None if spec.ipv4 else False,
        enablePublicIPv6=None if spec.ipv6 else False,
        userDataSecretRef=secret
        and _filled(namespace=secret.namespace, name=secret.name, key=secret.key),
    )


def _given(**fields: object) -> JSON:
    """Leaves out the absent fields. An empty one counts."""
    return {name: value for name, value in fields.items() if value is not None}


def _filled(**fields: object) -> JSON:
    """Leaves out the absent and the empty fields."""
    return {name: value for name, value in fields.items() if value}
