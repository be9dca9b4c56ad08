"""How far an open request has come. When the request ends, this becomes its record."""

import contextlib
import time
from collections.abc import Iterator

from thinkrelay.diagnostics.allowance import Allowance
from thinkrelay.diagnostics.suspicion import suspicions
from thinkrelay.router.errors import ApiError, internal
from thinkrelay.router.generation.choice import Choice
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.recording_parser import RecordingParser
from thinkrelay.router.records.record import AnswerRecord, ChoiceRecord, RenderRecord, RequestRecord
from thinkrelay.router.request import Caller, RawPrompt, Request
from thinkrelay.telemetry.context import TraceContext


class Progress:
    def __init__(self, caller: Caller) -> None:
        self.caller, self.parent = caller, TraceContext.parse(caller.traceparent)
        self.generation: Generation | None = None
        self.refusal: ApiError | None = None  # A front end sets this if it answers an error with a 200.
        self._began = time.time()
        self._rendering: RenderRecord | None = None

    @contextlib.contextmanager
    def time_rendering(self, request: Request) -> Iterator[None]:
        given, began, failed = request.input, time.time(), False
        try:
            yield
        except Exception:
            failed = True
            raise
        finally:
            raw, effort = (True, None) if isinstance(given, RawPrompt) else (False, given.reasoning_effort)
            self._rendering = RenderRecord(request, raw, effort, began, time.time(), failed)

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
        return RequestRecord(self.caller, self.parent, *times, self._rendering, answer, error, left)


def _answer(generation: Generation) -> AnswerRecord:
    allowance = Allowance()
    choices = tuple(
        _choice(choice, generation.plans[choice.index], allowance) for choice in generation.choices
    )
    return AnswerRecord(generation.plan, generation.usage, choices, fully_checked=not allowance.gave_up)


def _choice(choice: Choice, plan: Plan, allowance: Allowance) -> ChoiceRecord:
    transcript, state = choice.transcript, choice.transcript.state
    return ChoiceRecord(
        index=choice.index,
        prompt_tail=plan.prompt.tail,
        attempts=tuple(choice.attempts),
        ids=transcript.log.ids,
        parsed_tokens=state.tokens,
        finish_reason=transcript.finish_reason,
        decisions=tuple(state.decisions),
        suspicions=suspicions(state.decisions, transcript.delivery.answer(), plan.prompt.spec, allowance),
        native_grammar=type(state.native).__name__ if state.native else "none",
        recording=state if isinstance(state, RecordingParser) else None,
    )
