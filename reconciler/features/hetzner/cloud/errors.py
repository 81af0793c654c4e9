"""Why a Hetzner call failed, sorted by what the caller can do about it."""

from typing import Any

from reconciler.kube.errors import Failure


class CloudError(Failure):
    """A failed call. Unless a subclass says more, it may have taken effect and may be retried."""

    def __init__(self, message: str, code: str = "", retry_after: float = 0) -> None:
        super().__init__(message)
        self.code = code
        self.retry_after = retry_after
        self.correlation_id = ""


class NotFound(CloudError):
    """Hetzner itself says that the thing does not exist."""


class RateLimited(CloudError):
    """The project's allowance is spent, or down to the part that we leave to others."""


class NameTaken(CloudError):
    pass


class NoCapacity(CloudError):
    """This type cannot be had in this location now; another pair may be."""


class QuotaExceeded(CloudError):
    pass


class GroupFull(CloudError):
    pass


class NeedsPerson(CloudError):
    """The token or the request is wrong, and retrying will not mend it."""


_SLOW_RETRY = 60.0
_BY_CODE: dict[str, type[CloudError]] = {
    "not_found": NotFound,
    "rate_limit_exceeded": RateLimited,
    "uniqueness_error": NameTaken,
    "resource_limit_exceeded": QuotaExceeded,
    "placement_group_member_limit_reached": GroupFull,
    "resource_unavailable": NoCapacity,
    "placement_error": NoCapacity,
    "no_space_left_in_location": NoCapacity,
    **dict.fromkeys(("conflict", "locked", "maintenance", "service_error"), CloudError),
}


def lacks_capacity(code: str) -> bool:
    return _BY_CODE.get(code) is NoCapacity


def classify(call: str, status: int, code: str | int, message: str, details: Any) -> CloudError:
    """The error for an answer. The SDK gives an integer code when the body is no API error."""
    if not isinstance(code, str):
        return CloudError(f"Hetzner's {call} answered HTTP {code} with no API error")
    kind = _BY_CODE.get(code, NeedsPerson if status < 500 else CloudError)
    if code == "invalid_input" and "unsupported location for server type" in message:
        kind = NoCapacity
    text = f"Hetzner refused {call} with {code}: {message}{_particulars(details)}"
    if code in ("unauthorized", "token_readonly"):
        text += "; check the token in HCLOUD_TOKEN or HCLOUD_TOKEN_FILE"
    return kind(text, code, _SLOW_RETRY if kind in (NeedsPerson, QuotaExceeded) else 0)


def _particulars(details: Any) -> str:
    match details:
        case {"fields": [{"name": name, "messages": [why, *_]}, *_]}:
            return f" ({name}: {why})"
        case {"limits": [{"name": name}, *_]}:
            return f" ({name})"
    return ""
