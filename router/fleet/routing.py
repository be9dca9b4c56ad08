"""Choosing workers: a prompt goes where it will be done soonest, and its answer where least is held."""

import hashlib
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.link import shortest_pause
from thinkrelay.router.fleet.ranks import REQUEST_TOKENS, Rank, RecentMean, RoutedPrompt
from thinkrelay.router.fleet.reservations import Route
from thinkrelay.router.fleet.worker import Worker

# Computing a token again also delays all who come later, so it counts for more than waiting behind one.
UNCACHED_WEIGHT = 3
HELD_WEIGHT = 0.25  # A plain worker also writes the answer, which its other answers slow down.

# A decode worker takes a prompt itself only if it is not much busier than the idlest, nor behind on prompts.
BUSIER_FACTOR, BUSIER_TOKENS = 1.5, 32_768
MOST_QUEUED_PROMPTS = 4


def stable_hash(text: str | bytes) -> int:
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())


class Routing(Protocol):
    def choose(self, workers: Sequence[Worker], conversation: int, prompt: RoutedPrompt) -> Route:
        """Choose the prefill or plain worker that is to compute the prompt."""


class RoundRobin:
    def __init__(self) -> None:
        self._turns = itertools.count()

    def choose(self, workers: Sequence[Worker], conversation: int, prompt: RoutedPrompt) -> Route:
        return Route(workers[next(self._turns) % len(workers)])


class CostRouting:
    def __init__(self) -> None:
        self._unseen = UnseenLoad()

    def choose(self, workers: Sequence[Worker], conversation: int, prompt: RoutedPrompt) -> Route:
        """Choose the cheapest rank. All routers break a conversation's ties alike, by rendezvous hashing."""
        cheapest = _cheapest(workers, prompt, self._unseen.guess(workers))
        worker = max(cheapest, key=lambda worker: stable_hash(f"{conversation}@{worker.address}"))
        self._unseen.placed(len(prompt.ids))
        return Route(worker, cheapest[worker][conversation % len(cheapest[worker])], tracks_cache=True)


ROUTINGS: dict[str, Callable[[], Routing]] = {"cost": CostRouting, "round-robin": RoundRobin}


class UnseenLoad:
    """In a burst, routers would all pick the same idle ranks before a heartbeat tells them of each other.

    So the ranks are dealt out among the routers. Each takes it that the others have just sent their own
    ranks as much as it usually has placed itself in so short a time, up to one request. Without bursts,
    that is nothing.
    """

    def __init__(self) -> None:
        self._usual, self._placed, self._since = RecentMean(), 0, 0.0

    def guess(self, workers: Sequence[Worker]) -> dict[Rank, float]:
        """Estimate the tokens just sent to other routers' ranks. Call it once a prompt, before `placed`."""
        best_informed = max(workers, key=lambda worker: worker.routers)
        routers, own, now = best_informed.routers, best_informed.router_index, time.monotonic()
        if routers < 2:
            return {}
        ranks = [
            rank for worker in sorted(workers, key=lambda worker: worker.address) for rank in worker.ranks
        ]
        if now - self._since > shortest_pause(routers):
            self._placed, self._since = 0, now
        self._usual.add(min(self._placed, sum(rank.queued for rank in ranks)))
        tokens, shares = min(self._usual.value, ranks[0].usual.queued.value), min(routers, len(ranks))
        return {rank: tokens for place, rank in enumerate(ranks) if place % shares != own % shares}

    def placed(self, tokens: int) -> None:
        self._placed += tokens


def _cheapest(
    workers: Sequence[Worker], prompt: RoutedPrompt, unseen: Mapping[Rank, float]
) -> dict[Worker, list[Rank]]:
    """Find the ranks that tie for the least cost."""
    tokens, blocks = len(prompt.ids), prompt.blocks
    cheapest: dict[Worker, list[Rank]] = {}
    least = float("inf")
    for worker in workers:
        for rank in _with_room(worker):
            waiting = rank.queued_tokens + unseen.get(rank, 0)
            if worker.role == wire.ROLE_PLAIN:
                waiting += HELD_WEIGHT * rank.held_tokens
            if waiting > least:
                continue
            cost = round(waiting) + UNCACHED_WEIGHT * (tokens - rank.cache.cached_tokens(blocks))
            if cost < least:
                least, cheapest = cost, {}
            if cost == least:
                cheapest.setdefault(worker, []).append(rank)
    return cheapest


def lightest(writers: Sequence[Worker]) -> tuple[Worker, Rank]:
    """Find the first of the ranks that hold the fewest tokens."""
    ranks = ((worker, rank) for worker in writers for rank in _with_room(worker))
    return min(ranks, key=lambda one: one[1].held_tokens)


def _with_room(worker: Worker) -> list[Rank]:
    """List the ranks that can run another request, or else all. A full one may hold the fewest tokens."""
    ranks, most = worker.ranks, worker.capabilities.max_running
    if len(ranks) == 1 or not most:
        return ranks
    return [rank for rank in ranks if rank.all_requests < most / len(ranks)] or ranks


class PrefillSkipping:
    """Finds a decode worker that lacks so little of a prompt that a hand-off is not worth its cost."""

    def __init__(self, below_tokens: int) -> None:
        self._below = below_tokens

    def route(
        self, writers: Sequence[Worker], least_held: float, prompt: RoutedPrompt, tokens: int
    ) -> Route | None:
        able = [
            (worker, rank)
            for worker in writers
            if worker.role == wire.ROLE_DECODE and worker.capabilities.decodes_alone
            for rank in _with_room(worker)
            if rank.held_tokens <= BUSIER_FACTOR * least_held + BUSIER_TOKENS
            and rank.queued_tokens <= MOST_QUEUED_PROMPTS * (self._below + REQUEST_TOKENS)
            and self.suits(rank, prompt, tokens)
        ]
        return Route(*min(able, key=lambda one: one[1].held_tokens), tracks_cache=True) if able else None

    def suits(self, rank: Rank, prompt: RoutedPrompt, tokens: int) -> bool:
        return tokens - rank.cache.cached_tokens(prompt.blocks) < self._below
