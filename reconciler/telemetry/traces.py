"""Spans over OTLP. Until an endpoint is configured, OpenTelemetry is not even imported."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from reconciler import __version__
from reconciler.settings import Settings, list_of, setting, settings_class

if TYPE_CHECKING:
    from reconciler.telemetry.otlp import Tracing

Attributes = Mapping[str, str | int]

# A hung collector blocks the SDK's shutdown for 30 s, longer than a pod's grace.
_FLUSH_SECONDS = 2.0
_PROTOCOLS = ("http/protobuf", "grpc")


def _word(text: str) -> str:
    return text.strip().lower()


@settings_class
class TraceSettings(Settings):
    """The variables that decide what we build; the SDK reads the other standard ones itself.

    They are often injected into every pod, with values that are meant for another SDK. So, as the
    specification demands, a value that we do not know is a warning, and counts as unset.
    """

    disabled: str = setting("OTEL_SDK_DISABLED", _word, "false")
    exporters: tuple[str, ...] = setting("OTEL_TRACES_EXPORTER", list_of(_word), "otlp")
    endpoint: str | None = setting("OTEL_EXPORTER_OTLP_ENDPOINT", str)
    traces_endpoint: str | None = setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", str)
    protocol: str = setting("OTEL_EXPORTER_OTLP_PROTOCOL", _word, "http/protobuf")
    traces_protocol: str | None = setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", _word)
    # From the downward API. They are not part of OTEL_RESOURCE_ATTRIBUTES in the Deployment,
    # since an overlay that sets that variable would replace them.
    pod: str | None = setting("OTEL_K8S_POD_NAME", str)
    namespace: str | None = setting("OTEL_K8S_NAMESPACE_NAME", str)
    node: str | None = setting("OTEL_K8S_NODE_NAME", str)

    @property
    def resource(self) -> dict[str, str]:
        attributes = {
            "service.name": "reconciler",
            "service.version": __version__,
            "k8s.pod.name": self.pod,
            "k8s.namespace.name": self.namespace,
            "k8s.node.name": self.node,
        }
        return {key: value for key, value in attributes.items() if value}

    @property
    def _url(self) -> str:
        off = self.disabled == "true" or ("none" in self.exporters and "otlp" not in self.exporters)
        return "" if off else self.traces_endpoint or self.endpoint or ""

    @property
    def enabled(self) -> bool:
        return bool(self._url) and (self.grpc or _is_http(self._url))

    @property
    def grpc(self) -> bool:
        specific = self.traces_protocol in _PROTOCOLS
        return (self.traces_protocol if specific else self.protocol) == "grpc"

    def warnings(self) -> Iterator[str]:
        for name, values, known in (
            ("OTEL_SDK_DISABLED", [self.disabled], ("true", "false")),
            ("OTEL_TRACES_EXPORTER", self.exporters, ("otlp", "none")),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", [self.protocol], _PROTOCOLS),
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", [self.traces_protocol or ""], _PROTOCOLS),
        ):
            for value in values:
                if value and value not in known:
                    yield f"{name} has {value!r}: expected {' or '.join(known)}"
        if self._url and not self.enabled:
            name = f"OTEL_EXPORTER_OTLP_{'TRACES_' if self.traces_endpoint else ''}ENDPOINT"
            yield f"{name}: expected a URL such as http://collector:4318; no traces are exported"


def _is_http(url: str) -> bool:
    try:
        return urlsplit(url).scheme in ("http", "https")
    except ValueError:
        return False


_NO_SPAN = nullcontext()
_tracing: "Tracing | None" = None


def configure(settings: TraceSettings) -> list[str]:
    """What is wrong with the settings. None of it stops the service."""
    global _tracing
    warnings = list(settings.warnings())
    if settings.enabled:
        try:
            from reconciler.telemetry.otlp import Tracing

            _tracing = Tracing(settings.resource, grpc=settings.grpc)
        except Exception as error:
            warnings.append(f"OTEL_*: the SDK refused them, so no traces are exported: {error}")
    return warnings


def shutdown() -> None:
    if _tracing is not None:
        flush = threading.Thread(target=_tracing.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_SECONDS)


def span(
    name: str, attributes: Attributes, *, outbound: bool = True
) -> AbstractContextManager[object]:
    """A span under the current one. An exception marks it failed, by its type alone."""
    return _NO_SPAN if _tracing is None else _tracing.span(name, attributes, outbound=outbound)


def child_span(name: str, attributes: Attributes) -> AbstractContextManager[object]:
    """As `span`, but only within a trace: Lease renewals and lists would be noise."""
    return _NO_SPAN if current_ids() is None else span(name, attributes)


def annotate(key: str, value: str | int) -> None:
    """Add an attribute to the current span."""
    if _tracing is not None:
        _tracing.annotate(key, value)


def mark_failed(error: BaseException) -> None:
    """Mark the current span failed, for an error that is handled within it."""
    if _tracing is not None:
        _tracing.mark_failed(error)


def current_ids() -> tuple[int, int] | None:
    """The trace and the span that we are in."""
    return None if _tracing is None else _tracing.current_ids()
