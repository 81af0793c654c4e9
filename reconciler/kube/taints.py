"""Taints and tolerations. Taints stay JSON, since a patch sends the whole list back."""

from collections.abc import Sequence

from reconciler.kube.objects import JSON, View

Taints = tuple[JSON, ...]


def _same(one: JSON, other: JSON) -> bool:
    return one.get("key") == other.get("key") and one.get("effect") == other.get("effect")


def has_taint(taints: Sequence[JSON], taint: JSON) -> bool:
    """Whether one has this key and effect, which is what makes a taint unique on a Node."""
    return any(_same(present, taint) for present in taints)


def with_taint(taints: Sequence[JSON], taint: JSON) -> Taints:
    return tuple(taints) if has_taint(taints, taint) else (*taints, taint)


def without_taint(taints: Sequence[JSON], taint: JSON) -> Taints:
    return tuple(present for present in taints if not _same(present, taint))


class Toleration(View, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: JSON) -> bool:
        return (
            self.effect in ("", taint.get("effect"))
            and self.key in ("", taint.get("key"))
            and (self.operator == "Exists" or self.value == taint.get("value", ""))
        )
