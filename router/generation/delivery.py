"""Hands a choice's events to the sink, and remembers how far that has come and what is to be checked."""

from array import array
from collections.abc import Sequence

from thinkrelay.parsers import (
    Arguments,
    CallEnd,
    CallStart,
    Collected,
    Content,
    Finish,
    OutputSpec,
    Reasoning,
    collect,
)
from thinkrelay.router.event_stream import AnswerEvent, Sink, Tokens


class Delivery:
    def __init__(
        self, choice: int, sink: Sink, spec: OutputSpec, hides_reasoning: bool, reported: "array[int] | None"
    ) -> None:
        """`reported` is the choice's growing list of ids, if the client is to be told them."""
        self._reported = reported
        self._choice, self.sink, self.hides_reasoning = choice, sink, hides_reasoning
        self.token_count = 0  # The sink has the events of this many tokens.
        self._holds_finish = spec.strict  # The client must not see a normal finish before the check.
        free_text = spec.response_schema is None and not spec.demands_text
        self._checked_from = None if free_text else 0  # The content is checked from this piece on.
        # Texts are kept without their events, since most of these strings are the vocabulary's own.
        self._content: list[str] = []
        self._arguments: list[list[str]] = []
        self._outline: list[CallStart | CallEnd | Finish] = []

    def write(self, events: Sequence[AnswerEvent], tokens: int) -> None:
        if self.hides_reasoning:
            events = [event for event in events if not isinstance(event, Reasoning)]
        if not events:
            return
        if self._reported is not None:
            events = [Tokens(self._reported[self.token_count : tokens].tolist()), *events]
        self.token_count = tokens
        for event in events:
            if type(event) is Reasoning:
                continue
            if type(event) is Arguments:
                self._arguments[-1].append(event.text)
            elif type(event) is Content:
                self._content.append(event.text)
            elif type(event) is CallStart:
                self._arguments.append([])
                self._outline.append(event)
            elif type(event) is CallEnd or type(event) is Finish:
                self._outline.append(event)
        if self._holds_finish and type(events[-1]) is Finish:
            events = events[:-1]
        if events:
            self.sink.write(self._choice, events)

    def answer(self) -> Collected:
        """The calls and the finish so far, and the content if it is to be checked."""
        answer = collect(self._outline)
        if self._checked_from is not None:
            answer.content = "".join(self._content[self._checked_from :])
        for call, pieces in zip(answer.calls, self._arguments, strict=True):
            call.arguments = "".join(pieces)
        return answer

    def content(self) -> str:
        return "".join(self._content)

    def hold_for_check(self) -> None:
        """Check the content too from here on, and hold the `Finish` back."""
        self._holds_finish = True
        if self._checked_from is None:
            self._checked_from = len(self._content)

    def release_finish(self) -> None:
        """Send the `Finish`, if it was held back for a check."""
        if self._holds_finish:
            self.sink.write(self._choice, self._outline[-1:])

    def retract(self) -> bool:
        """Take all events back, which is possible only while the client has none of them."""
        if retracted := self.sink.retract(self._choice):
            self.token_count, self._content, self._arguments, self._outline = 0, [], [], []
            self._checked_from = None if self._checked_from is None else 0
        return retracted

    def rewind(self, tokens: int) -> None:
        """Note that all events so far came from the first `tokens` tokens."""
        self.token_count = tokens

    def close(self) -> None:
        """The sink refers back to the request, and that cycle would keep the prompt in memory."""
        del self.sink
