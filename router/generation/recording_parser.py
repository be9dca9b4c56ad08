"""A parser that keeps what it returned. Only a router with captures or the inspector pays for that."""

from array import array
from collections.abc import Sequence

from thinkrelay.parsers import (
    ChoiceState,
    Collected,
    Event,
    Format,
    OutputSpec,
    ReasoningPrefill,
    Vocabulary,
    collect,
)
from thinkrelay.router.event_stream import merged

_LOOSE_EVENTS = 256  # Past this many they are joined, so that a long answer costs little but its text.


class RecordingParser(ChoiceState):
    def __init__(self, format: Format, vocabulary: Vocabulary, prefill: ReasoningPrefill, spec: OutputSpec):
        super().__init__(format, vocabulary, prefill, spec)
        self.cut: bool | None = None
        self.chunk_ends = array("I")
        self._joined: list[Event] = []
        self._loose: list[Event] = []

    def feed(self, ids: Sequence[int]) -> list[Event]:
        events = super().feed(ids)
        self.chunk_ends.append(self.tokens)
        self._loose += events
        if len(self._loose) > _LOOSE_EVENTS:
            self._joined += merged(self._loose)
            self._loose.clear()
        return events

    def finish(self, cut: bool) -> list[Event]:
        events = super().finish(cut)
        self.cut = cut
        self._loose += events
        return events

    def returned(self) -> Collected:
        return collect(self._joined + self._loose)
