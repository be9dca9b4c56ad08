"""An answer as a row of blocks that never overlap, which is how Responses and Messages both send it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

from orjson import dumps

from thinkrelay.parsers import Arguments, CallEnd, CallStart, Content, Finish, Reasoning
from thinkrelay.router.errors import ApiError
from thinkrelay.router.event_stream import AnswerEvent, BrokenCallEnd

Json = dict[str, Any]
Opener = Reasoning | Content | CallStart


class State(Enum):
    NEW = auto()
    BETWEEN = auto()
    THOUGHT = auto()
    TEXT = auto()
    CALL = auto()
    FINISHED = auto()  # The model has ended, and the last event is still to be written.
    ENDED = auto()
    FAILED = auto()


class Closing(Enum):
    """Why a block is over. Clients run a call that looks closed, so only a whole one may look so."""

    WHOLE = auto()
    CUT = auto()
    BROKEN = auto()  # The model ended the call, but its arguments are not JSON.


_BLOCKS = {State.THOUGHT: Reasoning, State.TEXT: Content, State.CALL: Arguments}  # Each grows by this event.
_MAY_FOLLOW = {
    State.NEW: {State.BETWEEN},
    State.BETWEEN: {*_BLOCKS, State.FINISHED, State.FAILED},
    **{block: {State.BETWEEN, State.FAILED} for block in _BLOCKS},
    State.FINISHED: {State.ENDED, State.FAILED},
    State.ENDED: set(),
    State.FAILED: set(),
}


class OutOfOrder(RuntimeError):
    pass


class BlockStream(ABC):
    """Owns the order of a stream. A subclass says only how its API spells each step."""

    def __init__(self) -> None:
        self.state = State.NEW
        self.index = -1  # This numbers the latest block.
        self._grows_by: type | None = None

    def start(self) -> bytes:
        if self.state is not State.NEW:
            raise OutOfOrder("the stream has already started")
        self._move(State.BETWEEN)
        return self._started()

    def events(self, choice: int, events: Sequence[AnswerEvent]) -> bytes:
        data = b""
        for event in events:
            if type(event) is self._grows_by:
                data += self._grown(event.text)  # type: ignore[union-attr]
            else:
                data += self._turn(event)
        return data

    def end(self) -> bytes:
        self._move(State.ENDED)
        return self._ended(self._finish)

    def error(self, error: ApiError) -> bytes:
        """An open block is left open: closing a call would tell the client to run it."""
        in_block = self.in_block
        self._move(State.FAILED)
        return self._failed(error, in_block)

    @property
    def in_block(self) -> bool:
        return self.state in _BLOCKS

    def _turn(self, event: AnswerEvent) -> bytes:
        match event:
            case Reasoning(text):
                return self._open(State.THOUGHT, event) + self._grown(text)
            case Content(text):
                return self._open(State.TEXT, event) + self._grown(text)
            case CallStart():
                return self._open(State.CALL, event)
            case CallEnd() if self.state is State.CALL:
                return self._close(Closing.WHOLE)
            case BrokenCallEnd() if self.state is State.CALL:
                return self._close(Closing.BROKEN)
            case Finish():
                cut = event.reason == "length" or self.state is State.CALL
                data = self._close(Closing.CUT if cut else Closing.WHOLE)
                self._move(State.FINISHED)
                self._finish = event
                return data
        raise OutOfOrder(f"{type(event).__name__} cannot come in {self.state.name}")

    def _open(self, block: State, opener: Opener) -> bytes:
        data = self._close(Closing.CUT if self.state is State.CALL else Closing.WHOLE)
        self._move(block)
        self.index += 1
        return data + self._opened(opener)

    def _close(self, closing: Closing) -> bytes:
        if not self.in_block:
            return b""
        data = self._closed(closing)
        self._move(State.BETWEEN)
        return data

    def _move(self, state: State) -> None:
        if state not in _MAY_FOLLOW[self.state]:
            raise OutOfOrder(f"{state.name} cannot follow {self.state.name}")
        self.state, self._grows_by = state, _BLOCKS.get(state)

    @abstractmethod
    def _started(self) -> bytes: ...
    @abstractmethod
    def _opened(self, opener: Opener) -> bytes: ...
    @abstractmethod
    def _grown(self, text: str) -> bytes: ...
    @abstractmethod
    def _closed(self, closing: Closing) -> bytes: ...
    @abstractmethod
    def _ended(self, finish: Finish) -> bytes: ...
    @abstractmethod
    def _failed(self, error: ApiError, in_block: bool) -> bytes: ...


def named_event(kind: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), dumps({"type": kind, **fields}))
