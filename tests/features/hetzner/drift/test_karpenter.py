import pytest

from reconciler.features.hetzner.drift import karpenter
from reconciler.features.hetzner.drift.karpenter import Provider
from reconciler.features.hetzner.kinds import keys
from tests.features.hetzner.builders import claim, pool, term


@pytest.mark.parametrize(
    ("requirement", "by", "drifts"),
    [
        (term(keys.ZONE, "In", "nbg1"), Provider.ECHOHELLO, False),
        (term("failure-domain.beta.kubernetes.io/zone", "In", "nbg1"), Provider.ECHOHELLO, False),
        (term("failure-domain.beta.kubernetes.io/region", "In", "nbg1"), Provider.PAPERCLIP, True),
        (term(keys.REGION, "In", "nbg1"), Provider.PAPERCLIP, True),
        (term(keys.REGION, "NotIn", "nbg1"), Provider.PAPERCLIP, False),
        (term(keys.CSI_LOCATION, "In", "nbg1"), Provider.ECHOHELLO, True),
        (term(keys.CSI_LOCATION, "In", "nbg1"), Provider.PAPERCLIP, False),
    ],
)
def test_a_requirement_on_a_label_that_no_claim_gets_never_ends(requirement, by, drifts):
    subject = pool(requirement)
    assert bool(karpenter.unmet(subject, claim().labels, by)) is drifts
    assert bool(karpenter.endless(subject, by)) is drifts
