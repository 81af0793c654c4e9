"""Records on a claim the server that was launched or found for it."""

from collections.abc import Sequence

from reconciler.features.hetzner.cloud import offerings
from reconciler.features.hetzner.cloud.offerings import Offering
from reconciler.features.hetzner.cloud.records import Server
from reconciler.features.hetzner.drift import digests
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.readiness import true, unknown
from reconciler.features.hetzner.kinds.views import LAUNCHED, REGISTERED, Claim, Node
from reconciler.features.hetzner.removal import proofs
from reconciler.features.hetzner.standalone.steps import set_conditions
from reconciler.kube import quantities
from reconciler.kube.conditions import Condition
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Update


def record(claim: Claim, result: Server | Condition, nodes: Sequence[Node] = ()) -> Plan:
    """What to write once Hetzner has answered a `Launch`. `nodes` have the server's provider ID."""
    if isinstance(result, Condition):
        # The same failure twice writes nothing, and the next pass must still time the retry.
        return Plan(steps=set_conditions(claim, result), recheck=0)
    assert result.server_type
    assert result.location
    offering, steps = Offering(result.server_type, result.location.name), []
    known = claim.labels | {keys.CLASS: claim.class_key.name} | offering.labels
    labels = {k: v for k, v in offerings.corrected(known).items() if claim.labels.get(k) != v}
    digest = digests.valid(result.labels.get(keys.USER_DATA))
    if labels or digest != claim.annotations.get(keys.USER_DATA):
        changes = {"metadata": {"labels": labels, "annotations": {keys.USER_DATA: digest}}}
        message = "it is labelled as its server is"
        steps.append(
            Update(target=claim, changes=changes, reason="Launch", message=message, minor=True)
        )
    capacity = {name: quantities.show(amount) for name, amount in offering.capacity.items()}
    status = {
        "providerID": result.provider_id,
        "imageID": str(result.image.id) if result.image else None,
        "capacity": capacity,
        "allocatable": capacity,
    }
    wanted = [true(LAUNCHED)]
    if proofs.is_elsewhere(claim, result, max(nodes, key=lambda n: n.reported, default=None)):
        wanted.append(unknown(REGISTERED, proofs.ELSEWHERE, elsewhere(result)))
    return Plan(steps=steps + set_conditions(claim, *wanted, status=status))


def elsewhere(server: Server) -> str:
    return f"server {server.id} predates the claim and has no Node here; it may serve elsewhere"
