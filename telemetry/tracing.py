"""Spans as plain data, written once their work is over."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from thinkrelay.telemetry.context import TraceContext

ERROR_TYPE = "error.type"  # This attribute marks a span as failed.

Attributes = dict[str, str | bool | int | float | Sequence[str] | Sequence[int]]
SpanEvent = tuple[str, float, Attributes]  # An event has a name and a time.


@dataclass(slots=True)
class Span:
    """Times are `time.time()`."""

    name: str
    context: TraceContext
    parent: TraceContext
    start: float
    end: float
    attributes: Attributes
    events: Sequence[SpanEvent] = ()
    kind: Literal["internal", "server", "client"] = "internal"


class Tracer:
    """Records nothing, and lets callers' contexts pass. `otlp.OtlpTracer` is the one that records."""

    with_text = False  # This lets spans hold what users and the model wrote.
    most_events = 0  # This holds for each span.

    def enter(self, parent: TraceContext) -> TraceContext:
        """The context of a request's first span. The sampler decides here, once for the whole request."""
        return parent

    def follow(self, parent: TraceContext) -> TraceContext:
        """The context of a span whose parent has decided."""
        return parent

    def export(self, spans: Sequence[Span]) -> None:
        pass

    def close(self) -> None:
        """Send what is still waiting."""


def relayed(hand_off: dict[str, Any]) -> Attributes:
    """A described hand-off as an event. Token ids are text in another spelling, so they are only counted."""
    return hand_off | {"tokens": len(hand_off["tokens"])}


def otlp_setting(name: str) -> str:
    variables = (f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}")
    return next(filter(None, map(os.environ.get, variables)), "").strip()
