"""`reconciler status`: who leads, and whatever is drifted, waiting, held or refused."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple, Self

import attrs

from reconciler.commands import output
from reconciler.commands.output import Bar, Block, Heading, Table
from reconciler.commands.session import Session
from reconciler.kube import errors
from reconciler.kube.objects import JSON, Key, Ref, now, timestamp
from reconciler.loop import lease
from reconciler.loop.findings import Finding, Past, Progress
from reconciler.loop.lease import Lease
from reconciler.wiring import Runtime
from reconciler.words import counted

_REFRESH_SECONDS = 1
_COLUMNS = ("Object", "State", "Reason", "For", "Message", "What to do")


class Wanted(NamedTuple):
    """Narrows the findings to some objects. An empty part matches anything."""

    kind: str = ""
    name: str = ""
    namespace: str = ""

    @classmethod
    def parse(cls, text: str, namespace: str) -> Self:
        kind, _, name = text.rpartition("/")
        return cls(kind.lower(), name, namespace)

    def matches(self, ref: Ref | None) -> bool:
        return ref is None or self.names(ref)  # What stops a whole feature stops this object too.

    def names(self, ref: Ref | None) -> bool:
        if ref is None:
            return False
        resource, key = ref
        return (
            self.kind in ("", resource.kind.lower(), resource.plural)
            and self.name in ("", key.name)
            and self.namespace in ("", key.namespace)
        )


@attrs.frozen
class _Section:
    name: str
    summary: str
    findings: Sequence[Finding]
    progress: Sequence[Progress]
    history: Sequence[Past]


@attrs.frozen
class Report:
    leader: JSON
    sections: Sequence[_Section]

    def json(self) -> JSON:
        features = [
            {
                "name": section.name,
                "summary": section.summary,
                "findings": [output.finding_json(section.name, f) for f in section.findings],
                "progress": [
                    {
                        "kind": roll.object.resource.kind,
                        "namespace": roll.object.key.namespace or None,
                        "name": roll.object.key.name,
                        "done": roll.done,
                        "total": roll.total,
                    }
                    for roll in section.progress
                ],
                "history": [
                    {
                        "kind": each.object.resource.kind,
                        "namespace": each.object.key.namespace or None,
                        "name": each.object.key.name,
                        "at": timestamp(each.at),
                        "reason": each.reason,
                        "message": each.message,
                    }
                    for each in section.history
                ],
            }
            for section in self.sections
        ]
        return {"leader": self.leader, "features": features}

    def blocks(self) -> Iterator[Block]:
        yield f"Leader: {self.leader['message']}"
        at = now()
        for section in self.sections:
            count = len(section.findings)
            tally = counted(count, "finding") if count else "nothing to report"
            yield Heading(f"{section.name}: {section.summary}; {tally}")
            yield from (Bar(str(roll.object), roll.done, roll.total) for roll in section.progress)
            rows = [
                (
                    output.subject(f),
                    f.state,
                    f.reason,
                    output.age(f.since, at),
                    f.message,
                    f.advice,
                )
                for f in section.findings
            ]
            yield Table(_COLUMNS, rows)
            if section.history:
                past = [(str(p.object), timestamp(p.at), p.message) for p in section.history]
                yield Table(("Object", "Ended", "What was done"), past)


async def _leader(runtime: Runtime) -> JSON:
    key = Key(runtime.namespace, runtime.settings.lease)
    blank = dict.fromkeys(("holder", "version", "features", "scope", "renewed"))
    leader: JSON = {"lease": str(key), "state": "none", **blank}
    if runtime.settings.dry_run or not runtime.settings.leader_election:
        why = "a dry run" if runtime.settings.dry_run else "leader election is off"
        return leader | {"state": "off", "message": f"no Lease is taken ({why})"}
    try:
        found = await runtime.api.get(Lease, key)
    except errors.Failure as error:
        return leader | {"state": "unknown", "message": f"unknown: {error}"}
    if found is None or not found.spec.holder_identity:
        return leader | {"message": f"none; nobody holds the Lease {key}, so nothing is reconciled"}

    holder, renewed, at = found.spec.holder_identity, found.spec.renew_time, now()
    version = found.annotations.get(lease.VERSION)
    message = f"{holder}, version {version or 'unknown'}, renewed {output.age(renewed, at)} ago"
    held = found.looks_held(at)
    return leader | {
        "state": "held" if held else "expired",
        "holder": holder,
        "version": version,
        "features": found.features,
        "scope": found.annotations.get(lease.SCOPE) or None,
        "renewed": renewed and timestamp(renewed),
        "message": message if held else f"none; the Lease ran out (last held by {message})",
    }


async def gather(session: Session, wanted: Wanted) -> Report:
    sections = []
    for name, findings in (await session.findings()).items():
        feature = session.runtime.features[name]
        seen = not any(store.blocker for store in feature.ctx.stores)
        progress = [each.progress for each in findings if each.progress]
        progress += feature.progress() if seen else ()
        shown = (f for f in findings if wanted.matches(f.object) or wanted.names(feature.parent(f)))
        past = feature.history() if wanted.name or wanted.kind else ()
        sections.append(
            _Section(
                name,
                feature.summary() if seen else "unknown",
                output.in_order(shown),
                [roll for roll in progress if wanted.matches(roll.object)],
                sorted((p for p in past if wanted.names(p.object)), key=lambda each: each.at),
            )
        )
    return Report(await _leader(session.runtime), sections)


async def show(session: Session, wanted: Wanted, *, as_json: bool) -> int:
    await session.load()
    print_report(await gather(session, wanted), as_json)
    return 0


def print_report(report: Report, as_json: bool) -> None:
    if as_json:
        output.print_json(report.json())
    else:
        output.print_blocks(report.blocks())


async def follow(session: Session, wanted: Wanted, *, as_json: bool) -> int:
    """Until interrupted."""
    async with watching(session):
        with _display(as_json) as display:
            while True:
                display(await gather(session, wanted))
                await pause(session)


@asynccontextmanager
async def watching(session: Session) -> AsyncIterator[None]:
    await session.load()
    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(informer.run()) for informer in session.runtime.informers]
        yield
        for task in running:
            task.cancel()


async def pause(session: Session) -> None:
    await asyncio.sleep(_REFRESH_SECONDS)
    for feature in session.runtime.features.values():
        for rival in feature.ctx.rivals:
            await rival.look()


@contextmanager
def _display(as_json: bool) -> Iterator[Callable[[Report], None]]:
    if output.on_terminal() and not as_json:
        from rich.live import Live

        with Live(auto_refresh=False) as live:
            yield lambda report: live.update(output.renderable(report.blocks()), refresh=True)
        return

    shown: object = None

    def append(report: Report) -> None:
        nonlocal shown
        # A renewal alone is no news.
        gist = (report.leader["state"], report.leader["holder"], report.sections)
        if gist != shown:
            shown = gist
            if as_json:
                output.print_json(report.json(), one_line=True)
            else:
                output.print_blocks([f"--- {timestamp(now())}", *report.blocks()])

    yield append
