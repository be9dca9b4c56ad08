"""Which worker computes a prompt: what all ways of routing share, and the two that count no tokens."""

import hashlib
import itertools
import zlib
from abc import ABC, abstractmethod
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from thinkrelay.relay.prefix_cache import BLOCK_TOKENS
from thinkrelay.router.fleet.ranks import RoutedPrompt
from thinkrelay.router.fleet.reservations import Route
from thinkrelay.router.fleet.worker import Worker

REMEMBERED = 50_000  # So many conversations are remembered, and as many blocks.
# A prefix that this many conversations share, such as a system prompt, is worth caching everywhere.
POPULAR = 16
OVERLOAD_FACTOR, OVERLOAD_MARGIN = 1.5, 3


@dataclass(frozen=True, slots=True)
class Affinity:
    conversation: int  # This is the same for each turn of a conversation.
    prompt: "array[int]"  # This is the request's first, as routing is to see it.
    opens: bool  # It is the conversation's first turn, and no session key names it.


def stable_hash(text: str | bytes) -> int:
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())


class Homes:
    """Every conversation has a home that all routers compute alike.

    One that goes elsewhere is adopted there, and that worker's shim tells the other routers.
    """

    def __init__(self) -> None:
        self._adoptions: OrderedDict[int, str] = OrderedDict()

    def expected(self, workers: Sequence[Worker], conversation: int) -> Worker:
        """Its adopter, or else its home by rendezvous hashing: a worker that leaves moves only its share."""
        if len(workers) == 1:
            return workers[0]
        if adopter := self._adoptions.get(conversation):
            for worker in workers:
                if worker.address == adopter:
                    return worker
        return max(workers, key=lambda worker: stable_hash(f"{conversation}@{worker.address}"))

    def is_adopted(self, conversation: int) -> bool:
        return conversation in self._adoptions

    def settle(self, conversation: int, chosen: Worker, expected: Worker) -> bool:
        """Note where a conversation went, and return whether the other routers need to be told."""
        adopter = self._adoptions.get(conversation)
        # The second case is an adopter that has gone: when it returns, its cache will be the older one.
        adopts = chosen is not expected or adopter not in (None, chosen.address)
        if adopts or adopter:
            self.adopted(chosen, [conversation])
        return adopts

    def adopted(self, worker: Worker, conversations: Sequence[int]) -> None:
        for conversation in conversations:
            self._adoptions[conversation] = worker.address
            self._adoptions.move_to_end(conversation)
        while len(self._adoptions) > REMEMBERED:
            self._adoptions.popitem(last=False)


class Routing(ABC):
    def __init__(self) -> None:
        self.homes = Homes()

    @abstractmethod
    def choose(
        self, workers: Sequence[Worker], affinity: Affinity, prompt: RoutedPrompt
    ) -> tuple[Route, bool]:
        """Where the prompt goes, and whether that worker is to adopt the conversation."""


class RoundRobin(Routing):
    def __init__(self) -> None:
        super().__init__()
        self._turns = itertools.count()

    def choose(
        self, workers: Sequence[Worker], affinity: Affinity, prompt: RoutedPrompt
    ) -> tuple[Route, bool]:
        return Route(workers[next(self._turns) % len(workers)]), False


@dataclass(slots=True)
class _Block:
    address: str
    followers: int = 0


class PrefixRouting(Routing):
    """The conversation's worker, or one that has its opening cached, unless that has too many requests."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: OrderedDict[int, _Block] = OrderedDict()

    def choose(
        self, workers: Sequence[Worker], affinity: Affinity, prompt: RoutedPrompt
    ) -> tuple[Route, bool]:
        if len(workers) == 1:
            return Route(workers[0]), False
        conversation = affinity.conversation
        expected = self.homes.expected(workers, conversation)
        is_new = affinity.opens and not self.homes.is_adopted(conversation)
        blocks = _block_hashes(affinity.prompt, prompt.salt) if is_new else []

        chosen = {worker.address: worker for worker in workers}.get(self._holder(blocks), expected)
        idlest = min(workers, key=lambda worker: worker.load)
        if chosen.load > idlest.load * OVERLOAD_FACTOR + OVERLOAD_MARGIN:
            chosen = idlest

        self._remember(blocks, chosen)
        return Route(chosen), self.homes.settle(conversation, chosen, expected)

    def _holder(self, blocks: list[int]) -> str:
        """The worker with the longest cached prefix, if that is at least half of the prompt."""
        for key in reversed(blocks[(len(blocks) - 1) // 2 :]):
            if block := self._blocks.get(key):
                block.followers += 1
                return block.address if block.followers <= POPULAR else ""
        return ""

    def _remember(self, blocks: list[int], worker: Worker) -> None:
        for key in blocks:
            if key in self._blocks:
                self._blocks.move_to_end(key)
            else:
                self._blocks[key] = _Block(worker.address)
        while len(self._blocks) > REMEMBERED:
            self._blocks.popitem(last=False)


def _block_hashes(ids: "array[int]", salt: int) -> list[int]:
    """A hash of each prefix that ends on a block's edge. A collision costs a cache miss, no more."""
    view, hashes, running = memoryview(ids), [], salt
    for end in range(BLOCK_TOKENS, len(ids) + 1, BLOCK_TOKENS):
        running = zlib.crc32(view[end - BLOCK_TOKENS : end], running)
        hashes.append(end << 32 | running)
    return hashes
