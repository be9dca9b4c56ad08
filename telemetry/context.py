"""W3C trace context: where in a trace something stands. It needs no SDK."""

import random
import re
from dataclasses import dataclass

_TRACEPARENT = re.compile(r"(?!ff)([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")
_dice = random.Random()  # Seeding the shared generator must not make ids repeat.


@dataclass(frozen=True, slots=True)
class TraceContext:
    trace_id: int = 0  # Zero means that there is no trace.
    span_id: int = 0
    sampled: bool = False
    recorded: bool = False  # This process will export the span.

    @classmethod
    def parse(cls, traceparent: str) -> "TraceContext":
        """A header that is not valid means no trace, as the standard says."""
        match = _TRACEPARENT.fullmatch(traceparent.strip())
        if not match or (match[1] == "00" and match[5]):
            return NO_TRACE
        trace_id, span_id = int(match[2], 16), int(match[3], 16)
        return cls(trace_id, span_id, bool(int(match[4], 16) & 1)) if trace_id and span_id else NO_TRACE

    @property
    def trace(self) -> str:
        return f"{self.trace_id:032x}" if self.trace_id else ""

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace}-{self.span_id:016x}-{self.sampled:02x}" if self.trace_id else ""

    def child(self) -> "TraceContext":
        """Where nothing is recorded, the context passes through, so that no later span loses its parent."""
        return TraceContext(self.trace_id, new_id(64), True, True) if self.recorded else self


def new_id(bits: int) -> int:
    return _dice.getrandbits(bits) or 1


NO_TRACE = TraceContext()
