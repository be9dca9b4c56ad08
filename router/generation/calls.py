"""The calls of a choice, kept as they stream by so that their arguments can be checked at the end."""

from collections.abc import Sequence

from thinkrelay.parsers import Arguments, Call, CallEnd, CallStart
from thinkrelay.router.answer import AnswerEvent


class CallLog:
    def __init__(self) -> None:
        self.complete: list[Call] = []
        self._start = CallStart(0, "", "")
        self._pieces: list[str] = []  # mostly the vocabulary's own strings, so a pointer a token

    def note(self, events: Sequence[AnswerEvent]) -> None:
        for event in events:
            if type(event) is Arguments:
                self._pieces.append(event.text)
            elif type(event) is CallStart:
                self._start, self._pieces = event, []
            elif type(event) is CallEnd:
                self.complete.append(Call(self._start.id, self._start.name, "".join(self._pieces), True))
                self._pieces = []
