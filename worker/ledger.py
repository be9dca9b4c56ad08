"""What each of an engine's ranks has to do and has cached. Only its shim sees the work of every router."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.prefix_cache import PrefixCache, capacity_of, tokens_in

Router = TypeVar("Router")

_TOKEN_BYTES = 4
_PACE_KEPT = 0.95  # With each prompt, the earlier ones keep this share of their weight in the pace.


@dataclass(slots=True, eq=False)
class Entry:
    """One leg. It has no rank where the engine chose among several."""

    rank: "_Rank | None"
    prompt: int
    queued: int = 0  # So many of the prompt's tokens are still to be computed.
    written: int = 0
    blocks: bytes = b""
    cached: int = 0  # The rank had so many of the prompt's tokens before.

    def leave_queue(self, computed: bool) -> None:
        if self.rank and self.queued:
            self.rank.remove(self, computed)
        self.queued = 0


class _Rank:
    """Engines compute prompts in order of arrival, so the time between two ends was spent on the second."""

    def __init__(self, number: int) -> None:
        self.number, self.cache = number, PrefixCache()
        self._queue: dict[Entry, None] = {}
        self._began = self._tokens = self._seconds = 0.0

    def add(self, entry: Entry) -> None:
        if not self._queue:
            self._began = time.monotonic()
        self._queue[entry] = None

    def remove(self, entry: Entry, computed: bool) -> None:
        now = time.monotonic()
        if computed:
            self._tokens = self._tokens * _PACE_KEPT + entry.queued
            self._seconds = self._seconds * _PACE_KEPT + now - self._began
        else:
            self.cache.take_back(entry.blocks, entry.cached)
        if computed or entry is next(iter(self._queue)):
            self._began = now
        del self._queue[entry]

    def progress(self) -> wire.Progress | None:
        if not (self._queue and self._seconds):
            return None
        return wire.Progress(
            tokens=next(iter(self._queue)).queued,
            seconds=time.monotonic() - self._began,
            tokens_a_second=self._tokens / self._seconds,
        )


@dataclass(slots=True)
class _Sum:
    requests: int = 0
    queued: int = 0
    prompts: int = 0
    written: int = 0


class Ledger:
    def __init__(self) -> None:
        self._ranks = [_Rank(0)]

    def fit(self, load: wire.EngineLoad) -> None:
        if (count := load.ranks or 1) != len(self._ranks):
            self._ranks = [_Rank(number) for number in range(count)]
        for rank in self._ranks:
            rank.cache.capacity = capacity_of(load)

    def forget_caches(self) -> None:
        for rank in self._ranks:
            rank.cache.clear()

    def enter(self, start: wire.Start) -> Entry:
        """Count a leg, and strike from `start` a rank that the engine no longer has."""
        if start.rank >= len(self._ranks):
            start.ClearField("rank")
        # The blocks count an image at about its real length, and the job as one token.
        tokens = max(len(start.job.prompt) // _TOKEN_BYTES, tokens_in(start.blocks))
        if not start.HasField("rank") and len(self._ranks) > 1:
            return Entry(None, tokens)
        rank = self._ranks[start.rank]
        entry = Entry(rank, tokens, blocks=start.blocks, cached=rank.cache.add(start.blocks))
        if not start.HasField("hand_off"):
            entry.queued = max(tokens - entry.cached, 1)
            rank.add(entry)
        return entry

    def cached(self) -> Iterator[wire.CachedPrompt]:
        for rank in self._ranks:
            yield from (wire.CachedPrompt(rank=rank.number, blocks=blocks) for blocks in rank.cache)

    def loads(self, legs: Mapping[Router, Collection[Entry]]) -> dict[Router, list[wire.RankLoad]]:
        """Return, for each router, the load on each rank that it does not count itself."""
        totals = self._add_up(entry for entries in legs.values() for entry in entries)
        progress = {rank: rank.progress() for rank in self._ranks}
        return {
            router: [
                wire.RankLoad(
                    requests=totals[rank].requests - own.requests,
                    queued_tokens=totals[rank].queued - own.queued,
                    held_tokens=totals[rank].prompts - own.prompts + totals[rank].written,
                    progress=progress[rank],
                )
                for rank, own in self._add_up(entries).items()
            ]
            for router, entries in legs.items()
        }

    def _add_up(self, entries: Iterable[Entry]) -> dict[_Rank, _Sum]:
        sums = {rank: _Sum() for rank in self._ranks}
        for entry in entries:
            if entry.rank and (total := sums.get(entry.rank)):
                total.requests += 1
                total.queued += entry.queued
                total.prompts += entry.prompt
                total.written += entry.written
        return sums
