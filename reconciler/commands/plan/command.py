"""`reconciler plan`: each feature's findings without the input, and with it laid over."""

from collections.abc import Sequence

import attrs
import click

from reconciler.commands import output
from reconciler.commands.plan import comparison, gates, inputs, markdown, secrets, text
from reconciler.commands.plan.edits import Edits
from reconciler.commands.plan.gates import Gates
from reconciler.commands.plan.gitops import changes
from reconciler.commands.plan.gitops.changes import Change
from reconciler.commands.plan.gitops.cluster import Cluster
from reconciler.commands.plan.gitops.ownership import Ownership
from reconciler.commands.plan.inputs import Inputs
from reconciler.commands.plan.merging import methods
from reconciler.commands.plan.merging.merger import Merger, Where
from reconciler.commands.plan.report import Report
from reconciler.commands.plan.targets import Resolver
from reconciler.commands.plan.tools import Applier, Tool
from reconciler.commands.session import Session
from reconciler.kube.kinds import SECRETS
from reconciler.kube.manifests import BadManifest
from reconciler.kube.selectors import EVERYTHING, Selector
from reconciler.loop.findings import Effect, Finding


@attrs.frozen(kw_only=True)
class Request:
    paths: Sequence[str] = ()
    folder: str | None = None
    """In a git repository, with `base_ref`, in place of `paths`."""
    base_ref: str | None = None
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
    verdict = gates.judge(report, limits)
    if form == "json":
        output.print_json(report.json())
    elif form == "markdown":
        click.echo(markdown.render(report, verdict.objections, verdict.excused))
    else:
        output.print_blocks(text.blocks(report, fold=output.on_terminal()))
    for each in (*verdict.excused, *verdict.objections):
        output.warn(each)
    return verdict.code


async def make(session: Session, request: Request) -> Report:
    namespace, selector = request.namespace or session.context_namespace, request.selector
    change = await _change(session, request, namespace)
    given, base = change.given, change.base
    resolver = Resolver(session, namespace)
    targets = resolver.sort(given, selector)
    if given.sources and not (targets.applied or targets.others):
        raise BadManifest(f"no object in the input has the labels {selector}")
    await resolver.refuse_misspelt_kinds(targets.others, given)
    removed = {ref: each.applier for ref, each in resolver.removed(base, given, selector).items()}
    if request.prune:
        pruned = await resolver.pruned(given, selector, targets)
        removed |= dict.fromkeys(pruned, Applier(Tool.OTHER))
    targets.others_removed = resolver.removed_unread(base, given)
    for warning in targets.warnings:
        output.warn(warning)
    new_secrets = dict(secrets.find(targets.others, namespace))
    old_secrets = dict(secrets.find(base.sources, namespace))
    report = Report(
        skipped=targets.skipped(()),
        skipped_folders=[str(each) for each in (*given.skipped_folders, *base.skipped_folders)],
        remarks=list(change.notes),
    )
    unrendered = [each for each in change.unrendered if each.edit]
    by_ownership = unrendered or change.now_pruning
    if not (targets.applied or removed or new_secrets or old_secrets or by_ownership):
        return report

    await session.load()
    features = session.runtime.features
    before = await session.findings()
    for feature in features.values():
        report.in_use |= feature.in_use()
    edits = Edits(session)
    if by_ownership:
        ownership = await Ownership.read(session, change)
        still_there = resolver.named(given.sources)
        removed |= {ref: by for ref, by in ownership.left_behind() if ref not in still_there}
        at_stake, harmless = ownership.judge(unrendered)
        edits.not_rendered(at_stake)
        report.remarks += harmless
    merger = Merger(session.runtime.api, given, request.merge, request.method)
    idle = inputs.idle_appliers(base, given)
    await edits.apply(targets.applied, resolver.named(base.sources), merger, idle)
    readable = {ref: by for ref, by in removed.items() if ref.resource != SECRETS}
    await edits.delete(readable, request.method)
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


async def _change(session: Session, request: Request, namespace: str) -> Change:
    api = session.runtime.api
    if request.folder and request.base_ref:
        cluster = await Cluster.read(api)
        return await changes.of_repository(cluster, request.folder, request.base_ref)
    given, base = _read(request, request.paths), _read(request, request.base_paths)
    return await changes.of_files(api, given, base, namespace)


def _read(request: Request, paths: Sequence[str]) -> Inputs:
    # With a previous revision, a folder may well have lost its last file or gained its first.
    may_be_empty = bool(request.base_paths)
    return inputs.read(paths, recursive=request.recursive, folders_may_be_empty=may_be_empty)


def _with_noted(after: Sequence[Finding], noted: Sequence[Finding]) -> list[Finding]:
    """A feature may already say that an object goes with its owner."""
    said = {(each.object, each.message) for each in after if each.effect is Effect.DELETE}
    return [*(each for each in noted if (each.object, each.message) not in said), *after]
