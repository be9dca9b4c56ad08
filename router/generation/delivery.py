"""Hands a choice's events to the sink, and remembers how far that has come and what is to be checked."""

from array import array
from collections.abc import Sequence
from typing import Any

from thinkrelay.parsers import Collected, Content, Finish, OutputSpec, Reasoning, collect
from thinkrelay.router.event_stream import AnswerEvent, Logprob, Sink, Tokens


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
        self._unchecked = {Reasoning, Logprob, Tokens, *([Content] if free_text else [])}
        self._kept: list[Any] = []
        self._content: list[str] = []  # Most of these strings are the vocabulary's own.

    def write(self, events: Sequence[AnswerEvent], tokens: int) -> None:
        if self.hides_reasoning:
            events = [event for event in events if not isinstance(event, Reasoning)]
        if not events:
            return
        if self._reported is not None:
            events = [Tokens(self._reported[self.token_count : tokens].tolist()), *events]
        self.token_count = tokens
        for event in events:
            if type(event) is Content:
                self._content.append(event.text)
            if type(event) not in self._unchecked:
                self._kept.append(event)
        if self._holds_finish and type(events[-1]) is Finish:
            events = events[:-1]
        if events:
            self.sink.write(self._choice, events)

    def answer(self) -> Collected:
        """The calls and the finish so far, and the content if it is to be checked."""
        return collect(self._kept)

    def content(self) -> str:
        return "".join(self._content)

    def hold_for_check(self) -> None:
        """Keep the content too from here on, and hold the `Finish` back."""
        self._holds_finish = True
        self._unchecked.discard(Content)

    def release_finish(self) -> None:
        """Send the `Finish`, if it was held back for a check."""
        if self._holds_finish:
            self.sink.write(self._choice, self._kept[-1:])

    def retract(self) -> bool:
        """Take all events back, which is possible only while the client has none of them."""
        if retracted := self.sink.retract(self._choice):
            self.token_count, self._kept, self._content = 0, [], []
        return retracted

    def rewind(self, tokens: int) -> None:
        """Note that all events so far came from the first `tokens` tokens."""
        self.token_count = tokens

    def close(self) -> None:
        """The sink refers back to the request, and that cycle would keep the prompt in memory."""
        del self.sink
