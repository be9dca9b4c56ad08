"""Our spans on their way out, through the OpenTelemetry SDK's sampler, queue and exporters."""

import logging
import os
import threading
from collections.abc import Sequence

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from thinkrelay.telemetry.context import TraceContext, new_id
from thinkrelay.telemetry.tracing import ERROR_TYPE, Span, Tracer, otlp_setting

log = logging.getLogger(__name__)

CLOSING_SECONDS = 3
_KINDS = {kind.name.lower(): kind for kind in trace.SpanKind}
_FLAGS = (trace.TraceFlags(0), trace.TraceFlags(trace.TraceFlags.SAMPLED))
_UNSET, _FAILED = trace.Status(), trace.Status(trace.StatusCode.ERROR)
_NO_STATE = trace.TraceState()


class OtlpTracer(Tracer):
    """It builds finished spans directly: the SDK's live ones lock and check every attribute."""

    def __init__(self, service: str) -> None:
        capture = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").strip().lower()
        self.with_text = capture in ("true", "span_only", "span_and_event")
        limit = SpanLimits().max_events
        self.most_events = 128 if limit is None else limit
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler
        self._resource = _resource(service)
        self._scope = InstrumentationScope("thinkrelay")
        self._queue = BatchSpanProcessor(_exporter())

    def enter(self, parent: TraceContext) -> TraceContext:
        trace_id = parent.trace_id or new_id(128)
        context = trace.set_span_in_context(trace.NonRecordingSpan(_sdk_context(parent, remote=True)))
        sampled = self._sampler.should_sample(context, trace_id, "").decision is Decision.RECORD_AND_SAMPLE
        return TraceContext(trace_id, new_id(64), sampled, recorded=sampled)

    def follow(self, parent: TraceContext) -> TraceContext:
        return TraceContext(parent.trace_id, new_id(64), True, True) if parent.sampled else parent

    def export(self, spans: Sequence[Span]) -> None:
        for span in spans:
            parent = span.parent
            finished = ReadableSpan(
                name=span.name,
                context=_sdk_context(span.context),
                parent=_sdk_context(parent, remote=not parent.recorded) if parent.trace_id else None,
                resource=self._resource,
                attributes=span.attributes,
                events=[Event(name, attributes, int(at * 1e9)) for name, at, attributes in span.events],
                kind=_KINDS[span.kind],
                status=_FAILED if ERROR_TYPE in span.attributes else _UNSET,
                start_time=int(span.start * 1e9),
                end_time=int(span.end * 1e9),
                instrumentation_scope=self._scope,
            )
            self._queue.on_end(finished)

    def close(self) -> None:
        """The SDK would wait 30 s for a collector that hangs."""
        closing = threading.Thread(target=self._queue.shutdown, name="traces-closing", daemon=True)
        closing.start()
        closing.join(CLOSING_SECONDS)
        if closing.is_alive():
            log.warning("the last spans are dropped: the collector took more than %g s", CLOSING_SECONDS)


def _sdk_context(context: TraceContext, remote: bool = False) -> trace.SpanContext:
    return trace.SpanContext(context.trace_id, context.span_id, remote, _FLAGS[context.sampled], _NO_STATE)


def _resource(service: str) -> Resource:
    resource = Resource.create()
    unnamed = str(resource.attributes["service.name"]).startswith("unknown_service")
    return resource.merge(Resource({"service.name": service})) if unnamed else resource


def _exporter() -> SpanExporter:
    on_grpc_port = otlp_setting("ENDPOINT").rstrip("/").endswith(":4317")
    protocol = otlp_setting("PROTOCOL").lower() or ("grpc" if on_grpc_port else "http/protobuf")
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    if protocol != "http/protobuf":
        log.warning("the OTLP protocol %s is not supported, so traces leave by http/protobuf", protocol)
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter()
