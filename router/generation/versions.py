"""Which version of the weights wrote which of a choice's tokens. See docs/agents-and-training.md."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.fleet.worker import Worker


@dataclass(frozen=True, slots=True)
class VersionSpan:
    """These weights wrote the tokens from `start` up to `end`. What the router wrote lies in a span too."""

    version: str
    start: int
    end: int


class VersionLog:
    """Where each version began in one attempt.

    An engine tells that exactly, but only as its leg ends. Until then, the shim's heartbeats stand in.
    """

    __slots__ = ("_first", "_paused_at", "starts")

    def __init__(self, first_position: int) -> None:
        self._first = first_position
        self._paused_at: int | None = None
        self.starts: list[tuple[int, str]] = []

    def observe(self, writer: Worker, position: int) -> None:
        """Note the writer's state, now that the choice has `position` tokens."""
        if not self.starts or self.starts[-1][1] != writer.weight_version:
            # Weights change during a pause, though news of it may come after the first new tokens.
            self.starts.append(
                (position if self._paused_at is None else self._paused_at, writer.weight_version)
            )
        self._paused_at = position if writer.paused else None

    def settle(self, reported: Sequence[wire.WeightVersion]) -> None:
        if reported:
            self.starts = [(self._first + one.start, one.version) for one in reported]


def spans_of(logs: Iterable[VersionLog], tokens: int) -> tuple[VersionSpan, ...]:
    """Join the attempts of a choice that has so many tokens. Those of an unknown version are in no span."""
    starts: list[tuple[int, str]] = []
    for position, version in (start for log in logs for start in log.starts):
        while starts and starts[-1][0] >= position:  # These tokens were taken back and written again.
            starts.pop()
        if not starts or starts[-1][1] != version:
            starts.append((position if starts else 0, version))
    ends = [*(min(position, tokens) for position, _ in starts[1:]), tokens]
    spans = (VersionSpan(version, start, end) for (start, version), end in zip(starts, ends, strict=False))
    return tuple(span for span in spans if span.version and span.start < span.end)
