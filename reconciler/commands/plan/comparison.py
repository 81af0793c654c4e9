"""What an edit brings and ends, from a feature's findings before and after it."""

from collections.abc import Sequence

from reconciler.commands import output
from reconciler.loop.findings import Comparison, Finding, State


def compare(before: Sequence[Finding], after: Sequence[Finding]) -> Comparison:
    before, after = ([each for each in found if not each.minor] for found in (before, after))
    old, topics = set(before), {(each.object, each.reason) for each in after}
    ended = [each for each in before if (each.object, each.reason) not in topics]
    # A replacement reads the same whether or not it is held, so to lift its blocker brings it.
    freed = {each.object for each in ended if not each.effect and each.state is not State.WARNING}
    # A hold may also become a mere wait under the same reason, as when a budget of 0 is raised.
    freed |= {each.object for each in before if each.state.blocks and not each.effect}
    # Likewise a node's deletion, if the edit lets an eviction through that its drain waits for.
    waited = {(each.object, each.reason) for each in before if each.state is State.WAITING}
    next_up = (each for each in after if each.state is State.PENDING)
    freed |= {e.subject.ref for e in next_up if e.subject and (e.object, e.reason) in waited}
    freed -= {each.object for each in after if each.state.blocks and not each.effect}
    brought = (
        each
        for each in after
        # Evidence that was missing before the edit may hide its effects too.
        if each not in old or each.state is State.UNKNOWN or (each.effect and each.object in freed)
    )
    return Comparison(brought=output.in_order(brought), ended=output.in_order(ended), after=after)
