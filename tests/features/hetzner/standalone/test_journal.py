from datetime import timedelta

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.standalone import journal
from reconciler.features.hetzner.standalone.journal import Removal
from tests.features.hetzner.builders import NOW, condition
from tests.features.hetzner.rolls import (
    PASSED,
    gate,
    member,
    new,
    old,
    planned,
    web,
    workers,
    written,
)

NAMED = condition("DisruptionReason", reason="Expired", message="replaced by new")
EXPIRED = old("a", more=[NAMED])


def test_a_replacement_is_recorded_step_by_step_and_told_once():
    notes, told = {}, []
    for seconds, members in (
        (0, [EXPIRED, new()]),
        (30, [new(web(ready=False), gate=gate("Recovering"))]),
        (50, [new(gate=PASSED)]),
        (60, [new(gate=PASSED)]),
    ):
        plan = planned(members, workers(1, notes=notes), now=NOW + timedelta(seconds=seconds))
        notes = {keys.REMOVALS: written(plan, keys.REMOVALS) or notes[keys.REMOVALS]}
        told += [event.message for event in plan.events if event.reason == "NodeRemoved"]
    assert told == ["a was replaced by new (Expired): launch 60s, drain 30s, recovery 20s"]


def test_a_deletion_that_failed_leaves_no_record():
    notes = {keys.REMOVALS: written(planned([member("a")], workers(0)), keys.REMOVALS)}
    assert [each.reason for each in journal.read(workers(1, notes=notes))] == ["ScaleDown"]
    changes = planned([member("a")], workers(1, notes=notes)).steps[0].changes
    assert changes["metadata"]["annotations"][keys.REMOVALS] is None


def test_the_last_twenty_are_kept():
    many = [Removal(str(n), "a", "Expired", NOW, drained=NOW, ended=NOW) for n in range(25)]
    assert journal.read(workers(1, notes={keys.REMOVALS: journal.annotation(many)})) == many[5:]
    assert journal.read(workers(1, notes={keys.REMOVALS: "{"})) == []
