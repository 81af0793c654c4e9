"""How an object is applied: as the flags say, or as its `managedFields` show."""

import json
from contextlib import suppress
from typing import Literal, NamedTuple

from reconciler.commands.plan.merging import fields
from reconciler.commands.plan.merging.fields import FieldSet
from reconciler.kube.managed_fields import OURS
from reconciler.kube.objects import JSON, LAST_APPLIED

FLUX = "kustomize-controller"
ARGO = "argocd-controller"
HELM = ("helm", "helm-controller")
KUBECTL = "kubectl"
"""kubectl's field manager for a server-side apply."""
_FORCING = (FLUX, "helm-controller", ARGO)
# They write to objects, but never from the files in a repository.
_CONTROLLERS = (OURS, "hypervisor", "karpenter", "kubelet", "kube-", "kubectl-last-applied")


class Method(NamedTuple):
    style: Literal["client-side", "server-side", "helm", "put", "replace"]
    """`put` sends the whole object. `replace` is an unknown tool, which may remove what it set."""
    manager: str = ""
    force: bool | None = False
    """Whether a server-side apply overrides other managers; None if that is not known."""
    inferred: bool = False

    def __str__(self) -> str:
        return {
            "client-side": "client-side apply",
            "server-side": f"server-side apply by {self.manager}",
            "helm": "Helm",
            "put": "kubectl replace",
            "replace": f"a replacement by {self.manager or 'its creator'}",
        }[self.style]


class Owner(NamedTuple):
    """One entry of `managedFields`."""

    manager: str
    applies: bool
    fields: FieldSet

    @property
    def by_hand(self) -> bool:
        return self.manager not in HELM and not self.manager.startswith(_CONTROLLERS)

    @property
    def applies_client_side(self) -> bool:
        annotations = self.fields.get("f:metadata", {}).get("f:annotations", {})
        return not self.applies and f"f:{LAST_APPLIED}" in annotations


def owners(live: JSON) -> list[Owner]:
    """The latest writer first."""
    entries = live["metadata"].get("managedFields") or ()
    return [
        Owner(
            e.get("manager", ""), e["operation"] == "Apply", fields.union([e.get("fieldsV1", {})])
        )
        for e in sorted(entries, key=lambda each: each.get("time", ""), reverse=True)
        if e.get("subresource") != "status"
    ]


def last_applied(live: JSON) -> JSON | None:
    with suppress(KeyError, ValueError):
        if isinstance(found := json.loads(live["metadata"]["annotations"][LAST_APPLIED]), dict):
            return found
    return None


def _method_of(owner: Owner) -> Method | None:
    if owner.manager.startswith(_CONTROLLERS):
        return None
    if owner.applies:
        return Method("server-side", owner.manager, owner.manager in _FORCING or None, True)
    if owner.applies_client_side:
        return Method("client-side", inferred=True)
    return Method("helm", owner.manager, inferred=True) if owner.manager in HELM else None


def appliers(live: JSON) -> list[str]:
    """The managers that wrote it from a manifest."""
    # Argo CD's `Replace=true` leaves the record of an ordinary write.
    return [each.manager for each in owners(live) if _method_of(each) or each.manager == ARGO]


def is_applied(live: JSON) -> bool:
    """Whether it came from a manifest, as far as its record shows."""
    return last_applied(live) is not None or any(map(_method_of, owners(live)))


def infer(schema: JSON, live: JSON | None, manifest: JSON) -> list[Method]:
    """Each way in which it may be applied, the likeliest first."""
    default = Method("client-side", inferred=True)
    if live is None:
        return [default]
    everyone = owners(live)
    # A manager that owns nothing of this manifest works from other files.
    authors = [each for each in everyone if fields.overlaps(schema, manifest, each.fields)]
    for group in (authors, everyone):
        if found := list(dict.fromkeys(filter(None, map(_method_of, group)))):
            return found
    if last_applied(live) is not None:
        return [default]
    names = [each.manager for each in authors if not each.manager.startswith(_CONTROLLERS)]
    return [default, *(Method("replace", name) for name in (names if everyone else [""]))]
