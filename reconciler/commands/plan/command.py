"""`reconciler plan`: each feature's findings without the input, and with it laid over."""

from collections.abc import Sequence

import attrs
import click

from reconciler.commands import output
from reconciler.commands.plan import comparison, gates, inputs, markdown, secrets, text
from reconciler.commands.plan.edits import Edits
from reconciler.commands.plan.gates import Gates
from reconciler.commands.plan.inputs import Inputs
from reconciler.commands.plan.merging import methods
from reconciler.commands.plan.merging.merger import Merger, Where
from reconciler.commands.plan.report import Report
from reconciler.commands.plan.targets import Resolver
from reconciler.commands.session import Session
from reconciler.kube.kinds import SECRETS
from reconciler.kube.manifests import BadManifest
from reconciler.kube.selectors import EVERYTHING, Selector
from reconciler.loop.findings import Effect, Finding


@attrs.frozen(kw_only=True)
class Request:
    paths: Sequence[str]
    base_paths: Sequence[str] = ()
    recursive: bool = False
    namespace: str | None = None
    selector: Selector = EVERYTHING
    prune: bool = False
    merge: Where = "auto"
    method: methods.Method | None = None
    """None to infer each object's."""


async def run(session: Session, request: Request, limits: Gates, form: str) -> int:
    report = await make(session, request)
    code, objections = gates.judge(report, limits)
    if form == "json":
        output.print_json(report.json())
    elif form == "markdown":
        click.echo(markdown.render(report, objections))
    else:
        output.print_blocks(text.blocks(report, fold=output.on_terminal()))
    for each in objections:
        output.warn(each)
    return code


async def make(session: Session, request: Request) -> Report:
    given, base = _read(request, request.paths), _read(request, request.base_paths)
    namespace, selector = request.namespace or session.context_namespace, request.selector
    resolver = Resolver(session, namespace)
    targets = resolver.sort(given, selector)
    if given.sources and not (targets.applied or targets.others):
        raise BadManifest(f"no object in the input has the labels {selector}")
    removed = resolver.removed(base, given, selector)
    if request.prune:
        removed += await resolver.pruned(given, selector, targets)
    for warning in targets.warnings:
        output.warn(warning)
    new_secrets = dict(secrets.find(targets.others, namespace))
    old_secrets = dict(secrets.find(base.sources, namespace))
    report = Report(
        skipped=targets.skipped(()),
        skipped_folders=[str(each) for each in (*given.skipped_folders, *base.skipped_folders)],
    )
    if not (targets.applied or removed or new_secrets or old_secrets):
        return report

    await session.load()
    features = session.runtime.features
    before = await session.findings()
    for feature in features.values():
        report.in_use |= feature.in_use()
    edits = Edits(session)
    merger = Merger(session.runtime.api, given, request.merge, request.method)
    await edits.apply(targets.applied, resolver.named(base.sources), merger)
    await edits.delete([ref for ref in dict.fromkeys(removed) if ref.resource != SECRETS])
    still = dict(secrets.find(given.sources, namespace))
    used = edits.supply(new_secrets, old_secrets, (ref for ref in old_secrets if ref not in still))
    report.actions, report.skipped = edits.actions, targets.skipped(used)

    for name, feature in features.items():
        noted = [each for concerned, each in edits.findings if concerned == name]
        touched = name in edits.overlay.touched
        after = await feature.findings() if touched else []
        found = comparison.compare(before[name] if touched else [], _with_noted(after, noted))
        report.findings += [(name, each) for each in found.brought]
        report.cleared += [(name, each) for each in found.ended]
        report.summaries += await feature.summaries(found)
    return report


def _read(request: Request, paths: Sequence[str]) -> Inputs:
    # With a previous revision, a folder may well have lost its last file or gained its first.
    may_be_empty = bool(request.base_paths)
    return inputs.read(paths, recursive=request.recursive, folders_may_be_empty=may_be_empty)


def _with_noted(after: Sequence[Finding], noted: Sequence[Finding]) -> list[Finding]:
    """A feature may already say that an object goes with its owner."""
    said = {(each.object, each.message) for each in after if each.effect is Effect.DELETE}
    return [*(each for each in noted if (each.object, each.message) not in said), *after]
