from datetime import UTC, datetime, timedelta

import pytest

from reconciler.kube import clock
from reconciler.kube.objects import now

NOON = datetime(2030, 1, 7, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("later", "seconds"),
    [
        ("Mon, 07 Jan 2030 12:00:07 GMT", 7),
        ("Mon, 07 Jan 2030 11:59:59 GMT", 0),  # A slow reply.
        ("Mon, 07 Jan 2030 11:58:00 GMT", -120),  # The server's clock was set back.
        ("soon", 0),
        ("", 0),
    ],
)
def test_it_follows_the_servers_dates(monkeypatch, later, seconds):
    monkeypatch.setattr(clock.time, "monotonic", lambda: 5.0)
    subject = clock.ServerClock()
    subject.observe("Mon, 07 Jan 2030 12:00:00 GMT")
    subject.observe(later)
    assert subject.now() == NOON + timedelta(seconds=seconds)


def test_it_is_our_own_until_the_server_has_sent_a_date():
    assert now() <= clock.ServerClock().now() <= now()
