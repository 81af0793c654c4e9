"""Spans over OTLP. Until an endpoint is configured, OpenTelemetry is not even imported."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from reconciler import __version__
from reconciler.settings import BadSettings, Settings, boolean, choice, setting, settings_class

if TYPE_CHECKING:
    from reconciler.telemetry.otlp import Tracing

Attributes = Mapping[str, str | int]

# A hung collector blocks the SDK's shutdown for 30 s, longer than a pod's grace.
_FLUSH_SECONDS = 2.0
_protocol = choice("http/protobuf", "grpc")


@settings_class
class TraceSettings(Settings):
    """The variables that decide what we build; the SDK reads the other standard ones itself."""

    disabled: bool = setting("OTEL_SDK_DISABLED", boolean, "false")
    exporter: str = setting("OTEL_TRACES_EXPORTER", choice("otlp", "none"), "otlp")
    endpoint: str | None = setting("OTEL_EXPORTER_OTLP_ENDPOINT", str)
    traces_endpoint: str | None = setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", str)
    protocol: str = setting("OTEL_EXPORTER_OTLP_PROTOCOL", _protocol, "http/protobuf")
    traces_protocol: str | None = setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", _protocol)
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
    def enabled(self) -> bool:
        wanted = not self.disabled and self.exporter == "otlp"
        return wanted and bool(self.traces_endpoint or self.endpoint)

    @property
    def grpc(self) -> bool:
        return (self.traces_protocol or self.protocol) == "grpc"

    def problems(self, *, serving: bool) -> Iterator[str]:
        url = self.traces_endpoint or self.endpoint or ""
        if self.enabled and not self.grpc and not _is_http(url):
            name = "TRACES_ENDPOINT" if self.traces_endpoint else "ENDPOINT"
            yield f"OTEL_EXPORTER_OTLP_{name}: expected a URL such as http://collector:4318"


def _is_http(url: str) -> bool:
    try:
        return urlsplit(url).scheme in ("http", "https")
    except ValueError:
        return False


_NO_SPAN = nullcontext()
_tracing: "Tracing | None" = None


def configure(settings: TraceSettings) -> None:
    global _tracing
    if not settings.enabled:
        return
    from reconciler.telemetry.otlp import Tracing

    try:
        _tracing = Tracing(settings.resource, grpc=settings.grpc)
    except Exception as error:
        raise BadSettings([f"OTEL_*: the OpenTelemetry SDK refused them: {error}"]) from error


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
