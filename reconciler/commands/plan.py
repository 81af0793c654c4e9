"""`reconciler plan`: `explain` before and after edited objects are laid over the stores."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from reconciler.commands import output, overlay
from reconciler.commands.output import Block, Heading, Table
from reconciler.commands.session import Session
from reconciler.kube.manifests import BadManifest, Manifest, read_file, read_folder, read_stream
from reconciler.kube.objects import JSON, Ref
from reconciler.loop.findings import Effect, Finding, State

_COLUMNS = ("Effect", "Object", "State", "Reason", "Message")

Found = list[tuple[str, Finding]]
"""Findings, each with the name of its feature."""


@attrs.define
class _Plan:
    edits: dict[Ref, str] = attrs.field(factory=dict)
    skipped: Counter[str] = attrs.field(factory=Counter)
    findings: Found = attrs.field(factory=list)
    cleared: Found = attrs.field(factory=list)

    @property
    def replacements(self) -> int:
        return len({f.object for _, f in self.findings if f.effect is Effect.REPLACE})

    @property
    def unknown(self) -> int:
        return sum(finding.state is State.UNKNOWN for _, finding in self.findings)

    def json(self) -> JSON:
        return {
            "objects": [
                {
                    "kind": resource.kind,
                    "namespace": key.namespace or None,
                    "name": key.name,
                    "action": action,
                }
                for (resource, key), action in self.edits.items()
            ],
            "skipped": dict(self.skipped),
            "findings": [output.finding_json(*each) for each in self.findings],
            "cleared": [output.finding_json(*each) for each in self.cleared],
            "replacements": self.replacements,
            "unknown": self.unknown,
        }

    def blocks(self) -> Iterator[Block]:
        yield from (f"{ref}: {action}" for ref, action in self.edits.items())
        if self.skipped:
            kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(self.skipped.items()))
            yield f"Skipped, as no feature that is on reads them: {kinds}"
        for title, found in (("would follow", self.findings), ("would end", self.cleared)):
            for name in dict.fromkeys(feature for feature, _ in found):
                yield Heading(f"{name}: what {title}")
                yield Table(_COLUMNS, [_row(each) for feature, each in found if feature == name])
        yield Heading(self._verdict())

    def _verdict(self) -> str:
        effects: Counter[Effect] = Counter()
        for (effect, _), count in self._distinct_effects().items():
            effects[effect] += count
        parts = [f"{effects[effect]} to {effect}" for effect in Effect if effects[effect]]
        others = Counter(finding.state for _, finding in self.findings if not finding.effect)
        parts += [f"{others[state]} {state}" for state in State if others[state]]
        parts += [f"{len(self.cleared)} cleared"] if self.cleared else []
        return f"Plan: {', '.join(parts) or 'no effect'}."

    def _distinct_effects(self) -> dict[tuple[Effect, object], int]:
        # Objects whose names the server will generate share one name here.
        return {
            (f.effect, f if f.effect is Effect.CREATE else f.object): f.count
            for _, f in self.findings
            if f.effect
        }


def read(path: str) -> list[Manifest]:
    if path == "-":
        found = read_stream(sys.stdin.buffer, "standard input")
    else:
        found = read_folder(Path(path)) if Path(path).is_dir() else read_file(Path(path))
    if not found:
        # As when `kustomize build` fails upstream in a pipe, which must not pass as no effect.
        raise BadManifest(f"{'standard input' if path == '-' else path}: it holds no object")
    return found


def _row(finding: Finding) -> Sequence[str]:
    who = output.subject(finding)
    return (finding.effect or "", who, finding.state, finding.reason, finding.message)


async def run(
    session: Session,
    manifests: Sequence[Manifest],
    *,
    namespace: str | None,
    max_replacements: int | None,
    as_json: bool,
) -> int:
    plan = _Plan()
    targets = []
    for manifest in manifests:
        if ref := overlay.target(session, manifest, namespace or session.context_namespace):
            targets.append((ref, manifest))
        else:
            plan.skipped[manifest.body["kind"]] += 1

    if targets:
        await session.load()
        before = await session.findings()
        plan.edits, touched, plan.findings = await overlay.edit(session, targets)
        for name, feature in session.runtime.features.items():
            if name in touched:
                _compare(plan, name, before[name], await feature.findings())

    if as_json:
        output.print_json(plan.json())
    else:
        output.print_blocks(plan.blocks())
    return _exit_code(plan, max_replacements)


def _compare(plan: _Plan, name: str, before: Sequence[Finding], after: Sequence[Finding]) -> None:
    before, after = ([each for each in found if not each.minor] for found in (before, after))
    old, still = set(before), {finding.object for finding in after}
    # Evidence that was missing before the edit may hide its effects too.
    news = (each for each in after if each not in old or each.state is State.UNKNOWN)
    plan.findings += [(name, finding) for finding in output.in_order(news)]
    ended = (each for each in before if each.object not in still)
    plan.cleared += [(name, finding) for finding in output.in_order(ended)]


def _exit_code(plan: _Plan, max_replacements: int | None) -> int:
    if max_replacements is not None:
        if plan.replacements > max_replacements:
            output.warn(f"{plan.replacements} replacements are more than {max_replacements}")
            return 3
        if plan.unknown:
            output.warn("--max-replacements: evidence is missing, so the count is unknown")
            return 2
    return 1 if plan.findings or plan.cleared else 0
