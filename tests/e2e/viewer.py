"""A user who holds the shipped ClusterRole `reconciler-viewer`, and nothing else."""

from fakes.cluster.install import build
from fakes.waiting import eventually

USER = "system:serviceaccount:default:viewer"
_CHECKER = "system:serviceaccount:default:checker"


async def viewer_token(kube, name="viewer"):
    """The role is that of the service that was prepared last, with its components."""
    if not await kube.get("ClusterRole", "reconciler-viewer"):
        await kube.apply(next(e for e in build() if e["metadata"]["name"] == "reconciler-viewer"))
    account = {"name": name, "namespace": "default"}
    binding = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": "reconciler-viewer"},
        "subjects": [{"kind": "ServiceAccount", **account}],
    }
    await kube.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
    await kube.apply(binding)
    await _until_allowed(kube, name, verb="list", resource="events")
    return await kube.token(name, "default")


async def let_viewer_get_config_map(kube, namespace, name):
    """As docs/security.md grants one."""
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1"}
    rbac["metadata"] = {"name": "plan", "namespace": namespace}
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}
    await kube.apply({**rbac, "kind": "Role", "rules": [{**rule, "resourceNames": [name]}]})
    subjects = [{"kind": "ServiceAccount", "name": "viewer", "namespace": "default"}]
    role = {"kind": "Role", "name": "plan"}
    await kube.apply({**rbac, "kind": "RoleBinding", "roleRef": role, "subjects": subjects})
    wanted = {"verb": "get", "resource": "configmaps", "namespace": namespace, "name": name}
    await _until_allowed(kube, "viewer", **wanted)


async def _until_allowed(kube, account, **attributes):
    spec = {"user": f"system:serviceaccount:default:{account}", "resourceAttributes": attributes}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}

    async def allowed():
        return (await kube.create(review))["status"]["allowed"]

    await eventually(allowed)


async def checker_token(kube):
    """A viewer whose 403s fail no test, since `check` looks into features that are off."""
    return await viewer_token(kube, "checker")


def refused_to_viewer(plane, mark):
    """But for Secrets, which the commands do without."""
    return [
        each
        for each in plane.audit.since(mark, user=USER)
        if each.code == 403 and each.resource != "secrets" and not plane.was_starting(each.received)
    ]


def stored_by_viewer(plane, mark):
    writes = [e for e in plane.audit.since(mark, writes=True) if e.user in (USER, _CHECKER)]
    return [each for each in writes if not each.resource.endswith("subjectaccessreviews")]
