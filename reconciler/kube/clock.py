"""The API server's clock. Deadlines in the cluster are set by it, and ours may be minutes off."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from reconciler.kube import objects

# A `Date` drops the fraction of its second, and takes a moment to arrive.
_LAG_SECONDS = 2


class ServerClock:
    """Follows the `Date` of the server's replies. It can be a little behind, but is not ahead."""

    def __init__(self) -> None:
        self._date = ""
        self._offset: float | None = None

    def observe(self, date: str) -> None:
        if date == self._date:
            return
        self._date = date
        with suppress(ValueError):
            offset = parsedate_to_datetime(date).timestamp() - time.monotonic()
            if self._offset is None or not 0 < self._offset - offset < _LAG_SECONDS:
                self._offset = offset

    def now(self) -> datetime:
        """The server's time, or ours until it has sent one."""
        if self._offset is None:
            return objects.now()
        return datetime.fromtimestamp(time.monotonic() + self._offset, UTC)
