"""A shim's part of a trace: one span a leg, between the router's and the engine's."""

import logging
import time

from thinkrelay.engines.protocol import Ending, EngineError
from thinkrelay.relay.handoff import describe, outcome_name, role_name
from thinkrelay.telemetry import logs
from thinkrelay.telemetry.context import TraceContext
from thinkrelay.telemetry.tracing import ERROR_TYPE, Attributes, Span, Tracer, relayed
from thinkrelay.worker.role import Assignment, Role

log = logging.getLogger(__name__)


async def serve_traced(role: Role, tracer: Tracer, leg: Assignment) -> Ending:
    start, began = leg.start, time.time()
    parent = TraceContext.parse(start.traceparent)
    own = tracer.follow(parent)
    start.traceparent = own.traceparent  # The engine's spans go below this one.
    logs.bind(start.job.id.rsplit("-", 3)[0], own)
    outcome = "cancelled"
    try:
        ending = await role.serve(leg)
        outcome = "length" if ending.cut else "stop"
        return ending
    except Exception as error:
        outcome = outcome_name(error.outcome) if isinstance(error, EngineError) else "failed"
        raise
    finally:
        failed = outcome not in ("stop", "length", "cancelled", "aborted")
        fields = {"job": start.job.id, "outcome": outcome}
        log.log(logging.INFO if failed else logging.DEBUG, "leg ended", extra={"fields": fields})
        if own.recorded:
            attributes: Attributes = {
                "thinkrelay.job": start.job.id,
                "thinkrelay.engine": leg.capabilities.engine,
                "thinkrelay.outcome": outcome,
                **({ERROR_TYPE: outcome} if failed else {}),
            }
            name = f"thinkrelay.shim.{role_name(role.kind)}"
            span = Span(name, own, parent, began, time.time(), attributes, kind="server")
            if start.HasField("hand_off") and tracer.most_events:
                span.events = [("thinkrelay.relayed", began, relayed(describe(start.hand_off)))]
            tracer.export([span])
