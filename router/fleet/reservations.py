"""One choice's claim on its workers, which counts as their load until it is released."""

from typing import NamedTuple

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.link import Leg
from thinkrelay.router.fleet.ranks import REQUEST_TOKENS, Rank, RoutedPrompt
from thinkrelay.router.fleet.worker import Worker


class Route(NamedTuple):
    worker: Worker
    rank: Rank | None = None  # Without one, the engine chooses.
    tracks_cache: bool = False  # The rank's cache is estimated, so the prompt is to be entered there.


class Reservation:
    """One leg's claim on a worker. `tokens` counts the prompt and what a resumed choice has written."""

    __slots__ = ("_blocks", "_cached", "_held", "_queued", "_rank", "route", "worker")

    def __init__(self, route: Route, prompt: RoutedPrompt, tokens: int, computes: bool) -> None:
        self.route, self.worker = route, route.worker
        ranks = self.worker.ranks
        self._rank = rank = route.rank or min(ranks, key=lambda rank: rank.held)
        self._blocks = prompt.blocks if route.tracks_cache else b""
        self._cached = rank.cache.add(self._blocks)
        self._queued, self._held = tokens - self._cached + REQUEST_TOKENS if computes else 0, tokens
        if computes:
            rank.usual.queued.add(self._queued)
            rank.usual.held.add(tokens)
        self.worker.active += 1
        rank.requests += 1
        rank.queued += self._queued
        rank.held += tokens

    def start(self, start: wire.Start, leg: Leg) -> None:
        """Begin the leg. Its shim is told which rank is to run it, and what that will then have cached."""
        if self.route.rank and len(self.worker.ranks) > 1:
            start.rank = self._rank.number
        start.blocks = self._blocks
        self.worker.link.start(start, leg)

    def prompt_computed(self) -> None:
        if self._queued:
            self._rank.computed(self._queued)
            self._queued = 0

    def prompt_given_up(self) -> None:
        """Take the prompt out of the cache's estimate, or it would seem to cost nothing if sent again."""
        self._rank.cache.take_back(self._blocks, self._cached)

    def end(self) -> None:
        self.prompt_computed()
        self.worker.active -= 1
        self._rank.requests -= 1
        self._rank.held -= self._held


class Pair:
    """The workers of one attempt. The first computes the prompt and the last writes, and they may be one."""

    __slots__ = ("decode", "prefill", "reservations", "workers")

    def __init__(self, reservations: tuple[Reservation, ...]) -> None:
        self.reservations = reservations
        self.workers = workers = tuple([reservation.worker for reservation in reservations])
        self.prefill, self.decode = workers[0] if len(workers) > 1 else None, workers[-1]
