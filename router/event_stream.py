"""The one event stream that every API translates from, and a whole answer as that stream collected."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Protocol, TypeVar

from thinkrelay.parsers import Arguments, Collected, Content, Event, Reasoning, collect
from thinkrelay.proto import relay_pb2 as wire


@dataclass(slots=True)
class Logprob:
    """One token of the answer. It comes before the events that the token caused."""

    token: int
    logprob: float
    reported: bytes  # This is the link's entry. As objects, its alternatives would take ten times the memory.

    def top(self) -> tuple[list[int], list[float]]:
        """Return the likeliest tokens, and as many logprobs."""
        entry = wire.TokenLogprob.FromString(self.reported)
        tokens, logprobs = entry.top_tokens[:], entry.top_logprobs[:]
        return tokens[: len(logprobs)], logprobs[: len(tokens)]

    @classmethod
    def of(cls, token: int, entry: wire.TokenLogprob) -> "Logprob":
        return cls(token, entry.logprob, entry.SerializeToString())

    @property
    def alternatives(self) -> list[tuple[int, float]]:
        return list(zip(*self.top(), strict=True))


@dataclass(slots=True)
class Tokens:
    """The ids since the last such event. It comes first in every write, if the request reports tokens."""

    ids: list[int]


@dataclass(slots=True)
class BrokenCallEnd:
    """Takes the place of `CallEnd` if the call's arguments are not JSON. Such a call is not complete."""


AnswerEvent = Event | Logprob | Tokens | BrokenCallEnd
SomeEvent = TypeVar("SomeEvent", bound=AnswerEvent)


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int  # These are counted in the prompt's too.
    completion_tokens: int
    reasoning_tokens: int  # These are counted in the completion's too.


class Sink(Protocol):
    """Where an answer goes. `begin` and `write` run on the link's reader, so they never wait."""

    @property
    def congested(self) -> bool:
        """The client reads too slowly: tokens wait as ids until `drained` returns."""

    async def drained(self) -> None: ...

    def begin(self) -> None:
        """A worker has written a first token. This may be called again."""

    def write(self, choice: int, events: Sequence[AnswerEvent]) -> None: ...

    def retract(self, choice: int) -> bool:
        """Forget a choice's events, if the client has not been given them."""


class Collector:
    """The sink of a whole answer."""

    congested = False

    def __init__(self, n: int) -> None:
        self._events: list[list[AnswerEvent]] = [[] for _ in range(n)]

    async def drained(self) -> None:
        pass

    def begin(self) -> None:
        pass

    def write(self, choice: int, events: Sequence[AnswerEvent]) -> None:
        self._events[choice] += events

    def retract(self, choice: int) -> bool:
        self._events[choice].clear()
        return True

    def events(self, choice: int) -> list[AnswerEvent]:
        return self._events[choice]

    def take(self, choice: int) -> list[AnswerEvent]:
        """Return the events so far, and forget them."""
        events, self._events[choice] = self._events[choice], []
        return events

    def message(self, choice: int) -> Collected:
        return collect([event for event in self._events[choice] if isinstance(event, Event)])

    def logprobs(self, choice: int) -> list[Logprob]:
        return [event for event in self._events[choice] if isinstance(event, Logprob)]

    def token_ids(self, choice: int) -> list[int]:
        return [id for event in self._events[choice] if isinstance(event, Tokens) for id in event.ids]


def merged(events: Sequence[SomeEvent]) -> Iterator[SomeEvent]:
    """The same events, with neighbouring pieces of one text joined."""
    for kind, group in groupby(events, type):
        run: list[Any] = list(group)
        if kind in (Reasoning, Content, Arguments):
            yield replace(run[0], text="".join([event.text for event in run]))
        else:
            yield from run
