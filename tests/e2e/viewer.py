"""A user who holds the shipped ClusterRole `reconciler-viewer`, and nothing else."""

from fakes.cluster.install import build
from fakes.waiting import eventually

USER = "system:serviceaccount:default:viewer"


async def viewer_token(kube):
    (role,) = (each for each in build() if each["metadata"]["name"] == "reconciler-viewer")
    account = {"name": "viewer", "namespace": "default"}
    binding = {
        "apiVersion": role["apiVersion"],
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "viewer"},
        "roleRef": {"kind": "ClusterRole", "name": "reconciler-viewer"},
        "subjects": [{"kind": "ServiceAccount", **account}],
    }
    await kube.apply(role)
    await kube.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
    await kube.apply(binding)
    spec = {"user": USER, "resourceAttributes": {"verb": "list", "resource": "nodes"}}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}

    async def allowed():
        return (await kube.create(review))["status"]["allowed"]

    await eventually(allowed)
    return await kube.token("viewer", "default")


def stored_by_viewer(plane, mark):
    writes = plane.audit.since(mark, user=USER, writes=True)
    return [each for each in writes if not each.resource.endswith("subjectaccessreviews")]
