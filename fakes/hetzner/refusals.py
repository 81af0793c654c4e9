"""The API's error answers."""

from typing import Any

STATUS = {
    "json_error": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "maintenance": 403,
    "resource_limit_exceeded": 403,
    "token_readonly": 403,
    "not_found": 404,
    "conflict": 409,
    "uniqueness_error": 409,
    "deprecated_api_endpoint": 410,
    "resource_unavailable": 412,
    "no_space_left_in_location": 412,
    "invalid_input": 422,
    "placement_error": 422,
    "placement_group_member_limit_reached": 422,
    "service_error": 422,
    "locked": 423,
    "protected": 423,
    "rate_limit_exceeded": 429,
    "server_error": 500,
    "bad_gateway": 502,
    "unavailable": 503,
    "timeout": 504,
}


class Refusal(Exception):
    def __init__(self, code: str, message: str = "", details: dict[str, Any] | None = None) -> None:
        self.status = STATUS[code]
        message = message or code.replace("_", " ")
        self.body = {"error": {"code": code, "message": message, "details": details}}
        super().__init__(message)


def invalid(field: str, why: str) -> Refusal:
    details = {"fields": [{"name": field, "messages": [why]}]}
    return Refusal("invalid_input", f"invalid input in field '{field}'", details)


def over_quota(limit: str) -> Refusal:
    details = {"limits": [{"name": limit}]}
    return Refusal("resource_limit_exceeded", "project limit reached", details)
