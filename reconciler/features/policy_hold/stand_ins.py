"""The copy that keeps a deleted policy's rules in force, so that its name is free at once.

A terminating object swallows a re-apply, so a rollback or a reinstall would lose the policy. Some
network plugins also stop enforcing a policy as soon as it is terminating.
"""

from contextlib import suppress
from datetime import datetime

from reconciler.features.policy_hold.views import (
    DELETED_AT,
    FINALIZER,
    OPT_IN,
    ORIGINAL_NAME,
    ORIGINAL_UID,
    STAND_IN,
    Policy,
)
from reconciler.kube.objects import JSON, Key, only, timestamp


def _name(original: str, uid: str) -> str:
    return f"{original[:48].rstrip('.-')}-held-{uid[:8]}"


def key_for(original: Policy) -> Key:
    return Key(original.namespace, _name(original.name, original.uid))


def body_for(original: Policy, deleted_at: datetime) -> JSON:
    """A stand-in. It has no label, annotation or owner by which a tool would adopt or prune it."""
    metadata = {
        **key_for(original)._asdict(),
        "labels": {STAND_IN: "true", **only(original.labels, [OPT_IN])},
        "annotations": {
            ORIGINAL_NAME: original.name,
            ORIGINAL_UID: original.uid,
            DELETED_AT: timestamp(deleted_at),
        },
        "finalizers": [FINALIZER],  # Its namespace may be deleted next.
    }
    return {"metadata": metadata, "spec": original.spec}


def original_of(policy: Policy) -> Key | None:
    """What it stands in for. None for any other policy, a renamed copy of a stand-in included."""
    name, uid = (policy.annotations.get(key, "") for key in (ORIGINAL_NAME, ORIGINAL_UID))
    is_ours = STAND_IN in policy.labels and policy.name == _name(name, uid)
    return Key(policy.namespace, name) if is_ours else None


def held_since(policy: Policy) -> datetime | None:
    """The deletion from which its hold counts. None if it is neither a stand-in nor held itself."""
    meta = policy.metadata
    if policy.deleting and not policy.has_finalizer:
        return None
    if original_of(policy) is None:
        return meta.deletion_timestamp
    # An edit of the annotation must not lengthen the hold.
    with suppress(KeyError, TypeError, ValueError):
        deleted_at = datetime.fromisoformat(policy.annotations[DELETED_AT])
        return min(deleted_at, meta.creation_timestamp or deleted_at)
    return meta.creation_timestamp
