"""Receives OTLP traces over HTTP and gRPC, as a collector would."""

import contextlib
from dataclasses import dataclass

import grpc
from aiohttp import web
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as rpc

from support.processes import free_port


@dataclass
class Received:
    service: str
    name: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    failed: bool
    attributes: dict
    events: list  # of (name, attributes)


class Collector(rpc.TraceServiceServicer):
    def __init__(self):
        self.http_url, self.grpc_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.payloads = []

    async def Export(self, request, context):
        self.payloads.append(request.SerializeToString())
        return service.ExportTraceServiceResponse()

    async def post(self, request):
        self.payloads.append(await request.read())
        return web.Response(content_type="application/x-protobuf")

    def spans(self, trace=None):
        received = [
            _received(_values(group.resource)["service.name"], span)
            for payload in self.payloads
            for group in service.ExportTraceServiceRequest.FromString(payload).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
        return sorted((span for span in received if trace in (None, span.trace)), key=lambda span: span.start)


@contextlib.asynccontextmanager
async def collecting():
    collector = Collector()
    server = grpc.aio.server()
    rpc.add_TraceServiceServicer_to_server(collector, server)
    server.add_insecure_port(collector.grpc_url.removeprefix("http://"))
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/traces", collector.post)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(collector.http_url.rpartition(":")[2])).start()
    await server.start()
    try:
        yield collector
    finally:
        await server.stop(0)
        await runner.cleanup()


def _received(service_name, span):
    return Received(
        *(service_name, span.name, span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
        *(span.start_time_unix_nano, span.end_time_unix_nano),
        failed=span.status.code == span.status.STATUS_CODE_ERROR,
        attributes=_values(span),
        events=[(event.name, _values(event)) for event in span.events],
    )


def _values(holder):
    return {attribute.key: _value(attribute.value) for attribute in holder.attributes}


def _value(value):
    kind = value.WhichOneof("value")
    return list(map(_value, value.array_value.values)) if kind == "array_value" else getattr(value, kind)
