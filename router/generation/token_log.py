"""A choice's tokens and their logprobs, whether or not the parser has read them yet."""

from array import array
from collections.abc import Sequence

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.event_stream import Logprob


class TokenLog:
    def __init__(self, with_logprobs: bool) -> None:
        self.ids = array("I")
        self.logprobs: list[Logprob] | None = [] if with_logprobs else None
        self.overruled_end: int | None = None  # The turn went on after the end token at this place.

    def for_prompt(self) -> "array[int]":
        """The model must not see that it had ended its turn."""
        at = self.overruled_end
        return self.ids if at is None else self.ids[:at] + self.ids[at + 1 :]

    def add_logprobs(self, entries: Sequence[wire.TokenLogprob]) -> None:
        if self.logprobs is not None:
            self.logprobs += [Logprob(0, entry.logprob, entry.SerializeToString()) for entry in entries]

    def truncate(self, count: int) -> None:
        del self.ids[count:]
        if self.overruled_end is not None and self.overruled_end >= count:
            self.overruled_end = None
        if self.logprobs is not None:
            del self.logprobs[count:]
