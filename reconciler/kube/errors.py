"""How a step can fail. Each class means one thing to the caller."""

import math
import re
from collections.abc import Mapping

import msgspec

from reconciler.kube.objects import View


class Failure(Exception):
    """A foreseen failure: logged without a traceback, and retried with backoff."""

    retry_after: float = 0
    """The least number of seconds to wait."""
    retry_within: float = math.inf
    """The most seconds that backoff may choose."""


class Terminal(Failure):
    """Retrying cannot help until something changes."""


class Undecodable(Terminal):
    """An object exists but does not fit its view: unknown, not gone."""


class Paused(Terminal):
    """The object has the pause annotation, so nothing was sent."""


class WriteRefused(Failure):
    """This process may not write: it does not lead, or it only reads."""


class Unreachable(Failure):
    """No answer came. A write may have landed all the same."""


class Cause(View, frozen=True):
    reason: str = ""
    message: str = ""
    field: str = ""


class ApiError(Failure):
    def __init__(
        self,
        step: str,
        code: int,
        message: str,
        causes: tuple[Cause, ...] = (),
        retry_after: float = 0,
    ) -> None:
        super().__init__(f"{step}: {code} {message}")
        self.code = code
        self.message = message
        self.causes = causes
        self.retry_after = retry_after


class Stale(ApiError):
    """What we decided on is out of date. Routine: read again and decide again."""


class Conflict(Stale):
    pass


class AlreadyExists(Stale):
    pass


class NotFound(Stale):
    """The object, or its namespace, does not exist."""


class KindAbsent(ApiError):
    """The server does not serve the resource, which says nothing about its objects."""


class Expired(ApiError):
    """The resource version or continue token is unusable: list again."""


class Unauthorized(ApiError):
    pass


class Forbidden(ApiError):
    pass


class Invalid(ApiError):
    pass


class TooManyRequests(ApiError):
    pass


class _Details(View, frozen=True):
    name: str = ""
    causes: tuple[Cause, ...] = ()
    retry_after_seconds: int = 0


class _Status(View, frozen=True):
    code: int
    reason: str = ""
    message: str = ""
    details: _Details | None = None


_MISSING_RIGHT = re.compile(r'secrets( "[^"]*")? is forbidden: User "[^"]*" cannot .*')
_BY_CODE: Mapping[int, type[ApiError]] = {
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Expired,
    422: Invalid,
    429: TooManyRequests,
}


def from_response(
    step: str, code: int, body: bytes, retry_after: str = "", *, confidential: bool = False
) -> ApiError:
    """The error for an HTTP answer, or for a watch's `ERROR` event, whose `code` is 200."""
    wait = float(retry_after) if retry_after.isdecimal() else 0
    try:
        status = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:
        # An absent CRD answers in plain text, and a proxy in HTML.
        kind = KindAbsent if code == 404 else _BY_CODE.get(code, ApiError)
        text = "" if confidential else " ".join(body[:200].decode(errors="replace").split())
        return kind(step, code, text, retry_after=wait)

    details = status.details or _Details()
    message, causes = status.message, details.causes
    kind = _BY_CODE.get(status.code, ApiError)
    if status.reason == "AlreadyExists":
        kind = AlreadyExists
    elif kind is NotFound and not details.name and "requested resource" in message:
        kind = KindAbsent
    elif any(cause.reason == "ResourceVersionTooLarge" for cause in causes):
        kind = Expired
    elif kind is Invalid and any(cause.field == "metadata.uid" for cause in causes):
        kind = Conflict  # The name now belongs to another object.
    if confidential and not _MISSING_RIGHT.fullmatch(message):
        # Validation and admission messages quote the values that they refuse.
        causes = tuple(Cause(cause.reason, field=cause.field) for cause in causes)
        message = " ".join([status.reason, *(cause.field for cause in causes)])
    return kind(step, status.code, message, causes, max(wait, details.retry_after_seconds))


class PastLimit(ValueError):
    """Raised by a view whose object is well formed, but larger than we can work with."""
