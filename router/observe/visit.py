"""One request from its arrival to its end, as metrics, spans and the log see it."""

from dataclasses import dataclass

from thinkrelay.router.errors import ApiError
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.request import Caller, Request
from thinkrelay.telemetry.context import TraceContext


@dataclass(slots=True)
class Rendering:
    request: Request
    raw: bool  # the prompt came as text or ids, not as a conversation
    effort: str | None
    began: float
    ended: float = 0.0
    failed: bool = False


@dataclass(slots=True)
class Visit:
    """Times are `time.time()`. A request that is refused early has no rendering and no generation."""

    caller: Caller
    parent: TraceContext
    began: float
    ended: float = 0.0
    rendering: Rendering | None = None
    generation: Generation | None = None
    error: ApiError | None = None
    cancelled: bool = False

    @property
    def ending(self) -> str:
        """`ok`, `cancelled` if the client left, or an error's code."""
        return self.error.code if self.error else "cancelled" if self.cancelled else "ok"

    @property
    def time_to_first_token(self) -> float | None:
        choices = self.generation.choices if self.generation else ()
        times = [record.first_token for choice in choices for record in choice.attempts if record.first_token]
        return max(min(times) - self.began, 0.0) if times else None
