"""A choice's tokens and their logprobs, whether or not the parser has read them yet."""

from array import array
from collections.abc import Sequence

from thinkrelay.parsers import Closing, ClosingCause
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.event_stream import Logprob


class TokenLog:
    def __init__(self, with_logprobs: bool) -> None:
        self.ids = array("I")
        self.logprobs: list[Logprob] | None = [] if with_logprobs else None
        self.closings: list[Closing] = []  # The router wrote these tokens, and the model all others.

    @property
    def overruled_end(self) -> int | None:
        """The place of the model's end token, if the router closed its thought and made it go on."""
        return next((one.start - 1 for one in self.closings if one.cause is ClosingCause.TURN_ENDED), None)

    def for_prompt(self) -> "array[int]":
        """The model must not see that it had ended its turn."""
        at = self.overruled_end
        return self.ids if at is None else self.ids[:at] + self.ids[at + 1 :]

    def add_logprobs(self, entries: Sequence[wire.TokenLogprob]) -> None:
        if self.logprobs is not None:
            self.logprobs += [Logprob(0, entry.logprob, entry.SerializeToString()) for entry in entries]

    def add_closing(self, cause: ClosingCause, ids: Sequence[int]) -> None:
        self.closings.append(Closing(cause, len(self.ids), len(self.ids) + len(ids)))
        self.ids.extend(ids)
        self.add_logprobs([wire.TokenLogprob()] * len(ids))

    def truncate(self, count: int) -> None:
        del self.ids[count:]
        self.closings = [closing for closing in self.closings if closing.end <= count]
        if self.logprobs is not None:
            del self.logprobs[count:]
