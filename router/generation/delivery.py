"""Hands a choice's events to the sink, and remembers how far that has come and what is to be checked."""

from array import array
from collections.abc import Sequence

from thinkrelay.parsers import (
    Arguments,
    Call,
    CallEnd,
    CallStart,
    Collected,
    Content,
    Finish,
    Reasoning,
)
from thinkrelay.parsers.demands import is_json
from thinkrelay.router.event_stream import AnswerEvent, BrokenCallEnd, Sink, Tokens
from thinkrelay.router.generation.answer_check import AnswerCheck
from thinkrelay.router.generation.call_gate import CallGate


class Delivery:
    def __init__(
        self,
        choice: int,
        sink: Sink,
        check: AnswerCheck,
        hides_reasoning: bool,
        reported: "array[int] | None",
    ) -> None:
        """`reported` is the choice's growing list of ids, if the client is to be told them."""
        self._reported, self._reported_count = reported, 0
        self._choice, self.sink, self._check, self.hides_reasoning = choice, sink, check, hides_reasoning
        spec = check.spec
        self.token_count = 0  # The sink or the gate has the events of this many tokens.
        free_text = spec.response_schema is None and not spec.demands_text
        self._checked_from = None if free_text else 0  # The content is checked from this piece on.
        # Texts are kept without their events, since most of these strings are the vocabulary's own.
        self._thought: list[str] = []
        self._content: list[str] = []
        self._arguments: list[str] = []  # These are the pieces that the last call has not been given yet.
        self._calls: list[Call] = []
        self._broken_calls: set[int] = set()
        self._finish: Finish | None = None
        self._gate = CallGate(check, self._calls, self._send) if spec.strict else None

    def write(self, events: Sequence[AnswerEvent], tokens: int) -> None:
        if self.hides_reasoning:
            self._thought += [event.text for event in events if isinstance(event, Reasoning)]
            events = [event for event in events if not isinstance(event, Reasoning)]
        if not events:
            return
        self.token_count = tokens
        broken = False
        for event in events:
            if type(event) is Reasoning:
                self._thought.append(event.text)
            elif type(event) is Arguments:
                self._arguments.append(event.text)
            elif type(event) is Content:
                self._content.append(event.text)
            elif isinstance(event, CallStart | CallEnd | Finish):
                self._note(event)
                broken = broken or (type(event) is CallEnd and event.index in self._broken_calls)
        if broken:
            events = [self._marked_if_broken(event) for event in events]
        if self._gate:
            self._gate.write(events)
        elif self._reported is None:
            self.sink.write(self._choice, events)
        else:
            self._send(events)

    def _note(self, event: CallStart | CallEnd | Finish) -> None:
        self._join_arguments()
        if isinstance(event, CallStart):
            self._calls.append(Call(event.id, event.name))
        elif isinstance(event, CallEnd):
            self._calls[-1].complete = True
            if not is_json(self._calls[-1].arguments):
                self._broken_calls.add(event.index)
        else:
            self._finish = event

    def _join_arguments(self) -> None:
        if self._arguments:
            self._calls[-1].arguments += "".join(self._arguments)
            self._arguments.clear()

    def _marked_if_broken(self, event: AnswerEvent) -> AnswerEvent:
        broken = type(event) is CallEnd and event.index in self._broken_calls
        return BrokenCallEnd() if broken else event

    def _send(self, events: Sequence[AnswerEvent]) -> None:
        if events and self._reported is not None:
            events = [Tokens(self._reported[self._reported_count : self.token_count].tolist()), *events]
            self._reported_count = self.token_count
        if events:
            self.sink.write(self._choice, events)

    def answer(self) -> Collected:
        """Return the calls and the finish so far, and the content if it is to be checked."""
        self._join_arguments()
        answer = Collected(calls=list(self._calls))
        if self._finish:
            answer.finish_reason, answer.stop_string = self._finish.reason, self._finish.stop_string
        if self._checked_from is not None:
            answer.content = "".join(self._content[self._checked_from :])
        return answer

    def thought(self) -> str:
        """Return the reasoning, even if it is hidden from the client."""
        return "".join(self._thought)

    def content(self) -> str:
        return "".join(self._content)

    def hold_for_check(self) -> None:
        """Check the content too from here on, and hold back the end of any call, and the `Finish`."""
        self._gate = self._gate or CallGate(self._check, self._calls, self._send)
        self._gate.hold_every_call()
        if self._checked_from is None:
            self._checked_from = len(self._content)

    def release_finish(self) -> None:
        """Send the `Finish` and all else that was held back for the check of the whole answer."""
        if self._gate:
            self._gate.open()

    def retract(self) -> bool:
        """Take all events back, which is possible only while the client has none of them."""
        if retracted := self.sink.retract(self._choice):
            self.token_count, self._reported_count, self._finish = 0, 0, None
            for kept in (self._thought, self._content, self._arguments, self._calls, self._broken_calls):
                kept.clear()
            if self._gate:
                self._gate.clear()
            self._checked_from = None if self._checked_from is None else 0
        return retracted

    def close(self) -> None:
        """Let go of the sink, which refers back to the request and would keep its prompt in memory."""
        if self._gate:
            self._gate.clear()
        self._gate = None
        del self.sink
