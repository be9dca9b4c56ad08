"""A shim's part of a trace: one span a leg, between the router's and the engine's."""

import logging
import time

from thinkrelay.engines.protocol import Ending, EngineError
from thinkrelay.relay.handoff import describe, outcome_name, role_name
from thinkrelay.telemetry import logs, names
from thinkrelay.telemetry.context import TraceContext
from thinkrelay.telemetry.tracing import Attributes, Span, Tracer, relayed
from thinkrelay.worker.role import Assignment, Role

log = logging.getLogger(__name__)


class TracedRole:
    def __init__(self, role: Role, tracer: Tracer) -> None:
        self.kind, self._role, self._tracer = role.kind, role, tracer

    async def serve(self, leg: Assignment) -> Ending:
        start, began = leg.start, time.time()
        parent = TraceContext.parse(start.traceparent)
        own = self._tracer.follow(parent)
        start.traceparent = own.traceparent  # the engine's spans go below this one
        logs.bind(start.job.id.rsplit("-", 3)[0], own)
        outcome = "cancelled"
        try:
            ending = await self._role.serve(leg)
            outcome = "length" if ending.cut else "stop"
            return ending
        except Exception as error:
            outcome = outcome_name(error.outcome) if isinstance(error, EngineError) else "failed"
            raise
        finally:
            failed = outcome not in ("stop", "length", "cancelled")
            fields = {"job": start.job.id, "outcome": outcome}
            log.log(logging.INFO if failed else logging.DEBUG, "leg ended", extra={"fields": fields})
            if own.recorded:
                name, attributes = (
                    f"thinkrelay.shim.{role_name(self.kind)}",
                    _attributes(leg, outcome, failed),
                )
                span = Span(name, own, parent, began, time.time(), attributes, kind="server")
                if start.HasField("hand_off") and self._tracer.most_events:
                    span.events = [("thinkrelay.relayed", began, relayed(describe(start.hand_off)))]
                self._tracer.export([span])


def _attributes(leg: Assignment, outcome: str, failed: bool) -> Attributes:
    return {
        "thinkrelay.job": leg.start.job.id,
        "thinkrelay.engine": leg.capabilities.engine,
        "thinkrelay.outcome": outcome,
        **({names.ERROR_TYPE: outcome} if failed else {}),
    }
