"""Follows one sequence's thought, so that a grammar can wait for its end."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from thinkrelay.engines.protocol import Task
from thinkrelay.proto import relay_pb2 as wire

_WHITESPACE = " \t\r\n"


@dataclass(frozen=True, slots=True)
class Spellings:
    """What each token writes."""

    by_id: Sequence[bytes]
    added: Collection[int] = ()


class Thought:
    """Markers are matched as strings with a character a byte, however tokens split them.

    A token that counts only by its id stands for one character of its own, which no bytes can spell.
    """

    def __init__(self, task: Task, spellings: Spellings, state: wire.Thinking) -> None:
        self.state = state
        self._spellings = spellings
        self._by_id: set[int] = set()
        # A grammar that spells the thought reads bytes, so there the bytes count.
        if task.require_reasoning or not task.grammar:
            for marker in (task.thought_opener, task.thought_closer):
                self._by_id.update(token for token in marker if len(marker) == 1 or token in spellings.added)
        self._opener = self._spell(task.thought_opener).strip(_WHITESPACE)
        self._closer = self._spell(task.thought_closer)
        tail = self._spell(task.prompt[-max(len(self._opener), len(self._closer), 1) :])
        # How much of each marker is written. The opener's is None once other text has come first.
        self._opening: str | None = _begun(self._opener, tail) if self._opener else None
        self._closing = _begun(self._closer, tail)

    def feed(self, token: int) -> None:
        if self.state == wire.THINKING_CLOSED:
            return
        text = self._spell([token])
        if self.state != wire.THINKING_OPEN and self._opening is not None:
            self._opening = (self._opening + text).lstrip(_WHITESPACE)
            if self._opening.startswith(self._opener):
                self.state = wire.THINKING_OPEN
            elif not self._opener.startswith(self._opening):
                self._opening = None
        if self._closer and self._closer in self._closing + text:
            self.state = wire.THINKING_CLOSED
        self._closing = _begun(self._closer, self._closing + text)

    def take_over(self, token: int, relayed: wire.Thinking) -> None:
        """Feed prefill's token. The relayed state stands, unless the token ends a marker in pieces.

        A shim compares ids, and cannot see that.
        """
        before = self.state
        self.feed(token)
        marker = self._closer if self.state == wire.THINKING_CLOSED else self._opener
        if self.state == before or len(marker) == 1:
            self.state = relayed

    def overshoots(self, token: int) -> bool:
        """Whether the token would complete the closer and write more."""
        return bool(self._closer) and self._closer in (self._closing + self._spell([token]))[:-1]

    def _spell(self, tokens: Sequence[int]) -> str:
        by_id = self._spellings.by_id
        return "".join(chr(256 + t) if t in self._by_id else by_id[t].decode("latin-1") for t in tokens)


def _begun(marker: str, text: str) -> str:
    """The longest proper prefix of the marker that the text ends with."""
    return next((marker[:n] for n in range(len(marker) - 1, 0, -1) if text.endswith(marker[:n])), "")
