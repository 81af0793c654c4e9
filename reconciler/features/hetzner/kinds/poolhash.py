"""Karpenter's hash of a NodePool's template, bit for bit.

Claims carry the hash that they were made under, so any difference would replace every adopted
node. The names below are those of Karpenter's Go types and fields, which go into the hash.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import xor

from reconciler import durations
from reconciler.features.hetzner.kinds.specs import Taint, Template

VERSION = "v3"


def of(template: Template) -> str:
    """Raises `ValueError` for a malformed duration."""
    grace = template.spec.termination_grace_period
    # Karpenter leaves out a zero inside this field, though not inside `expireAfter`.
    is_zero = grace not in ("", "Never") and durations.nanoseconds(grace) == 0
    return _template(template, _record("Duration") if is_zero else _duration("Duration", grace))


def of_first_release(template: Template) -> str:
    """What 0.1.0 stamped on its claims, which differs for a `terminationGracePeriod` of zero."""
    return _template(template, _duration("Duration", template.spec.termination_grace_period))


def _template(template: Template, grace_period: int | None) -> str:
    meta, spec, ref = template.metadata, template.spec, template.spec.node_class_ref
    labels, annotations = _map(meta.labels), _map(meta.annotations)
    bare = labels is None and annotations is None
    return str(
        _record(
            "NodeClaimTemplate",
            ObjectMeta=None
            if bare
            else _record("ObjectMeta", Labels=labels, Annotations=annotations),
            Spec=_record(
                "NodeClaimTemplateSpec",
                Taints=_taints(spec.taints),
                StartupTaints=_taints(spec.startup_taints),
                NodeClassRef=_strings(
                    "NodeClassReference", Kind=ref.kind, Name=ref.name, Group=ref.group
                ),
                TerminationGracePeriod=grace_period,
                ExpireAfter=_duration("NillableDuration", spec.expire_after),
            ),
        )
    )


def is_reproducible(template: Template) -> bool:
    """Karpenter hashes a taint's `timeAdded` in a way that we cannot follow."""
    taints = (*(template.spec.taints or ()), *(template.spec.startup_taints or ()))
    return not any(taint.time_added for taint in taints)


def _fnv(data: bytes) -> int:
    state = 0xCBF29CE484222325
    for byte in data:
        state = (state * 0x100000001B3) % 2**64 ^ byte
    return state


def _text(text: str) -> int:
    return _fnv(text.encode())


def _numbers(*numbers: int) -> int:
    return _fnv(b"".join(number.to_bytes(8, "little") for number in numbers))


def _record(name: str, /, **fields: int | None) -> int:
    state = _text(name)
    for field, value in fields.items():
        if value is not None:
            state = _numbers(state ^ _numbers(_text(field), value))
    return state


def _strings(name: str, /, **fields: str) -> int:
    return _record(name, **{field: _text(text) for field, text in fields.items() if text})


def _map(entries: Mapping[str, str] | None) -> int | None:
    if entries is None:
        return None
    return _numbers(reduce(xor, (_numbers(_text(k), _text(v)) for k, v in entries.items()), 0))


def _taints(taints: Iterable[Taint] | None) -> int | None:
    if taints is None:
        return None
    each = (_strings("Taint", Key=t.key, Value=t.value, Effect=t.effect) for t in taints)
    return reduce(xor, each, 0)


def _duration(name: str, text: str) -> int | None:
    if text in ("", "Never"):
        return None
    return _record(name, Duration=_numbers(durations.nanoseconds(text)))
