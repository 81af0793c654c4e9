"""The findings that read the same in both modes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from reconciler.features.hetzner.cloud.offerings import Offering
from reconciler.features.hetzner.cloud.records import Image
from reconciler.features.hetzner.drift import checks, classes, images
from reconciler.features.hetzner.drift.checks import Drift
from reconciler.features.hetzner.fleet import Assessment, Fleet
from reconciler.features.hetzner.kinds import readiness
from reconciler.features.hetzner.kinds.budgets import Allowed
from reconciler.features.hetzner.kinds.views import CLAIMS, DRIFTED, Claim, NodeClass, Pool
from reconciler.kube import conditions
from reconciler.kube.objects import Key, Ref
from reconciler.loop.findings import Effect, Finding, Progress, State
from reconciler.words import quoted

RUN_CHECK = "run `reconciler check`; until Hetzner answers, nothing new counts as drifted"
UNGATED = "Ungated"
_UNAVAILABLE = "HetznerUnavailable"
_NOT_DRIFT = ("Expired", "Requested", "Unhealthy", "FailedRevision")


class Order(NamedTuple):
    """The server that a new node would be, as far as that is known."""

    image: int | None = None
    offering: Offering | None = None


def replacement(claim: Claim, found: Drift, new: Order, *, will: bool = True) -> Finding:
    # A reason that another controller recorded could be anything, and ours is a metric label.
    reason = found.reason if found.reason in (*checks.REASONS, *_NOT_DRIFT) else DRIFTED
    node = f"node {claim.status.node_name}: " if claim.status.node_name else ""
    gist = found.detail + (f"; its replacement gets image {new.image}" if new.image else "")
    effect, since = Effect.REPLACE if will else None, claim.since(DRIFTED)
    return Finding(
        claim.ref, State.DRIFTED, reason, node + gist, effect, since=since, gist=gist, detail=new
    )


def rolling(pool: Pool, allowed: Allowed, *, due: int, total: int) -> Finding:
    message, progress = (
        f"it has nodes to replace; {allowed}",
        Progress(pool.ref, total - due, total),
    )
    return Finding(pool.ref, State.DRIFTED, "Rolling", message, progress=progress, detail=allowed)


def some_claims(pool: Pool) -> Ref:
    """Stands for the claims that Karpenter will make or choose."""
    return Ref(CLAIMS, Key("", f"{pool.name}-*"))


def doubts(claim: Claim, assessment: Assessment) -> Iterator[Finding]:
    if assessment.doubt:
        advice = "look at the server, and at CLUSTER_NAME"
        yield Finding(claim.ref, State.UNKNOWN, "ServerUnknown", assessment.doubt, advice=advice)


def of_class(node_class: NodeClass, *, new_secret: bool) -> Iterator[Finding]:
    if new_secret and (ref := node_class.spec.user_data_secret_ref):
        message = f"new servers need Secret {ref.namespace}/{ref.name}, which was not read"
        yield Finding(node_class.ref, State.WARNING, "SecretNotChecked", message)
    stored = node_class.status.conditions
    for type_ in classes.DEPENDENTS:
        condition = readiness.read(stored, type_)
        if condition.status == "False":
            failed = classes.is_lookup_failure(condition)
            yield Finding(
                node_class.ref,
                State.UNKNOWN if failed else State.INVALID,
                condition.reason,
                condition.message,
                advice=RUN_CHECK if failed else "correct the class; no node is replaced until then",
                since=conditions.since(stored, type_),
            )


def partial_matches(node_class: NodeClass, known: Iterable[Image]) -> Iterator[Finding]:
    """For each resolved image whose version only begins with that of the selector."""
    selector, resolved = node_class.spec.image_selector, node_class.images
    for image in known:
        for architecture in (each for each, id in resolved.items() if id == image.id):
            in_part = images.matches(image, selector, architecture, in_part=True)
            if in_part and not images.matches(image, selector, architecture):
                message = (
                    f"new nodes get image {image.id}, {quoted(image.description or '')}, which is "
                    f"not version {quoted(selector.version)}"
                )
                advice = (
                    "name the version that you want, or pin its image with imageSelector.selector"
                )
                yield Finding(
                    node_class.ref, State.WARNING, "VersionMismatch", message, advice=advice
                )


def unavailable(unanswered: Iterable[str]) -> list[Finding]:
    return [Finding(None, State.UNKNOWN, _UNAVAILABLE, why, advice=RUN_CHECK) for why in unanswered]


def no_token(fleet: Fleet) -> Iterator[Finding]:
    if not fleet.settings.has_token:
        message = "there is no Hetzner token, so this shows only the drift that is on record"
        yield Finding(None, State.UNKNOWN, "NoToken", message, advice="set HCLOUD_TOKEN")


def unknown_effects(fleet: Fleet, found: Iterable[Finding]) -> Iterator[Finding]:
    """One for each edit, if Hetzner has left a question of `found` unanswered."""
    edited = [obj for obj in (*fleet.classes, *fleet.pools) if obj.ref in fleet.ctx.edited]
    if edited and (
        not fleet.settings.has_token
        or any(f.reason == _UNAVAILABLE and not f.object for f in found)
    ):
        message = "without Hetzner's answers, this edit may replace more than is shown"
        yield from (Finding(obj.ref, State.UNKNOWN, "EffectUnknown", message) for obj in edited)
