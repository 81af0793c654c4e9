import html
import re
from collections import Counter

import attrs
import pytest

from reconciler.commands.plan import gates, markdown, text
from reconciler.commands.plan.comparison import compare
from reconciler.commands.plan.edits import Action
from reconciler.commands.plan.report import Report
from reconciler.kube.kinds import NODES, PODS
from reconciler.kube.objects import Key, Meta, Ref, Resource, metadata_view
from reconciler.loop.findings import Effect, Finding, State, Summary

NODE = Ref(NODES, Key("", "a"))
REPLACED = Finding(NODE, State.DRIFTED, "ImageDrift", "old", Effect.REPLACE)
HELD = Finding(NODE, State.HELD, "DoNotDisrupt", "pinned")
WAITS = Finding(NODE, State.WAITING, "Budget", "in use")
NOTICE = Finding(NODE, State.WARNING, "NodeUnhealthy", "down")
UNKNOWN = Finding(None, State.UNKNOWN, "NoToken", "none")


@pytest.mark.parametrize(
    ("before", "after", "brought", "ended"),
    [
        ([REPLACED, HELD], [REPLACED, HELD], [], []),
        ([REPLACED, HELD], [REPLACED, WAITS], [REPLACED, WAITS], [HELD]),
        (
            [REPLACED, attrs.evolve(WAITS, state=State.HELD)],
            [REPLACED, WAITS],
            [REPLACED, WAITS],
            [],
        ),
        ([REPLACED, WAITS], [REPLACED, HELD], [HELD], [WAITS]),
        ([REPLACED, NOTICE], [REPLACED], [], [NOTICE]),
        ([UNKNOWN], [UNKNOWN], [UNKNOWN], []),
    ],
)
def test_an_effect_is_brought_by_the_edit_that_lifts_its_blocker(before, after, brought, ended):
    found = compare(before, after)
    assert (found.brought, found.ended) == (brought, ended)


def test_a_deletion_is_brought_by_the_edit_that_unblocks_its_drain():
    node = metadata_view(NODES)(Meta("a"))
    going = Finding(NODE, State.WAITING, "Draining", "stuck", Effect.DELETE)
    evicted = attrs.evolve(deleted(1), subject=node)
    blocked = attrs.evolve(evicted, state=State.WAITING)
    assert compare([going, blocked], [going, evicted]).brought == [going, evicted]
    assert compare([going, evicted], [going, evicted]).brought == []


def report(*findings, **more):
    return Report(findings=[("feature", each) for each in findings], **more)


@pytest.mark.parametrize(
    ("findings", "limits", "code"),
    [
        ([], {"max_disruptions": 0, "fail_on": [State.HELD]}, 0),
        ([REPLACED], {"max_disruptions": 1}, 1),
        ([REPLACED], {"max_disruptions": 0}, 3),
        ([HELD], {"fail_on": [State.INVALID]}, 1),
        ([HELD], {"fail_on": [State.INVALID, State.HELD]}, 3),
        ([UNKNOWN], {}, 1),
        ([UNKNOWN], {"max_disruptions": 9}, 2),
        ([UNKNOWN], {"fail_on": [State.HELD]}, 2),
        ([UNKNOWN], {"fail_on": [State.UNKNOWN]}, 3),
    ],
)
def test_a_gate_opens_only_on_evidence(findings, limits, code):
    assert gates.judge(report(*findings), gates.Gates(**limits)).code == code


def deleted(number, message="idle"):
    return Finding(
        Ref(PODS, Key("n", f"p{number}")), State.PENDING, "Surplus", message, Effect.DELETE
    )


def test_identical_rows_are_folded_only_on_request():
    found = [*map(deleted, range(5)), deleted(5, "another")]
    assert [row[1] for row in text.rows(found, fold=True)] == [
        "Pod n/p0, n/p1, n/p2, ... (x5)",
        "Pod n/p5",
    ]
    assert len(text.rows(found, fold=False)) == 6


def test_foreign_text_stays_text_in_a_comment():
    hostile = "a|b </code><img src=x> @team #1 [x](https://x.test) `c` **d** www.x.test &amp; \\"
    comment = markdown.render(report(deleted(1, f"{hostile}\n# e")), [])
    cell = re.findall("<code>(.*?)</code>", comment)[-1]
    assert html.unescape(cell) == f"{hostile}\\n# e"
    assert not re.search(r"[<>|`*\[\]\\@#]|://|www\.", re.sub(r"&#\d+;", "", cell))


def test_a_comment_fits_however_much_there_is_and_keeps_some_of_each_part():
    many = [deleted(number, f"{number} " + "<" * 900) for number in range(300)]
    comment = markdown.render(
        report(
            *many,
            actions={each.object: Action("created") for each in many},
            summaries=[Summary(each.object, [each.message], {}) for each in many],
            cleared=[("other", HELD)],
            skipped=Counter(Service=1),
        ),
        ["too many"],
    )
    assert 50_000 < len(comment) < 60_000
    assert comment.startswith("### Plan: 300 to delete, 1 cleared.")
    assert all(part in comment for part in ("pinned", "1 Service", "more lines do not fit"))


CLAIM = Ref(Resource("karpenter.sh/v1", "NodeClaim", "nodeclaims", False), Key("", "a"))
ROLLED = attrs.evolve(REPLACED, object=CLAIM)
REVERTED = attrs.evolve(ROLLED, reverts=True)
GONE = attrs.evolve(ROLLED, effect=Effect.DELETE)
NODE_GOES = attrs.evolve(GONE, object=NODE)
STUCK = attrs.evolve(HELD, stuck=True)
UNSEEN = attrs.evolve(UNKNOWN, reason="NotRendered")
NONE = {"max_replacements": 0, "max_deletions": 0, "max_disruptions": 0}


@pytest.mark.parametrize(
    ("findings", "limits", "code"),
    [
        ([ROLLED, NODE_GOES], {"max_deletions": 0}, 1),
        ([GONE, NODE_GOES], {"max_deletions": 0}, 3),
        ([GONE, NODE_GOES], {"max_deletions": 1, "max_replacements": 0}, 1),
        ([deleted(1)], {"max_deletions": 0}, 1),
        ([deleted(1), REVERTED], NONE, 3),
        ([REVERTED, NODE_GOES], NONE, 1),
        ([GONE], NONE | {"approved": True}, 1),
        ([STUCK], {}, 1),
        ([STUCK], {"max_deletions": 9}, 3),
        ([STUCK, REVERTED], NONE | {"approved": True}, 3),
        ([HELD], {"fail_on": [State.HELD], "approved": True}, 1),
        (
            [attrs.evolve(HELD, state=State.INVALID)],
            {"fail_on": [State.INVALID], "approved": True},
            3,
        ),
        ([UNSEEN], NONE, 2),
        ([UNSEEN], NONE | {"approved": True}, 1),
        ([UNSEEN, UNKNOWN], NONE | {"approved": True}, 2),
    ],
)
def test_a_gate_stops_harm_and_lets_a_revert_or_an_approval_through(findings, limits, code):
    in_use = {CLAIM: NODE, deleted(1).object: deleted(1).object}
    assert gates.judge(report(*findings, in_use=in_use), gates.Gates(**limits)).code == code


def test_a_comment_says_why_an_edit_past_a_limit_passes():
    rolled = report(ROLLED, in_use={CLAIM: NODE})
    verdict = gates.judge(rolled, gates.Gates(max_replacements=0, approved=True))
    comment = markdown.render(rolled, verdict.objections, verdict.excused)
    assert "**Let through:** <code>approved: 1 replacements are more than 0" in comment


def test_the_verdict_counts_a_server_once_with_all_that_goes_with_it():
    claim = metadata_view(CLAIM.resource)(Meta("a"))
    evicted = attrs.evolve(deleted(1), subject=claim)
    found = report(GONE, NODE_GOES, evicted, deleted(2), in_use={CLAIM: NODE})
    assert found.verdict() == "Plan: 2 to delete."
