"""`reconciler check`: the preflight."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import attrs

from reconciler import features
from reconciler.commands import access, installation, leaders, output, schemas
from reconciler.commands.deployment import read_deployment
from reconciler.commands.output import Heading, Table
from reconciler.commands.session import Session
from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.kinds import EVENTS, LEASES
from reconciler.kube.objects import Key, Resource, now
from reconciler.loop.feature import Check, Feature, Right
from reconciler.loop.rival import Rival
from reconciler.wiring import Runtime

_EXAMPLES = 3
_LEFTOVERS = "leftover finalizers and marks"
_WITHOUT_EVENTS = "`status` cannot show which writes keep failing; manifests/base grants it"


def base_rights(runtime: Runtime) -> Iterator[Right]:
    if not runtime.settings.dry_run:
        yield Right(EVENTS, ("create", "patch"))
        yield Right(EVENTS, ("list",), optional=_WITHOUT_EVENTS)
        if runtime.settings.leader_election:
            yield Right(LEASES, ("get", "create", "update"), namespace=runtime.namespace)


async def _crd(api: Client, resource: Resource, fields: Sequence[str], optional: bool) -> Check:
    subject = f"CRD {resource}"
    try:
        version = await schemas.served_version(api, resource)
    except errors.Failure as error:
        return Check(subject, "unknown", str(error), access.AS_VIEWER)
    if version is None:
        advice = "install upstream's CRD or, where upstream is absent, ours from manifests/crds/"
        message = f"{resource.api_version} is not served"
        return Check(subject, "warning" if optional else "failed", message, advice)
    lacking = [path for path in fields if not schemas.keeps(schemas.schema_of(version), path)]
    has_status = "status" in (version.get("subresources") or {})
    if not has_status and any(path.startswith("status") for path in fields):
        lacking.append("the status subresource")
    if lacking:
        return Check(subject, "failed", f"it lacks {', '.join(lacking)}", "upgrade the CRD")
    return Check(subject, "ok", f"{resource.api_version}, with the fields that we need")


async def _rival(rival: Rival) -> Check:
    await rival.look()
    subject = f"rival's Lease {rival.key}"
    if rival.blocker is None:
        return Check(subject, "ok", "nobody holds it")
    if rival.held:
        return Check(subject, "failed", rival.blocker, "scale the other controller to zero")
    return Check(subject, "unknown", rival.blocker, access.AS_VIEWER)


async def _feature(name: str, feature: Feature[Any], account: Key | None) -> list[Check]:
    ctx = feature.ctx
    needed = {store.view.resource for store in ctx.stores if not store.optional}
    watched = {store.view.resource: () for store in ctx.stores if store.view.resource.custom}
    crds = {**watched, **feature.crd_fields}
    component = f"the component for {name} in manifests/components/"
    checks = await asyncio.gather(
        *(_crd(ctx.api, each, fields, each not in needed) for each, fields in crds.items()),
        *(access.review(ctx.api, right, account, component) for right in feature.rights()),
        *map(_rival, ctx.rivals),
    )
    try:
        return [*checks, *await feature.check()]
    except errors.Failure as error:
        return [*checks, Check("its own checks", "unknown", str(error), access.AS_VIEWER)]


async def _running_features(runtime: Runtime) -> set[str]:
    """By every Lease that we may read, since other Deployments may run other features."""
    own = Key(runtime.namespace, runtime.settings.lease)
    leases, _ = await leaders.visible_leases(runtime.api, own)
    return {name for each in leases if each.looks_held(now()) for name in each.features}


async def _leftovers(runtime: Runtime, name: str) -> Check | None:
    """None for a feature that is off and that we may not look into, as a viewer may not."""
    subject = _LEFTOVERS
    try:
        marks = [mark for mark in await features.load(name).marks(runtime.api) if mark.undo]
    except errors.Failure as error:
        if isinstance(error, errors.Forbidden) and name not in runtime.features:
            return None
        return Check(subject, "unknown", str(error), access.AS_VIEWER)
    if not marks:
        return Check(subject, "ok", "none")
    examples = "; ".join(f"{mark.what} on {mark.object.ref}" for mark in marks[:_EXAMPLES])
    message = f"{len(marks)}, and no leader runs this feature: {examples}"
    release = f"run `reconciler release --feature {name}`"
    if name in runtime.features:
        return Check(subject, "warning", message, f"start the service, or {release}")
    return Check(subject, "failed", message, release)


async def _checks(
    session: Session, account: Key | None, deployment: Key | None
) -> AsyncIterator[tuple[str, Check]]:
    runtime = session.runtime
    yield "", Check("settings", "ok", f"on: {', '.join(runtime.features)}")
    for variable in session.unknown_variables:
        yield "", Check("settings", "warning", f"nothing reads {variable}", "check its spelling")
    try:
        version = await runtime.api.ask("/version")
    except errors.Failure as error:
        yield "", Check("API server", "failed", str(error), "check KUBECONFIG and the network")
        return
    yield "", Check("API server", "ok", f"Kubernetes {version.get('gitVersion')}")
    if deployment:
        deployed = await read_deployment(runtime.api, deployment, {})
        async for check in installation.checks(runtime.api, deployed):
            yield "", check
        if "hetzner" in runtime.features:
            yield "hetzner", installation.untested_token(deployed)
    for right in base_rights(runtime):
        yield "", await access.review(runtime.api, right, account, "manifests/base")
    await session.load()
    try:
        running = await _running_features(runtime)
    except errors.Failure as error:
        # A mark is left over only if no leader tends it, so none is called that.
        running = set(features.SWITCHES)
        why = f"cannot tell whether a leader is running: {error}"
        yield "", Check(_LEFTOVERS, "unknown", why, access.AS_VIEWER)
    unseen = []
    for name in features.SWITCHES:
        if name in runtime.features:
            for check in await _feature(name, runtime.features[name], account):
                yield name, check
        if name not in running:
            if (left := await _leftovers(runtime, name)) is None:
                unseen.append(name)
            elif name in runtime.features or left.result != "ok":
                yield name, left
    if unseen:
        message = f"you may not look for those of {', '.join(unseen)}"
        advice = "if one of these was ever on, run `reconciler release --dry-run` as an admin"
        yield "", Check(f"{_LEFTOVERS} of features that are off", "unknown", message, advice)


async def run(
    session: Session, account: Key | None, *, as_json: bool, deployment: Key | None = None
) -> int:
    account = account or session.service_account
    found = [each async for each in _checks(session, account, deployment)]
    tally = Counter(check.result for _, check in found)
    if as_json:
        checks = [{"feature": name or None, **attrs.asdict(check)} for name, check in found]
        output.print_json({"ok": not tally["failed"], "checks": checks})
    else:
        rows = [(c.result, name, c.subject, c.message, c.advice) for name, c in found]
        verdict = ", ".join(f"{count} {result}" for result, count in tally.items())
        columns = ("Result", "Feature", "Check", "Detail", "How to mend it")
        output.print_blocks([Table(columns, rows), Heading(f"Checks: {verdict}.")])
    return 1 if tally["failed"] else 0
