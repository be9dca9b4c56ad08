"""The one record of a finished request. Observers see nothing else, and may read it from any thread."""

from collections.abc import Sequence
from dataclasses import dataclass

from thinkrelay.model import Prompt
from thinkrelay.parsers import Closing, Decision
from thinkrelay.router.errors import ApiError
from thinkrelay.router.event_stream import Usage
from thinkrelay.router.generation.attempt import AttemptRecord
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.transcript import RecordingParser, TokenLog
from thinkrelay.router.generation.versions import VersionSpan
from thinkrelay.router.request import Caller, RawPrompt, Request
from thinkrelay.telemetry.context import TraceContext


@dataclass(slots=True)
class RenderRecord:
    request: Request
    began: float
    ended: float
    failed: bool


@dataclass(slots=True)
class ChoiceRecord:
    index: int
    prompt: Prompt
    attempts: Sequence[AttemptRecord]
    ids: Sequence[int]
    closings: Sequence[Closing]  # The router wrote these of the ids.
    weight_versions: Sequence[VersionSpan]  # These cover the parsed ids, if the engines name their weights.
    parsed_tokens: int  # A stop string or a client that left may leave the last ids unread.
    finish_reason: str | None
    decisions: Sequence[Decision]
    suspicions: tuple[str, ...]  # These are keys of `diagnostics.suspicion.REASONS`.
    native_grammar: str
    recording: RecordingParser | None  # It is there only if the plan keeps the output.
    log: TokenLog | None  # It is there only if the turn is recorded as a rollout.

    @property
    def first_token(self) -> float | None:
        return next(filter(None, (attempt.first_token for attempt in self.attempts)), None)


@dataclass(slots=True)
class AnswerRecord:
    plan: Plan
    usage: Usage
    choices: Sequence[ChoiceRecord]
    fully_checked: bool  # This is False if some arguments would have taken too long to check.


@dataclass(slots=True)
class RequestRecord:
    """Times are `time.time()`. A request that is refused early has no rendering and no answer."""

    caller: Caller
    caller_id: str  # The caller's own `X-Request-Id`, made safe. It is empty if there was none.
    body: bytes  # It is empty unless the router keeps requests.
    parent: TraceContext
    began: float
    ended: float
    rendering: RenderRecord | None
    answer: AnswerRecord | None
    error: ApiError | None
    client_left: bool

    @property
    def raw(self) -> bool:
        """Whether the prompt came as text or ids, not as a conversation."""
        return self.rendering is not None and isinstance(self.rendering.request.input, RawPrompt)

    @property
    def ending(self) -> str:
        return self.error.code if self.error else "cancelled" if self.client_left else "ok"

    @property
    def time_to_first_token(self) -> float | None:
        choices = self.answer.choices if self.answer else ()
        first = min(filter(None, (choice.first_token for choice in choices)), default=None)
        return None if first is None else max(first - self.began, 0.0)
