import base64

import pytest

from reconciler.features.hetzner.drift.userdata import holds_token
from reconciler.settings import Secret

OURS = b"Zq7" * 21 + b"x"
ROTATED = b"k2" * 32


@pytest.mark.parametrize(
    ("data", "ours", "held"),
    [
        (OURS, OURS, True),
        (b"export HCLOUD_TOKEN=" + OURS + b"\n", OURS, True),
        (b"data:\n  token: " + base64.b64encode(OURS), OURS, True),
        (b"data:\n  token: " + base64.b64encode(OURS + b"\n"), OURS, True),
        (ROTATED + b"\n", OURS, True),
        (ROTATED, None, True),
        (b"sha256: " + ROTATED, OURS, False),
        (b"#cloud-config\n", None, False),
        (b"", OURS, False),
    ],
)
def test_user_data_that_holds_a_token(data, ours, held):
    assert holds_token(data, ours and Secret(ours.decode())) == held
