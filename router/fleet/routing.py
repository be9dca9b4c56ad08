"""Which worker computes a prompt: the one that has its prefix cached, unless it is overloaded.

Every conversation has a home that all routers compute alike. One that goes elsewhere, to a cached
document or away from a crowd, is adopted there, and that worker's shim tells the other routers.
"""

import hashlib
import itertools
import zlib
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from thinkrelay.router.fleet.worker import Worker

BLOCK_TOKENS = 128
REMEMBERED = 50_000  # So many conversations are remembered, and as many blocks.
# A prefix that this many conversations share, such as a system prompt, is worth caching everywhere.
POPULAR = 16
OVERLOAD_FACTOR, OVERLOAD_MARGIN = 1.5, 3


@dataclass(frozen=True, slots=True)
class Affinity:
    conversation: int  # This is the same for each turn of a conversation.
    opening: "array[int] | None"  # This is the prompt, if it is a conversation's first.


def stable_hash(text: str | bytes) -> int:
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())


class Routing(Protocol):
    def choose(self, workers: Sequence[Worker], affinity: Affinity) -> tuple[Worker, bool]:
        """The worker, and whether it is to adopt the conversation."""

    def adopted(self, worker: Worker, conversations: Sequence[int]) -> None: ...


class RoundRobin:
    def __init__(self) -> None:
        self._turns = itertools.count()

    def choose(self, workers: Sequence[Worker], affinity: Affinity) -> tuple[Worker, bool]:
        return workers[next(self._turns) % len(workers)], False

    def adopted(self, worker: Worker, conversations: Sequence[int]) -> None:
        pass


@dataclass(slots=True)
class _Block:
    address: str
    followers: int = 0


class PrefixRouting:
    def __init__(self) -> None:
        self._adoptions: OrderedDict[int, str] = OrderedDict()
        self._blocks: OrderedDict[int, _Block] = OrderedDict()

    def choose(self, workers: Sequence[Worker], affinity: Affinity) -> tuple[Worker, bool]:
        if len(workers) == 1:
            return workers[0], False
        by_address = {worker.address: worker for worker in workers}
        adopter = self._adoptions.get(affinity.conversation)
        expected = by_address.get(adopter or "") or _home(workers, affinity.conversation)
        blocks = _block_hashes(affinity.opening) if affinity.opening and not adopter else []

        chosen = by_address.get(self._holder(blocks), expected)
        idlest = min(workers, key=lambda worker: worker.load)
        if chosen.load > idlest.load * OVERLOAD_FACTOR + OVERLOAD_MARGIN:
            chosen = idlest

        self._remember(blocks, chosen)
        # The second case is an adopter that has gone: when it returns, its cache will be the older one.
        adopts = chosen is not expected or adopter not in (None, chosen.address)
        if adopts or adopter:
            self.adopted(chosen, [affinity.conversation])
        return chosen, adopts

    def adopted(self, worker: Worker, conversations: Sequence[int]) -> None:
        for conversation in conversations:
            self._adoptions[conversation] = worker.address
            self._adoptions.move_to_end(conversation)
        while len(self._adoptions) > REMEMBERED:
            self._adoptions.popitem(last=False)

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


ROUTINGS: dict[str, type[PrefixRouting | RoundRobin]] = {"prefix": PrefixRouting, "round-robin": RoundRobin}


def _home(workers: Sequence[Worker], conversation: int) -> Worker:
    """Rendezvous hashing: a worker that joins or leaves moves only its own share."""
    return max(workers, key=lambda worker: stable_hash(f"{conversation}@{worker.address}"))


def _block_hashes(ids: "array[int]") -> list[int]:
    """A hash of each prefix that ends on a block's edge. A collision costs a cache miss, no more."""
    view, hashes, running = memoryview(ids), [], 0
    for end in range(BLOCK_TOKENS, len(ids) + 1, BLOCK_TOKENS):
        running = zlib.crc32(view[end - BLOCK_TOKENS : end], running)
        hashes.append(end << 32 | running)
    return hashes
