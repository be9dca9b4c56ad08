"""Keeps what each choice's parser handed to the client. Only a router with captures or the inspector does."""

import dataclasses
from array import array
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from thinkrelay.parsers import Arguments, ChoiceState, Collected, Content, Event, Reasoning, collect
from thinkrelay.relay import handoff
from thinkrelay.router.generation.attempt import AttemptRecord
from thinkrelay.router.generation.choice import Choice
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.pipeline import Pipeline
from thinkrelay.router.request import Request
from thinkrelay.telemetry.capture import Attempt, Capture, Origin, parser_inputs
from thinkrelay.telemetry.suspicion import suspicions

_LOOSE_EVENTS = 256  # then they are joined, so that a long answer costs its text and little more


class RecordingState(ChoiceState):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.format, plan.model.vocabulary, plan.prompt.prefill, plan.prompt.spec)
        self.cut: bool | None = None
        self.chunk_ends = array("I")
        self._joined: list[Event] = []
        self._loose: list[Event] = []

    def feed(self, ids: Sequence[int]) -> list[Event]:
        events = super().feed(ids)
        self.chunk_ends.append(self.tokens)
        self._loose += events
        if len(self._loose) > _LOOSE_EVENTS:
            self._joined += _joined(self._loose)
            self._loose.clear()
        return events

    def finish(self, cut: bool) -> list[Event]:
        events = super().finish(cut)
        self.cut = cut
        self._loose += events
        return events

    def returned(self) -> Collected:
        return collect(self._joined + self._loose)


def _joined(events: list[Event]) -> Iterator[Event]:
    for kind, group in groupby(events, type):
        run: list[Any] = list(group)
        if kind in (Reasoning, Content, Arguments):
            yield dataclasses.replace(run[0], text="".join([event.text for event in run]))
        else:
            yield from run


class _RecordingPlan(Plan):
    def new_state(self) -> ChoiceState:
        return RecordingState(self)


class RecordingPipeline(Pipeline):
    async def plan(self, request: Request) -> Plan:
        plan = await super().plan(request)
        return _RecordingPlan(**{field.name: getattr(plan, field.name) for field in dataclasses.fields(plan)})


def is_suspicious(generation: Generation, choice: Choice) -> bool:
    state = _state(choice)
    return bool(suspicions(state.decisions, state.returned().calls, generation.plan.prompt.spec.tools))


def capture_of(generation: Generation, choice: Choice) -> Capture:
    """Of a generation that has ended, so any thread may call it."""
    plan, request, state = generation.plan, generation.request, _state(choice)
    returned = state.returned()
    if not request.include_reasoning:
        returned.reasoning = ""
    return Capture(
        model=plan.model.name,
        request=_origin(generation, choice),
        suspicious=list(suspicions(state.decisions, returned.calls, plan.prompt.spec.tools)),
        returned=returned,
        decisions=state.decisions,
        prompt_tail=plan.prompt.tail,
        prefill=plan.prompt.prefill,
        spec=plan.prompt.spec,
        include_reasoning=request.include_reasoning,
        engine_defers=state.engine_defers,
        thinking_budget=state.thinking_budget,
        cut=state.cut,
        chunk_ends=state.chunk_ends.tolist(),
        **parser_inputs(plan.format, plan.model.vocabulary, choice.transcript.ids[: state.tokens]),
    )


def _state(choice: Choice) -> RecordingState:
    state = choice.transcript.state
    assert isinstance(state, RecordingState)
    return state


def _origin(generation: Generation, choice: Choice) -> Origin:
    request = generation.request
    queued = [record.queued for one in generation.choices for record in one.attempts]
    began = min(queued, default=datetime.now(UTC).timestamp())
    return Origin(
        id=request.caller.id,
        choice=choice.index,
        time=datetime.fromtimestamp(began, UTC),
        api=request.caller.api,
        streamed=request.stream,
        prompt_tokens=len(generation.plan.prompt.ids),
        error=generation.error.code if generation.error else "client_left" if generation.cancelled else None,
        attempts=[_attempt(record, began) for record in choice.attempts],
    )


def _attempt(record: AttemptRecord, began: float) -> Attempt:
    moments = ("queued", "started", "handed_off", "first_token", "ended")
    times: dict[str, Any] = {
        name: round(time - began, 6) for name in moments if (time := getattr(record, name))
    }
    return Attempt(
        prefill=record.pair.prefill.address if record.pair.prefill else None,
        decode=record.pair.decode.address,
        position=record.first_position,
        outcome=record.outcome,
        message=record.message,
        hand_off=None if record.hand_off is None else handoff.describe(record.hand_off),
        **times,
    )
