from datetime import UTC, datetime, timedelta

import pytest

from reconciler.kube import clock

NOON = datetime(2030, 1, 7, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("date", "seconds"),
    [
        ("Mon, 07 Jan 2030 12:00:07 GMT", 7),
        ("Mon, 07 Jan 2030 11:58:00 GMT", -120),
        ("Mon, 07 Jan 2030 11:59:58 GMT", 0),  # A slow reply.
        ("Mon, 07 Jan 2030 11:58:00", 0),
        ("soon", 0),
        ("", 0),
    ],
)
def test_our_clock_is_corrected_where_the_servers_date_shows_it_to_be_off(
    monkeypatch, date, seconds
):
    monkeypatch.setattr(clock, "now", lambda: NOON)
    subject = clock.ServerClock()
    subject.observe(date)
    assert subject.now() == NOON + timedelta(seconds=seconds)
