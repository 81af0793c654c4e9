"""An OTLP collector on loopback that decodes what the real exporters send.

    async with FakeCollector() as collector:
        env = collector.environment("grpc")  # The OTEL_* variables that point a process here.
        ...
        [reconcile] = await collector.wait_for(lambda span: span.name == "reconcile")
        assert collector.children(reconcile)
        collector.hang()                     # Accept exports and answer none, until resume().

It runs on the test's loop, so call an exporter of the same process through `asyncio.to_thread`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, Self

import attrs
import grpc
from aiohttp import web
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from fakes.changes import PATIENCE, Changes

Protocol = Literal["http/protobuf", "grpc"]

_PROTOBUF = "application/x-protobuf"


@attrs.frozen
class SpanEvent:
    name: str
    attributes: Mapping[str, Any]


@attrs.frozen(kw_only=True)
class Span:
    name: str
    trace_id: str  # Ids are lower-case hex, as in logs.
    span_id: str
    parent_id: str | None
    kind: str  # INTERNAL, CLIENT, SERVER, ...
    attributes: Mapping[str, Any]
    status: str  # UNSET, OK or ERROR.
    status_message: str
    events: tuple[SpanEvent, ...]
    resource: Mapping[str, Any]
    protocol: Protocol
    headers: Mapping[str, str]  # Of the export request, with lower-case names.


class FakeCollector:
    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._exports = 0
        self._hanging = False
        self._changes = Changes()

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=0)
        app.router.add_post("/v1/traces", self._export_http)
        self._http = web.AppRunner(app, access_log=None)
        await self._http.setup()
        await web.TCPSite(self._http, "127.0.0.1", 0).start()
        self.http_url = f"http://127.0.0.1:{self._http.addresses[0][1]}"

        # With port reuse, two collectors could be given one port and share its exports.
        self._grpc = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._grpc)
        self.grpc_url = f"http://127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}"
        await self._grpc.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.resume()
        await self._grpc.stop(grace=None)
        await self._http.cleanup()

    def environment(self, protocol: Protocol = "http/protobuf") -> dict[str, str]:
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.grpc_url if protocol == "grpc" else self.http_url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        }

    def hang(self) -> None:
        self._hanging = True

    def resume(self) -> None:
        self._hanging = False
        self._changes.notify()

    def children(self, parent: Span) -> list[Span]:
        return [span for span in self.spans if span.parent_id == parent.span_id]

    async def wait_for(
        self,
        where: Callable[[Span], bool] = lambda _: True,
        count: int = 1,
        *,
        timeout: float = PATIENCE,
    ) -> list[Span]:
        """Wait until at least `count` spans pass `where`; return all that do."""
        await self._changes.until(
            lambda: sum(map(where, self.spans)) >= count,
            timeout,
            lambda: f"fewer than {count} such spans among {sorted({s.name for s in self.spans})}",
        )
        return list(filter(where, self.spans))

    async def wait_for_exports(self, count: int = 1, *, timeout: float = PATIENCE) -> None:
        """Wait until `count` export requests have arrived, answered or not."""
        await self._changes.until(
            lambda: self._exports >= count, timeout, lambda: f"{self._exports} of {count} exports"
        )

    async def Export(  # The name is gRPC's.
        self, request: ExportTraceServiceRequest, context: grpc.aio.ServicerContext
    ) -> ExportTraceServiceResponse:
        await self._accept(request, "grpc", context.invocation_metadata())
        return ExportTraceServiceResponse()

    async def _export_http(self, request: web.Request) -> web.Response:
        if request.content_type != _PROTOBUF:
            raise web.HTTPUnsupportedMediaType(text=f"expected {_PROTOBUF}")
        try:
            # aiohttp has already undone the Content-Encoding.
            export = ExportTraceServiceRequest.FromString(await request.read())
        except DecodeError as error:
            raise web.HTTPBadRequest(text=str(error)) from error
        await self._accept(export, "http/protobuf", request.headers.items())
        answer = ExportTraceServiceResponse().SerializeToString()
        return web.Response(body=answer, content_type=_PROTOBUF)

    async def _accept(
        self,
        export: ExportTraceServiceRequest,
        protocol: Protocol,
        headers: Iterable[tuple[str, str]],
    ) -> None:
        self._exports += 1
        self._changes.notify()
        await self._changes.until(lambda: not self._hanging)
        self.spans += _spans(export, protocol, {name.lower(): value for name, value in headers})
        self._changes.notify()


def _spans(
    export: ExportTraceServiceRequest, protocol: Protocol, headers: Mapping[str, str]
) -> Iterator[Span]:
    for source in export.resource_spans:
        resource = _mapping(source.resource.attributes)
        for span in (span for scope in source.scope_spans for span in scope.spans):
            status = trace_pb2.Status.StatusCode.Name(span.status.code)
            yield Span(
                name=span.name,
                trace_id=span.trace_id.hex(),
                span_id=span.span_id.hex(),
                parent_id=span.parent_span_id.hex() or None,
                kind=trace_pb2.Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                attributes=_mapping(span.attributes),
                status=status.removeprefix("STATUS_CODE_"),
                status_message=span.status.message,
                events=tuple(SpanEvent(e.name, _mapping(e.attributes)) for e in span.events),
                resource=resource,
                protocol=protocol,
                headers=headers,
            )


def _mapping(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _mapping(value.kvlist_value.values)
        case scalar:
            return getattr(value, scalar)
