"""What each of an engine's ranks has to do and has cached. Only its shim sees the work of every router."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.prefix_cache import ASSUMED_TOKENS, PrefixCache

Router = TypeVar("Router")

_TOKEN_BYTES = 4


@dataclass(slots=True)
class Entry:
    """One leg. Its rank is None where the engine chose among several."""

    rank: int | None
    prompt: int
    queued: int  # So many of the prompt's tokens are still to be computed.
    written: int = 0


class Ledger:
    def __init__(self) -> None:
        self._caches = [PrefixCache()]

    def fit(self, load: wire.EngineLoad) -> None:
        if (ranks := load.ranks or 1) != len(self._caches):
            self._caches = [PrefixCache() for _ in range(ranks)]
        for cache in self._caches:
            cache.capacity = load.cache_tokens if load.HasField("cache_tokens") else ASSUMED_TOKENS

    def forget_caches(self) -> None:
        for cache in self._caches:
            cache.clear()

    def enter(self, start: wire.Start) -> Entry:
        """A rank that the engine no longer has is struck from `start`."""
        if start.rank >= len(self._caches):
            start.ClearField("rank")
        tokens = len(start.job.prompt) // _TOKEN_BYTES
        if not start.HasField("rank") and len(self._caches) > 1:
            return Entry(None, tokens, 0)
        cached = self._caches[start.rank].add(start.blocks)
        return Entry(start.rank, tokens, 0 if start.HasField("hand_off") else max(tokens - cached, 0))

    def cached(self) -> Iterator[wire.CachedPrompt]:
        for rank, cache in enumerate(self._caches):
            yield from (wire.CachedPrompt(rank=rank, blocks=blocks) for blocks in cache)

    def loads(self, legs: Mapping[Router, Iterable[Entry]]) -> dict[Router, list[wire.RankLoad]]:
        """For each router, the load on each rank that it does not count itself."""
        sums = {router: self._add_up(entries) for router, entries in legs.items()}
        totals = [
            [sum(column) for column in zip(*rank, strict=True)] for rank in zip(*sums.values(), strict=True)
        ]
        return {
            router: [
                wire.RankLoad(
                    requests=total[0] - own[0],
                    queued_tokens=total[1] - own[1],
                    held_tokens=total[2] - own[2] + total[3],
                )
                for total, own in zip(totals, ranks, strict=True)
            ]
            for router, ranks in sums.items()
        }

    def _add_up(self, entries: Iterable[Entry]) -> list[list[int]]:
        """For each rank: its requests, and their queued, prompt and written tokens."""
        sums = [[0, 0, 0, 0] for _ in self._caches]
        for entry in entries:
            if entry.rank is not None and entry.rank < len(sums):
                row = sums[entry.rank]
                row[0] += 1
                row[1] += entry.queued
                row[2] += entry.prompt
                row[3] += entry.written
        return sums


def shortest_pause(routers: int) -> float:
    """A change of load brings the next heartbeat forward, but each costs a frame for every router."""
    return 0.025 * routers
