"""A remembered turn, and what a prompt has to do with the turns before it."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from thinkrelay.model.tokenize.encoder import NO_START, KnownStart
from thinkrelay.parsers import Closing, ReasoningPrefill
from thinkrelay.router.turns.keys import Hints, Place, TurnKeys

ID_BYTES = 4
_OVERHEAD_BYTES = 1150  # Python needs so much for a turn's objects, and for its entries in the indexes.


class Cause(StrEnum):
    """Why a prompt does not begin with all of its conversation's last turn."""

    EDITED = "edited_turn"  # The client changed that turn, or a message before it.
    TOOLS = "changed_tools"
    SYSTEM = "changed_system_text"
    SETTINGS = "changed_settings"  # The template's variables make it write the past differently.
    THOUGHTS = "dropped_thoughts"  # At a new question the template left them out.
    TEMPLATE = "rewritten_by_template"  # The template wrote the past anew, for any other reason.
    RECOVERED = "recovered_turn"  # Its markup was garbled or cut, so the template wrote it.
    OVERFLOW = "context_overflow"  # The restored thoughts did not fit.
    AMBIGUOUS = "ambiguous_turn"  # Several different turns fit the client's copy.
    FORGOTTEN = "forgotten_turn"  # It has expired, or this router never knew it.


class Departure(NamedTuple):
    cause: Cause
    token: int | None  # This is the first that differs. It is None if the last turn is not known.


@dataclass(frozen=True, slots=True)
class Lineage:
    """How a conversation's prompt stands to its earlier turns. A first prompt has the defaults."""

    parent: str = ""  # The prompt begins with all of this turn: its prompt, and then its output.
    new_from: int = 0  # So many ids are the parent's.
    departure: Departure | None = None  # With one, the parent is not the last turn, or there is none.
    restored_thoughts: int = 0  # The client left out so many, of the parent's and of later turns'.

    @property
    def exact(self) -> bool:
        return bool(self.parent) and self.departure is None


class Output(NamedTuple):
    """What a model wrote in one turn. A helper is told no more of a turn than this."""

    turn: bytes  # This names the turn. Only turns with the same prompt and the same ids share a name.
    ids: bytes
    thought: int  # This is its thought's digest.
    closings: tuple[Closing, ...]
    prefill: ReasoningPrefill
    start: int  # The prompt had so many ids.
    setting: bytes
    garbled: bool  # Its markup had to be recovered, or it was cut short.
    private: bool  # It must not leave this router.
    known_start: KnownStart = NO_START  # The template wrote this much of its prompt in one piece.

    @property
    def end(self) -> int:
        return self.start + len(self.ids) // ID_BYTES


@dataclass(eq=False, slots=True)
class Turn:
    """Its prompt is the first `kept` ids of `base`, and then `new_ids`, so that no id is stored twice."""

    output: Output
    owner: str
    key: bytes
    base: "Turn | None"
    kept: int
    new_ids: bytes
    # These are the digests of the thoughts that its prompt was made with, from the turn of this number on.
    # Those of earlier turns are the base's.
    first_thought: int
    thoughts: bytes
    hints: Hints | None = None  # Only a conversation's last turn needs any.
    used: float = 0
    shared: float = 0  # This is when it was last written to the shared store.

    @property
    def size(self) -> int:
        return len(self.new_ids) + len(self.output.ids) + len(self.thoughts) + _OVERHEAD_BYTES

    def with_bases(self) -> Iterator["Turn"]:
        turn: Turn | None = self
        while turn:
            yield turn
            turn = turn.base

    def ids(self) -> bytes:
        """Its prompt and its output."""
        pieces: list[bytes] = []
        end = self.output.end
        for turn in self.with_bases():
            if end == turn.output.end:
                pieces += turn.output.ids, turn.new_ids
            else:
                pieces.append((turn.new_ids + turn.output.ids)[: (end - turn.kept) * ID_BYTES])
            end = turn.kept
        return b"".join(reversed(pieces))


class Question(NamedTuple):
    """Asks for the turns under these keys whose prompts were made with the thoughts that a client sent."""

    keys: Sequence[bytes]
    thoughts: "array[int]"  # These are by the turns' numbers, and zero agrees with any.


@dataclass(slots=True)
class Recalled:
    """What a helper has made of the remembered turns. The prompt that it returns lacks the parent's ids."""

    parent: bytes
    place: Place | None  # The answer is remembered here. A continued message has no place of its own.
    prompt_digest: bytes
    setting: bytes
    private: bool
    first_thought: int
    thoughts: bytes
    restored_thoughts: int
    last_keys: TurnKeys | None  # These are the keys of the client's last turn, unless that is the parent.
    last_turn: bytes  # This turn fits them, if any does.
    cause: Cause | None  # This is why the prompt may leave it. With None, the keys have to tell.
