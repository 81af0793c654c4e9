"""The labels, annotations, taints and finalizer that we read or write."""

from reconciler.kube.objects import JSON, PREFIX

POOL = "karpenter.sh/nodepool"
CLASS = "karpenter.hetzner.cloud/hcloudnodeclass"
FAMILY = "karpenter.hetzner.cloud/server-family"
TYPE = "node.kubernetes.io/instance-type"
ZONE = "topology.kubernetes.io/zone"
HOSTNAME = "kubernetes.io/hostname"
ARCH = "kubernetes.io/arch"
OS = "kubernetes.io/os"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
REGION = "topology.kubernetes.io/region"
CSI_LOCATION = "csi.hetzner.cloud/location"
SAME_AS = {
    REGION: ZONE,
    CSI_LOCATION: ZONE,
    "failure-domain.beta.kubernetes.io/region": ZONE,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "beta.kubernetes.io/arch": ARCH,
    "beta.kubernetes.io/os": OS,
    "beta.kubernetes.io/instance-type": TYPE,
}
"""Other keys for the same fact. A claim need not have them, and may have them wrong."""
OFFERED = (FAMILY, TYPE, ZONE, ARCH, OS, CAPACITY_TYPE, *SAME_AS)
"""The labels that follow from a server's type and location."""

CLUSTER = "karpenter.sh/cluster"
CLAIM = "karpenter.sh/nodeclaim"
MANAGED_BY = "karpenter.sh/managed-by"
"""One of the two providers lists only the servers on which this is `karpenter`."""
CLAIM_UID = PREFIX + "claim-uid"
"""On a server: the very claim that we launched it for. A restored one has the same name."""
RENAMED = {CLASS: "karpenter.sh/hcloudnodeclass", FAMILY: "karpenter.sh/server-family"}
"""Karpenter's provider gives these two keys another name on a server."""
USER_DATA = PREFIX + "user-data"
"""The digest of the user data that a server got: a label on it, and an annotation on its claim."""
ROLL_ON_USER_DATA = PREFIX + "roll-on-user-data"
ON_SERVERS = frozenset(
    {
        CLUSTER,
        CLAIM,
        CLAIM_UID,
        MANAGED_BY,
        POOL,
        USER_DATA,
        *RENAMED.values(),
        TYPE,
        ZONE,
        ARCH,
        OS,
        CAPACITY_TYPE,
    }
)

REGISTERED = "karpenter.sh/registered"
INITIALIZED = "karpenter.sh/initialized"
DO_NOT_SYNC_TAINTS = "karpenter.sh/do-not-sync-taints"
NO_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"

HASH = "karpenter.sh/nodepool-hash"
HASH_VERSION = "karpenter.sh/nodepool-hash-version"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DEADLINE = "karpenter.sh/nodeclaim-termination-timestamp"

DRIFT = PREFIX + "drift"
MARKS = PREFIX + "marks"
"""On a pool: the record of companion mode."""
DRIFTED_SUFFIX = "-drifted"
REPLACES = PREFIX + "replaces"
REVISION = PREFIX + "revision"
ROLL = PREFIX + "roll"
TAINTED = PREFIX + "tainted"
"""Tells our taint from Karpenter's own, which has the same key."""
GATE = PREFIX + "gate"
REMOVAL = PREFIX + "removal"
"""On a claim that goes without a successor: it is its turn, and this is its health gate."""
PROVEN = PREFIX + "proven"
LAUNCHES = PREFIX + "launches"
UNPROVEN = PREFIX + "unproven"
"""On a pool: the revisions that have nodes and have never passed a canary."""
PROGRESS = PREFIX + "progress"
"""On a pool that is not rolled out: when it last moved on."""
REMOVALS = PREFIX + "removals"
"""On a pool: its latest removals."""
RECORDS = (UNPROVEN, PROGRESS, REMOVALS)
"""They change often, and say nothing of drift."""
ASKED = PREFIX + "asked"
"""On a Node: when it was first cordoned so that an operator would move its pod."""
CORDONED = PREFIX + "cordoned"
"""Tells our cordon from somebody else's."""

# Users write these.
REPLACE = PREFIX + "replace"
REPLACE_OLDER_THAN = PREFIX + "replace-older-than"
REPAIR_AFTER = PREFIX + "repair-after"
SOAK = PREFIX + "soak"
ALLOW_STRANDING = PREFIX + "allow-stranding"
ROLL_AFTER = PREFIX + "roll-after"
ON_POOLS = (REPLACE_OLDER_THAN, REPAIR_AFTER, SOAK, ROLL_AFTER, ALLOW_STRANDING)
ON_NODES = (REPLACE, ALLOW_STRANDING)

FINALIZER = "karpenter.sh/termination"
DISRUPTED: JSON = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
UNINITIALIZED: JSON = {
    "key": "node.cloudprovider.kubernetes.io/uninitialized",
    "effect": "NoSchedule",
}
UNREGISTERED: JSON = {"key": "karpenter.sh/unregistered", "effect": "NoExecute"}

PROVIDER = "hcloud://"
