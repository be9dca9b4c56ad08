"""How far an open request has come. When the request ends, this becomes its record."""

import contextlib
import time
from collections.abc import Iterator

from thinkrelay.diagnostics.suspicion import suspicions
from thinkrelay.router.errors import ApiError, internal
from thinkrelay.router.generation.choice import Choice
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.transcript import RecordingParser
from thinkrelay.router.records.record import AnswerRecord, ChoiceRecord, RenderRecord, RequestRecord
from thinkrelay.router.request import Caller, RawPrompt, Request
from thinkrelay.router.served_model import ServedModels
from thinkrelay.schema.allowance import Allowance
from thinkrelay.telemetry.context import TraceContext
from thinkrelay.telemetry.logs import safe_id

_NO_MODELS = ServedModels([])


class Progress:
    def __init__(self, caller: Caller, caller_id: str = "") -> None:
        self.caller_id = safe_id(caller_id)
        self.keeps_body, self.body = False, b""
        self.caller, self.parent = caller, TraceContext.parse(caller.traceparent)
        self.models = _NO_MODELS  # Once its key has passed, it keeps the models that it could then use.
        self.generation: Generation | None = None
        self.refusal: ApiError | None = None  # A front end sets this if it answers an error with a 200.
        self._began = time.time()
        self._rendering: RenderRecord | None = None

    def note_body(self, data: bytes) -> None:
        if self.keeps_body:
            self.body = data

    @contextlib.contextmanager
    def time_rendering(self, request: Request | None, began: float) -> Iterator[None]:
        """The request's preparation ends with this block. A body that could not be decoded is no request."""
        failed = False
        try:
            yield
        except Exception:
            failed = True
            raise
        finally:
            if request:
                self._rendering = RenderRecord(request, began, time.time(), failed)

    def record(self, raised: BaseException | None) -> RequestRecord:
        """`raised` is what left the front end. A stream's error does not, since it goes out as an event."""
        ended, answer, error, left = time.time(), None, self.refusal, False
        if (generation := self.generation) and generation.choices and not generation.running:
            answer, error, left = _answer(generation), generation.error, generation.client_left
        if isinstance(raised, ApiError):
            error = raised
        elif isinstance(raised, Exception) and not isinstance(raised, ConnectionError):
            error = error or internal()
        elif raised and not answer:  # A client that hangs up once it has its answer has cancelled nothing.
            left = True
        times = (self._began, ended)
        given = (self.caller, self.caller_id, self.body, self.parent)
        return RequestRecord(*given, *times, self._rendering, answer, error, left)


def _answer(generation: Generation) -> AnswerRecord:
    allowance = Allowance()
    choices = tuple(_choice(one, generation.plans[one.index], allowance) for one in generation.choices)
    return AnswerRecord(generation.plan, generation.usage, choices, fully_checked=not allowance.gave_up)


def _choice(choice: Choice, plan: Plan, allowance: Allowance) -> ChoiceRecord:
    transcript, state = choice.transcript, choice.transcript.state
    answer = transcript.delivery.answer()
    answer.content = transcript.delivery.content()
    format = None if isinstance(plan.request.input, RawPrompt) else plan.format
    return ChoiceRecord(
        index=choice.index,
        prompt=plan.prompt,
        attempts=tuple(choice.attempts),
        ids=transcript.log.ids,
        closings=tuple(transcript.log.closings),
        weight_versions=choice.weight_versions,
        parsed_tokens=state.tokens,
        finish_reason=choice.finish_reason,
        decisions=tuple(state.decisions),
        suspicions=suspicions(state.decisions, answer, plan.prompt.spec, allowance, format),
        native_grammar=type(state.native).__name__ if state.native else "none",
        recording=state if isinstance(state, RecordingParser) else None,
        log=transcript.log if plan.recorded else None,
    )
