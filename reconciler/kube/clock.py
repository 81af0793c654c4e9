"""The API server's clock. Deadlines in the cluster are set by it, and ours may be minutes off."""

from contextlib import suppress
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime

from reconciler.kube.objects import now

# A `Date` drops the fraction of its second and takes a moment to arrive, so it shows no less.
_LEAST_SKEW = timedelta(seconds=3)


class ServerClock:
    """Our own clock, corrected if the `Date` of the server's last reply showed it to be off."""

    def __init__(self) -> None:
        self._date = ""
        self._skew = timedelta()

    def observe(self, date: str) -> None:
        if date == self._date:
            return
        self._date = date
        with suppress(ValueError, TypeError):
            skew = parsedate_to_datetime(date) - now()
            self._skew = skew if abs(skew) >= _LEAST_SKEW else timedelta()

    def now(self) -> datetime:
        return now() + self._skew
