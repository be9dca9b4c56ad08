"""What Responses and Messages share in reading a conversation that comes as items or blocks."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, field

from thinkrelay.model import Message, PastCall

_SEAL = "tr1."  # This gives a sealed thought's version.


@dataclass(slots=True)
class AssistantTurn:
    thoughts: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    calls: list[PastCall] = field(default_factory=list)


class History:
    """Gathers an assistant's neighbouring thoughts, texts and calls into the one turn that they were."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self.turn = AssistantTurn()

    def add(self, message: Message) -> None:
        self.end_turn()
        self._messages.append(message)

    def end_turn(self) -> None:
        turn = self.turn
        if turn.thoughts or turn.texts or turn.calls:
            thought = joined(turn.thoughts)
            self._messages.append(Message("assistant", "".join(turn.texts), thought, tuple(turn.calls)))
            self.turn = AssistantTurn()

    def messages(self) -> list[Message]:
        self.end_turn()
        return self._messages


def joined(parts: Iterable[str]) -> str:
    """Join with a newline where two parts would otherwise run into one word."""
    pieces: list[str] = []
    for part in filter(None, parts):
        if pieces and not (pieces[-1][-1].isspace() or part[0].isspace()):
            pieces.append("\n")
        pieces.append(part)
    return "".join(pieces)


def left_out(kind: str) -> str:
    """Stands for media in a tool's result. A refusal would end the session, since agents resend it."""
    return f"[{kind} left out: this model reads only text]"


def seal(thought: str) -> str:
    """A thought as an opaque value that any router can read back. Encoded, not encrypted."""
    return _SEAL + base64.b64encode(thought.encode()).decode()


def unseal(value: str | None) -> str:
    """Return no text for a value that another provider made."""
    if not value or not value.startswith(_SEAL):
        return ""
    try:
        return base64.b64decode(value.removeprefix(_SEAL), validate=True).decode()
    except ValueError:
        return ""
