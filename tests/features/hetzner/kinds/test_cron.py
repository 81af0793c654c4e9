from datetime import UTC, datetime

import pytest

from reconciler.features.hetzner.kinds import cron


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def days_of_january(schedule):
    """The first of January 2030 is a Tuesday."""
    days, hit = [], at("2029-12-31 23:59")
    while (hit := cron.parse(schedule).next_after(hit)) < at("2030-02-01"):
        days.append(hit.day)
    return days


MONDAYS = [7, 14, 21, 28]


@pytest.mark.parametrize(
    ("schedule", "days"),
    [
        ("0 0 * * mon", MONDAYS),
        ("0 0 ? * MON", MONDAYS),
        ("0 0 */1 * 1", MONDAYS),
        ("0 0 3,* * 1", MONDAYS),
        ("0 0 1,15 * ?", [1, 15]),
        ("0 0 1,15 * mon", [1, 7, 14, 15, 21, 28]),
        ("0 0 */2 * mon", sorted({*range(1, 32, 2), *MONDAYS})),
        ("0 0 2 * */6", [2, 5, 6, 12, 13, 19, 20, 26, 27]),
        ("0 0 1-31 * mon", list(range(1, 32))),
        ("0 0 20/5 * *", [20, 25, 30]),
        ("0 0 3-9/3,,31 jan-mar *", [3, 6, 9, 31]),
        ("0 0 * * fri/2", [4, 11, 18, 25]),
        ("0 0 * feb *", []),
        ("@weekly", [6, 13, 20, 27]),
    ],
)
def test_the_days_on_which_a_schedule_fires(schedule, days):
    assert days_of_january(schedule) == days


@pytest.mark.parametrize(
    ("schedule", "after", "hit"),
    [
        ("5/15 * * * *", "2030-01-07 12:05", "2030-01-07 12:20"),
        ("20-35/15 * * * *", "2030-01-07 23:45", "2030-01-08 00:20"),
        ("* * * * *", "2030-12-31 23:59:45", "2031-01-01 00:00"),
        ("0 0 29 feb ?", "2030-01-31 00:00", "2032-02-29 00:00"),
        ("0 0 30 feb mon", "2030-01-31 00:00", "2030-02-04 00:00"),
        ("0 0 30 feb ?", "2030-01-31 00:00", None),
    ],
)
def test_the_next_hit_is_strictly_later(schedule, after, hit):
    assert cron.parse(schedule).next_after(at(after)) == (hit and at(hit))


@pytest.mark.parametrize(
    ("schedule", "why"),
    [
        ("0 0 * * 7", "weekday '7' is not within 0-6"),
        ("0 0 L * *", "day of month 'L'"),
        ("0 0 * * 5L", "weekday '5L'"),
        ("0 0 * * 1#2", "weekday '1#2'"),
        ("0 0 * * sat-sun", "runs backwards"),
        ("0 0 0 * *", "day of month '0'"),
        ("*/0 * * * *", "step of minute"),
        ("*/2/2 * * * *", "step of minute"),
        ("1-2-3 * * * *", "minute '1-2-3'"),
        ("0 0 0 * * *", "five fields"),
    ],
)
def test_a_malformed_schedule_names_its_field(schedule, why):
    with pytest.raises(ValueError, match=why):
        cron.parse(schedule)
