"""Whether a right is held, by access review, which stores nothing."""

from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.objects import JSON, Key
from reconciler.loop.feature import Check, Right

AS_VIEWER = "run as a user who is bound to the ClusterRole reconciler-viewer"

_GROUP = "authorization.k8s.io/v1"


async def allowed(api: Client, right: Right, verb: str, account: Key | None) -> bool:
    spec: JSON = {
        "resourceAttributes": {
            "verb": verb,
            "group": right.resource.group,
            "resource": right.resource.plural,
            "subresource": right.subresource,
            "namespace": right.namespace,
            "name": right.name,
        }
    }
    kind = "SelfSubjectAccessReview"
    if account is not None:
        kind = "SubjectAccessReview"
        spec["user"] = f"system:serviceaccount:{account.namespace}:{account.name}"
        spec["groups"] = [
            "system:authenticated",
            "system:serviceaccounts",
            f"system:serviceaccounts:{account.namespace}",
        ]
    review = {"apiVersion": _GROUP, "kind": kind, "spec": spec}
    return bool((await api.ask(f"/apis/{_GROUP}/{kind.lower()}s", review))["status"]["allowed"])


async def review(api: Client, right: Right, account: Key | None, granted_by: str) -> Check:
    """For `account`, or else for whoever we are."""
    subject = "right to " + "/".join(filter(None, (str(right.resource), right.subresource)))
    subject += f" named {right.name}" if right.name else ""
    subject += f" in {right.namespace}" if right.namespace else ""
    try:
        denied = [verb for verb in right.verbs if not await allowed(api, right, verb, account)]
    except errors.Failure as error:
        return Check(subject, "unknown", f"the review failed: {error}", AS_VIEWER)
    if not denied:
        return Check(subject, "ok", ", ".join(right.verbs))
    message = f"{f'ServiceAccount {account}' if account else 'you'} may not {', '.join(denied)}"
    if right.optional:
        return Check(subject, "warning", message, right.optional)
    advice = f"apply {granted_by}"
    if account is None:
        advice += "; to check the service's rights instead of yours, pass --service-account"
    return Check(subject, "failed", message, advice)
