"""Hands a choice's events to the sink, and remembers how far that has come and which calls it included."""

from array import array
from collections.abc import Sequence

from thinkrelay.parsers import Arguments, Call, CallEnd, CallStart, Reasoning
from thinkrelay.router.event_stream import AnswerEvent, Sink, Tokens


class Delivery:
    def __init__(self, choice: int, sink: Sink, hides_reasoning: bool, reported: "array[int] | None") -> None:
        """`reported` is the choice's growing list of ids, if the client is to be told them."""
        self._reported = reported
        self._choice, self.sink, self.hides_reasoning = choice, sink, hides_reasoning
        self.tokens = 0  # The sink has the events of this many tokens.
        self.calls: list[Call] = []  # These are the complete ones, whose arguments are checked at the end.
        self._call = CallStart(0, "", "")
        self._pieces: list[str] = []

    def write(self, events: Sequence[AnswerEvent], tokens: int) -> None:
        if self.hides_reasoning:
            events = [event for event in events if not isinstance(event, Reasoning)]
        if not events:
            return
        if self._reported is not None:
            events = [Tokens(self._reported[self.tokens : tokens].tolist()), *events]
        self.tokens = tokens
        self.sink.write(self._choice, events)
        for event in events:
            if type(event) is Arguments:
                self._pieces.append(event.text)
            elif type(event) is CallStart:
                self._call, self._pieces = event, []
            elif type(event) is CallEnd:
                self.calls.append(Call(self._call.id, self._call.name, "".join(self._pieces), True))
                self._pieces = []

    def retract(self) -> bool:
        """Take all events back, which is possible only while the client has none of them."""
        if retracted := self.sink.retract(self._choice):
            self.tokens, self.calls = 0, []
        return retracted

    def rewind(self, tokens: int) -> None:
        """Note that all events so far came from the first `tokens` tokens."""
        self.tokens = tokens

    def close(self) -> None:
        """The sink refers back to the request, and that cycle would keep the prompt in memory."""
        del self.sink
