"""One object after an apply, worked out without the server."""

import json
import uuid
from collections.abc import Iterator
from datetime import datetime

import attrs

from reconciler.commands.plan.merging import client_side, fields, methods, server_side, validation
from reconciler.commands.plan.merging.methods import FLUX, KUBECTL, Method, Owner
from reconciler.kube.kinds import NODES
from reconciler.kube.objects import JSON, LAST_APPLIED, Ref, timestamp

# Stale in a file that `kubectl get` wrote.
_THE_SERVERS = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
)
# A deployment tool adds these to every manifest on its way to the cluster.
_TRACKING = (
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
    "meta.helm.sh/",
    "argocd.argoproj.io/tracking-id",
    "app.kubernetes.io/managed-by",
)


def configuration(ref: Ref, manifest: JSON) -> JSON:
    """What a manifest can set."""
    metadata = {k: v for k, v in manifest["metadata"].items() if k not in _THE_SERVERS}
    metadata.pop("namespace", None)
    metadata |= {name: value for name, value in ref.key._asdict().items() if value}
    if isinstance(annotations := metadata.get("annotations"), dict):
        metadata["annotations"] = {k: v for k, v in annotations.items() if k != LAST_APPLIED}
    for name in ("labels", "annotations"):
        if metadata.get(name) is None:
            metadata.pop(name, None)
    return {**{k: v for k, v in manifest.items() if k != "status"}, "metadata": metadata}


def same(ref: Ref, one: JSON, other: JSON) -> bool:
    """But for the server's and kubectl's own bookkeeping."""
    return not any(fields.differences(configuration(ref, one), configuration(ref, other)))


@attrs.frozen(kw_only=True)
class Edit:
    ref: Ref
    schema: JSON
    live: JSON | None
    manifest: JSON
    base: JSON | None = None
    """The manifest's previous revision, if we were given that."""

    def sent(self, method: Method) -> JSON:
        """The object as the tool would send it."""
        sent = configuration(self.ref, self.manifest)
        metadata = sent["metadata"]
        if self.live is None and self.ref.resource == NODES:
            sent["status"] = self.manifest.get("status") or {}  # No other kind keeps it.
        for name in ("labels", "annotations"):
            stored = self.live["metadata"].get(name, {}) if self.live else {}
            tracking = {k: v for k, v in stored.items() if k.startswith(_TRACKING)}
            if method.style == "client-side":
                tracking = {k: v for k, v in tracking.items() if k.startswith("argocd.")}
            if tracking and _is_mapping(metadata, name):
                metadata[name] = tracking | metadata.get(name, {})
        # For a new object we cannot tell, and must not refuse what a server-side apply could send.
        if method.style == "client-side" and (self.live or not method.inferred):
            copy = {LAST_APPLIED: json.dumps(sent, separators=(",", ":"), ensure_ascii=False)}
            if _is_mapping(metadata, "annotations"):
                metadata["annotations"] = metadata.get("annotations", {}) | copy
        return sent

    def merged(self, method: Method, *, undoing_kubectl: bool = False) -> JSON:
        """Before defaults. `undoing_kubectl` also removes what was set by hand and is not sent."""
        sent, live = self.sent(method), self.live
        if live is None:
            return sent

        def is_own(owner: Owner) -> bool:
            if undoing_kubectl and owner.manager.startswith((KUBECTL, "before-first-apply")):
                return True
            if method.style != "server-side":
                return owner.manager == method.manager
            # kubectl hands the fields of a client-side apply to the first server-side one.
            return (owner.manager == method.manager and owner.applies) or owner.applies_client_side

        everyone = methods.owners(live)
        own = fields.union(each.fields for each in everyone if is_own(each))
        if method.style == "server-side":
            others = fields.union(each.fields for each in everyone if not is_own(each))
            # Whoever owns them, metadata and status stay.
            others = {"f:metadata": {}, "f:status": {}} | others
            merged: JSON = server_side.merge(self.schema, live, sent, own, others)
            return merged | {name: live[name] for name in live.keys() & {"status"}}
        if method.style == "client-side":
            last = methods.last_applied(live) or {}
        elif method.style == "helm" and self.base:
            last = self.base
        elif method.style == "put":
            last = live
        else:
            last = fields.extract(self.schema, live, own) if everyone else live
        metadata = last["metadata"] if isinstance(last.get("metadata"), dict) else {}
        last = configuration(self.ref, last | {"metadata": metadata})
        # Each tool sends annotations of its own, so that map as a whole is never removed.
        sent["metadata"].setdefault("annotations", {})
        if method.style == "helm" and self.ref.resource.custom:
            sent["metadata"].setdefault("labels", {})
            return client_side.two_way(last, live, sent)
        return dict(client_side.merge(self.schema, last, live, sent))

    def stored(self, merged: JSON, now: datetime) -> JSON:
        """With what the server fills in."""
        after: JSON = validation.with_defaults(self.schema, merged)
        metadata = after["metadata"] = dict(after["metadata"])
        if self.live is None:
            metadata |= {"uid": str(uuid.uuid4()), "creationTimestamp": timestamp(now)}
        if content(after) != content(self.live or {}):
            metadata["generation"] = metadata.get("generation", 0) + 1
        return after

    def alternatives(self, possible: list[Method]) -> Iterator[tuple[str, JSON]]:
        """The other results that the record allows, each with what would bring it about."""
        first, *others = possible
        for method in others:
            other = self.merged(method)
            if method.style == "replace" and method.manager and KUBECTL not in method.manager:
                # A program that makes objects is likely to have labelled them on its own account.
                other["metadata"] = self.merged(first)["metadata"]
            yield str(method), other
        # Flux takes over what kubectl set, and Helm removes what its last manifest had.
        if first.manager == FLUX or (first.style == "helm" and not self.base):
            undone = self.merged(first, undoing_kubectl=True)
            if first.style == "helm":  # A label or an annotation that was added by hand stays.
                undone["metadata"] = self.merged(first)["metadata"]
            yield f"{first} undoing an edit by kubectl", undone
        if first.style == "helm" and not self.base and self.live and self.ref.resource.custom:
            # Where somebody else has set a field since, we cannot see what Helm last sent.
            edited = fields.union(o.fields for o in methods.owners(self.live) if o.by_hand)
            sent = self.sent(first)
            if theirs := fields.extract(self.schema, sent, edited):
                now = fields.extract(self.schema, self.live, edited)
                now = fields.extract(self.schema, now, fields.of(self.schema, theirs))
                yield (
                    "Helm leaving an edit by hand",
                    client_side.two_way({}, self.merged(first), now),
                )

    def conflicts(self, method: Method) -> Iterator[str]:
        if method.style != "server-side" or (live := self.live) is None:
            return
        sent, last = self.sent(method), methods.last_applied(live)
        for owner in methods.owners(live):
            if owner.manager == method.manager and owner.applies:
                continue
            found = set(server_side.conflicts(self.schema, live, sent, owner.fields))
            if method.manager == KUBECTL and last is not None:
                # The server lets kubectl change what it applied client-side, if that still stands.
                edited = set(server_side.conflicts(self.schema, last, sent, owner.fields))
                found -= edited - set(server_side.conflicts(self.schema, live, last, owner.fields))
            yield from (f"{path} belongs to {owner.manager}" for path in sorted(found))

    def takes_over(self, method: Method) -> bool:
        """Whether kubectl would migrate it to server-side apply, which no dry run shows."""
        owners = methods.owners(self.live) if self.live and method.style == "server-side" else ()
        return any(each.applies_client_side for each in owners)


def _is_mapping(metadata: JSON, name: str) -> bool:
    return isinstance(metadata.get(name, {}), dict)


def content(obj: JSON) -> JSON:
    return {name: value for name, value in obj.items() if name not in ("metadata", "status")}
