"""The result of a plan, its counts, and its form as JSON."""

from collections import Counter
from collections.abc import Iterator, Mapping

import attrs

from reconciler.commands import output
from reconciler.commands.plan.edits import Action
from reconciler.kube.kinds import NODES, PODS
from reconciler.kube.objects import JSON, Ref
from reconciler.loop.findings import Effect, Finding, State, Summary
from reconciler.words import some

Found = list[tuple[str, Finding]]
"""Findings, each with the name of its feature."""

_NOT_ASKED = (
    "For what was merged locally, CEL rules and admission webhooks were not asked, "
    "nor the server's own checks of built-in kinds."
)


@attrs.frozen(kw_only=True)
class Losses:
    replacements: int
    deletions: int
    """Nodes that go with no successor."""
    disruptions: int
    """Both of those, and the deleted pods that are in use."""


@attrs.define(kw_only=True)
class Report:
    actions: Mapping[Ref, Action] = attrs.field(factory=dict)
    skipped: Counter[str] = attrs.field(factory=Counter)
    skipped_folders: list[str] = attrs.field(factory=list)
    remarks: list[str] = attrs.field(factory=list)
    """About what was not rendered or not read."""
    summaries: list[Summary] = attrs.field(factory=list)
    findings: Found = attrs.field(factory=list)
    cleared: Found = attrs.field(factory=list)
    in_use: dict[Ref, Ref] = attrs.field(factory=dict)
    """As `Feature.in_use` gave it before the edit."""

    def losses(self, *, reverts: bool = True) -> Losses:
        """Without `reverts`, what returns to the last proven revision is left out."""
        going = {ref: 1 for ref, action in self.actions.items() if action.word == "deleted"}
        ending = [f for _, f in self.findings if f.effect in (Effect.REPLACE, Effect.DELETE)]
        going |= {each.object: each.count for each in ending if each.object}
        nodes = {ref: ref for ref in going if ref.resource == NODES}
        what = nodes | self.in_use  # A claim and its Node are one server.
        replaced = {
            what.get(f.object, f.object) for f in ending if f.object and f.effect is Effect.REPLACE
        }
        spared = {
            what.get(f.object, f.object) for f in ending if f.object and f.reverts and not reverts
        }
        lost = {what[ref]: n for ref, n in going.items() if ref in what and what[ref] not in spared}
        return Losses(
            replacements=len(replaced - spared),
            deletions=sum(n for r, n in lost.items() if r not in replaced and r.resource != PODS),
            disruptions=sum(lost.values()),
        )

    @property
    def unknown(self) -> int:
        return sum(finding.state is State.UNKNOWN for _, finding in self.findings)

    def notes(self) -> Iterator[str]:
        if any(action.local_because for action in self.actions.values()):
            yield _NOT_ASKED
        yield from self.remarks
        if self.skipped:
            kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(self.skipped.items()))
            yield f"Skipped, as no feature that is on reads them: {kinds}"
        if self.skipped_folders:
            yield f"Not read without -R: {some(self.skipped_folders)}"

    def verdict(self) -> str:
        going = {
            ref
            for _, f in self.findings
            if f.object and f.effect in (Effect.REPLACE, Effect.DELETE)
            if (ref := f.object) in self.in_use and ref.resource != PODS
        }
        nodes = {self.in_use[ref] for ref in going} - going
        # Objects whose names the server will generate share one name, and are told apart by count.
        distinct = {
            (f.effect, f if f.effect is Effect.CREATE else f.object): f.count
            for _, f in self.findings
            if f.effect and not _goes_with_a_server(f, going, nodes)
        }
        effects: Counter[Effect] = Counter()
        for (effect, _), count in distinct.items():
            effects[effect] += count
        parts = [f"{effects[effect]} to {effect}" for effect in Effect if effects[effect]]
        others = Counter(finding.state for _, finding in self.findings if not finding.effect)
        parts += [f"{others[state]} {state}" for state in State if others[state]]
        parts += [f"{len(self.cleared)} cleared"] if self.cleared else []
        if not parts and (disruptions := self.losses().disruptions):
            parts = [f"{disruptions} in use to delete"]
        return f"Plan: {', '.join(parts) or 'no effect'}."

    def json(self) -> JSON:
        return {
            "summaries": [_named(each.object) | each.facts for each in self.summaries],
            "objects": [_named(ref) | _action(each) for ref, each in self.actions.items()],
            "skipped": dict(self.skipped),
            "skippedFolders": self.skipped_folders,
            "notes": list(self.notes()),
            "findings": [output.finding_json(*each) for each in self.findings],
            "cleared": [output.finding_json(*each) for each in self.cleared],
            **attrs.asdict(self.losses()),
            "unknown": self.unknown,
        }


def _goes_with_a_server(finding: Finding, claims: set[Ref], nodes: set[Ref]) -> bool:
    """Whether it is a step of a server's removal, such as an eviction, and not a server itself."""
    owner = finding.subject.ref if finding.subject else None
    if finding.object in claims:
        return finding.effect is Effect.UPDATE
    return finding.object in nodes or (owner in claims and finding.effect is not Effect.CREATE)


def _named(ref: Ref) -> JSON:
    return {"kind": ref.resource.kind, "namespace": ref.key.namespace or None, "name": ref.key.name}


def _action(action: Action) -> JSON:
    method = action.method
    return {
        "action": action.word,
        "because": action.because or None,
        "merge": method and ("local" if action.local_because else "server"),
        "apply": method and method.style,
        "fieldManager": (method and method.manager) or None,
    }
