"""A worker's load in tokens, and what it has cached. Each data-parallel rank has its own of both."""

import time
from array import array
from dataclasses import dataclass
from functools import cached_property

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.prefix_cache import PrefixCache, blocks_of, capacity_of

REQUEST_TOKENS = 128  # A request weighs so much more than its tokens, so that tiny ones spread too.
MOST_PROGRESS, OVERDUE = 0.9, 1.5  # These are shares of a prompt's tokens.
_REMEMBERED_SAMPLES = 64


@dataclass(frozen=True)
class RoutedPrompt:
    ids: "array[int]"
    salt: int = 0  # Engines keep apart the caches of different adapters and cache salts.

    @cached_property
    def blocks(self) -> bytes:
        return blocks_of(self.ids, self.salt)


class RecentMean:
    def __init__(self, value: float = 0) -> None:
        self.value, self._samples = value, 0

    def add(self, sample: int) -> None:
        self._samples = min(self._samples + 1, _REMEMBERED_SAMPLES)
        self.value += (sample - self.value) / self._samples


class UsualRequest:
    """What a request is taken to weigh if only its existence is known, as for one sent past the shim."""

    def __init__(self) -> None:
        self.queued, self.held = RecentMean(REQUEST_TOKENS), RecentMean(REQUEST_TOKENS)


class Rank:
    def __init__(self, number: int, usual: UsualRequest) -> None:
        self.number, self.usual, self.cache = number, usual, PrefixCache()
        self.requests = self.queued = self.held = 0  # These are this router's own.
        self._other_requests = self._other_queued = self._other_held = 0
        self._unweighed = self._unweighed_queued = 0.0
        self._computing, self._began, self._pace = 0, 0.0, 0.0

    @property
    def all_requests(self) -> float:
        return self.requests + self._other_requests + self._unweighed

    @property
    def queued_tokens(self) -> float:
        """The tokens of prompts that the rank has still to compute."""
        unweighed = self._unweighed_queued * self.usual.queued.value
        return max(self.queued + self._other_queued + unweighed - self._progress(), 0)

    @property
    def held_tokens(self) -> float:
        """The prompts and answers of its requests, all of which each step of decoding reads."""
        if not (requests := self.all_requests):  # What was written is known only as of the last heartbeat.
            return 0
        unweighed = self._unweighed * self.usual.held.value
        return self.held + self._other_held + unweighed + requests * REQUEST_TOKENS

    def computed(self, tokens: int) -> None:
        """Take one of this router's prompts out of the queue, and forget the progress last reported."""
        self.queued -= tokens
        self._computing = 0

    def _progress(self) -> float:
        """Estimate how much of the first prompt is done: nothing if it is overdue, since it may be stuck."""
        if not self._computing:
            return 0
        done = self._pace * (time.monotonic() - self._began)
        return 0 if done > OVERDUE * self._computing else min(done, MOST_PROGRESS * self._computing)

    def reported(self, load: wire.RankLoad, unweighed: float, only_prefills: bool) -> None:
        self._other_requests, self._other_held = load.requests, load.held_tokens
        self._other_queued = load.queued_tokens + (load.requests * REQUEST_TOKENS if only_prefills else 0)
        self._unweighed, self._unweighed_queued = unweighed, unweighed if only_prefills else 0
        self._computing, self._pace = load.progress.tokens, load.progress.tokens_a_second
        self._began = time.monotonic() - load.progress.seconds


def updated(ranks: list[Rank], status: wire.Status) -> list[Rank]:
    """Return the ranks with a heartbeat's loads. Requests that no rank accounts for are spread evenly."""
    loads = status.ranks
    if len(ranks) != len(loads):
        ranks = [Rank(number, ranks[0].usual) for number in range(len(loads))]
    unweighed = max(status.load - status.own_load - sum(load.requests for load in loads), 0) / len(loads)
    capacity = capacity_of(status.engine_load)
    for rank, load in zip(ranks, loads, strict=True):
        rank.reported(load, unweighed, status.role == wire.ROLE_PREFILL)
        rank.cache.capacity = capacity
    return ranks
