from datetime import UTC, datetime

import pytest

from reconciler.kube import conditions
from reconciler.kube.objects import reached
from reconciler.kube.selectors import Selector
from reconciler.kube.taints import Toleration, with_taint, without_taint

EARLY = datetime(2026, 1, 1, 0, 0, 0, 999, UTC)
LATE = datetime(2026, 1, 2, tzinfo=UTC)


@pytest.mark.parametrize(
    ("position", "version", "result"),
    [("10", "9", True), ("9", "10", False), ("9", "9", True), ("b", "a", False), ("a", "a", True)],
)
def test_versions_compare_as_numbers_or_only_for_equality(position, version, result):
    assert reached(position, version) is result


def test_a_conditions_time_moves_only_with_its_status_and_foreign_fields_survive():
    theirs = {"type": "Theirs", "odd": [1]}
    first = conditions.with_condition([theirs], "A", "True", "R", "m", EARLY, generation=1)
    assert first[1]["lastTransitionTime"] == "2026-01-01T00:00:00Z"
    assert conditions.with_condition(first, "A", "True", "R", "m", LATE, generation=1) == first

    extended = [theirs, first[1] | {"extra": 1}, first[1]]
    assert conditions.with_condition(extended, "A", "True", "S", "", LATE, generation=2) == (
        theirs,
        first[1] | {"extra": 1, "reason": "S", "message": "", "observedGeneration": 2},
    )
    flipped = conditions.with_condition(first, "A", "False", "R", "m" * 40_000, LATE)
    assert (conditions.since(flipped, "A"), len(flipped[1]["message"])) == (LATE, 32768)
    assert conditions.without(flipped, "A") == (theirs,)


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("", True),
        ("a=1,!b", True),
        (" a == 1 , x.io/n > 4 ", True),
        ("a in (2, 1),b notin (1)", True),
        ("empty=,a", True),
        ("b!=1", True),
        ("a!=1", False),
        ("b", False),
        ("b=", False),
        ("x.io/n<5", False),
    ],
)
def test_a_selector_matches_and_survives_being_written_out(text, matches):
    selector = Selector.parse(text)
    assert selector.matches({"a": "1", "x.io/n": "5", "empty": ""}) is matches
    assert Selector.parse(str(selector)) == selector


@pytest.mark.parametrize("text", ["a=1,", ",", "a b", "a in (1", "a=b=c", "!a=1", "a>x", "é", "/a"])
def test_an_unparsable_selector_is_refused(text):
    with pytest.raises(ValueError, match="a label selector"):
        Selector.parse(text)


def test_a_value_cannot_smuggle_a_term_into_a_selector():
    with pytest.raises(ValueError, match="no label value"):
        Selector.of({"a": "1,b"})


def test_taints_are_told_apart_by_key_and_effect():
    theirs = {"key": "k", "effect": "NoExecute", "timeAdded": "then"}
    ours = {"key": "k", "effect": "NoSchedule"}
    assert with_taint(with_taint([theirs], ours), ours) == (theirs, ours)
    assert without_taint([theirs, ours], ours) == (theirs,)
    assert Toleration(operator="Exists").tolerates(ours)
    assert Toleration(key="k").tolerates(ours)
    assert not Toleration(key="k", value="v").tolerates(ours)
    assert not Toleration(key="k", effect="NoExecute").tolerates(ours)
