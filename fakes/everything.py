"""One service with every feature on, and nothing yet for any but hypervisors to do.

await install_crds(kube, *CRDS)
async with FakeHetzner() as hetzner:
    service = await start_service(*COMPONENTS, env=environment(hetzner))
"""

from fakes.cluster.service import Environment
from fakes.hetzner import FakeHetzner

CRDS = ("hetzner", "hive", "hypervisor", "opensandbox")
COMPONENTS = (
    "hypervisors",
    "snapshot-cpu",
    "hetzner-standalone",
    "teardown",
    "policy-hold",
    "sandboxes",
)


def environment(hetzner: FakeHetzner) -> Environment:
    return {
        "CLUSTER_NAME": "prod",
        "HCLOUD_ENDPOINT": hetzner.endpoint,
        "HCLOUD_TOKEN": hetzner.token,
        "HCLOUD_TOKEN_FILE": None,
        "RECONCILER_HETZNER_RIVAL_LEASE": "none",
    }
