"""The environment, read once into frozen values.

A parser takes a variable's text and raises `ValueError` with what it accepts. Every bad variable
is reported in one go, so that mending a Deployment takes one rollout, not one per mistake.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import attrs
import environ

from reconciler import durations

T = TypeVar("T")
S = TypeVar("S", bound="Settings")


class BadSettings(Exception):
    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(self.problems))


class Settings:
    """Base of the classes that `settings_class` decorates."""

    __slots__ = ()

    def problems(self, *, serving: bool) -> Iterable[str]:
        """What is wrong across variables, each line naming one. Only `run` is `serving`."""
        return ()


settings_class = environ.config(prefix="", frozen=True)


@attrs.frozen
class Secret:
    """Text that stays out of every `repr`, and so out of logs."""

    value: str = attrs.field(repr=False)


class Target(NamedTuple):
    """The cluster that the command line chooses. Empty is what kubectl would choose."""

    kubeconfig: str = ""
    context: str = ""


DEFAULT_TARGET = Target()


@attrs.frozen
class _Rejected:
    problem: str


def setting(
    name: str, parse: Callable[[str], Any], default: str | None = None, *, secret: bool = False
) -> Any:
    """A field read from variable `name`. Unset or empty means `default`; without one, None."""

    def convert(text: str | None) -> Any:
        text = text or default
        if text is None:
            return None
        try:
            return parse(text)
        except ValueError as accepted:
            shown = "" if secret else f"={text!r}"
            return _Rejected(f"{name}{shown}: expected {accepted}")

    return environ.var(default=None, converter=convert, name=name)


def read(cls: type[S], env: Mapping[str, str], *, serving: bool = True) -> S:
    settings = environ.to_config(cls, dict(env))
    values = attrs.astuple(settings, recurse=False)  # type: ignore[arg-type]
    rejected = [value.problem for value in values if isinstance(value, _Rejected)]
    if problems := rejected or list(settings.problems(serving=serving)):
        raise BadSettings(problems)
    return settings


def variables(cls: type[Settings]) -> list[str]:
    fields = attrs.fields(cls)  # type: ignore[arg-type]
    return [field.metadata["environ_config"].name for field in fields]


def choice(*options: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (word := text.strip().lower()) not in options:
            raise ValueError(f"{', '.join(options[:-1])} or {options[-1]}")
        return word

    return parse


def boolean(text: str) -> bool:
    return choice("true", "false")(text) == "true"


def duration(text: str) -> float:
    """Seconds, above zero."""
    if (seconds := durations.seconds(text.strip())) <= 0:
        raise ValueError("a duration above zero, such as 30s, 5m or 1h30m")
    return seconds


def integer(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", text.strip()) or not low <= int(text) <= high:
            raise ValueError(f"a whole number from {low} to {high}")
        return int(text)

    return parse


def list_of(parse: Callable[[str], T]) -> Callable[[str], tuple[T, ...]]:
    def parse_all(text: str) -> tuple[T, ...]:
        try:
            items = (item.strip() for item in text.split(","))
            return tuple(dict.fromkeys(parse(item) for item in items if item))
        except ValueError as accepted:
            raise ValueError(f"a comma-separated list, each item {accepted}") from None

    return parse_all


_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"


def namespace_name(text: str) -> str:
    if len(text) > 63 or not re.fullmatch(_DNS_LABEL, text):
        raise ValueError("a namespace name (at most 63 lower-case letters, digits and '-')")
    return text


def object_name(text: str) -> str:
    if len(text) > 253 or not re.fullmatch(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*", text):
        raise ValueError("an object name (at most 253 lower-case letters, digits, '-' and '.')")
    return text


class Address(NamedTuple):
    host: str | None
    """None is every interface."""
    port: int


def address(text: str) -> Address:
    match = re.fullmatch(r"(?:\[(.+)\]|([^:\s]*)):([0-9]{1,5})", text.strip())
    if not match or int(match[3]) > 65535:
        raise ValueError("host:port or :port, such as :8080")
    return Address(match[1] or match[2] or None, int(match[3]))


def _lease_duration(text: str) -> int:
    seconds = duration(text)
    if seconds < 3 or not seconds.is_integer() or seconds > 3600:
        raise ValueError("a whole number of seconds from 3s to 1h")
    return int(seconds)


@settings_class
class ServiceSettings(Settings):
    dry_run: bool = setting("RECONCILER_DRY_RUN", boolean, "false")
    http_address: Address = setting("RECONCILER_HTTP_ADDRESS", address, ":8080")
    namespace: str | None = setting("RECONCILER_NAMESPACE", namespace_name)
    leader_election: bool = setting("RECONCILER_LEADER_ELECTION", boolean, "true")
    lease: str = setting("RECONCILER_LEASE", object_name, "reconciler")
    lease_duration: int = setting("RECONCILER_LEASE_DURATION", _lease_duration, "15s")
    workers: int = setting("RECONCILER_WORKERS", integer(1, 1000), "8")
    resync: float = setting("RECONCILER_RESYNC", duration, "1h")
    # HTTP/1.1 has no ping, so ending a watch is the only way to notice a dead one.
    watch_timeout: float = setting("RECONCILER_WATCH_TIMEOUT", duration, "60s")
    request_timeout: float = setting("RECONCILER_REQUEST_TIMEOUT", duration, "60s")
    reconcile_timeout: float = setting("RECONCILER_RECONCILE_TIMEOUT", duration, "5m")
    max_backoff: float = setting("RECONCILER_MAX_BACKOFF", duration, "5m")
    # With 5 s to release the Lease and flush, this fits a pod's default 30 s of grace.
    drain_timeout: float = setting("RECONCILER_DRAIN_TIMEOUT", duration, "20s")
    findings_period: float = setting("RECONCILER_FINDINGS_PERIOD", duration, "30s")
    log_level: str = setting(
        "RECONCILER_LOG_LEVEL", choice("debug", "info", "warning", "error"), "info"
    )
    log_format: str | None = setting("RECONCILER_LOG_FORMAT", choice("json", "console"))
