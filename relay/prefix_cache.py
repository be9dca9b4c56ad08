"""An estimate of an engine's prefix cache, made from the prompts that were sent to it.

A prompt is known by its *blocks*: a checksum of each run of `BLOCK_TOKENS` tokens, end to end. Kept in
sorted order, such strings act as a prefix tree, since a prompt shares most with one of its two neighbours.
"""

import bisect
import zlib
from array import array
from collections import OrderedDict
from collections.abc import Iterator

from thinkrelay.proto import relay_pb2 as wire

BLOCK_TOKENS = 128
ASSUMED_TOKENS = 1_000_000  # This is the size of a cache whose engine does not report it.
# An estimate takes no more memory than this, which holds 80 prompts of 100,000 tokens or 1,000 short ones.
MOST_BYTES = 2**18
_CHECKSUM_BYTES = 4
_ENTRY_BYTES = 160  # Python needs so much to keep a prompt, beside its blocks.


def blocks_of(ids: "array[int]", salt: int = 0) -> bytes:
    """Checksum each whole block, so that different salts share none. A collision only costs a cache miss."""
    view, edges = memoryview(ids), range(BLOCK_TOKENS, len(ids) + 1, BLOCK_TOKENS)
    return array("I", [zlib.crc32(view[end - BLOCK_TOKENS : end], salt) for end in edges]).tobytes()


def tokens_in(blocks: bytes) -> int:
    return len(blocks) // _CHECKSUM_BYTES * BLOCK_TOKENS


def capacity_of(load: wire.EngineLoad) -> int:
    return load.cache_tokens if load.HasField("cache_tokens") else ASSUMED_TOKENS


class PrefixCache:
    """As an engine does, it forgets first what was used longest ago, and counts a shared prefix once."""

    def __init__(self) -> None:
        self.capacity = ASSUMED_TOKENS
        self.tokens = 0
        self._bytes = 0
        self._sorted: list[bytes] = []
        self._by_age: OrderedDict[bytes, None] = OrderedDict()

    def __iter__(self) -> Iterator[bytes]:
        """Yield the prompts, oldest first."""
        return iter(self._by_age)

    def cached_tokens(self, blocks: bytes) -> int:
        place = bisect.bisect_left(self._sorted, blocks)
        shared = 0
        for neighbour in self._sorted[max(place - 1, 0) : place + 1]:
            shared = max(shared, shared_length(blocks, neighbour))
        return shared * BLOCK_TOKENS

    def add(self, blocks: bytes) -> int:
        """Remember a prompt, and return how many of its tokens were cached before."""
        if not blocks:
            return 0
        if blocks in self._by_age and self.tokens <= self.capacity:
            self._by_age.move_to_end(blocks)
            return tokens_in(blocks)
        cached, place = self.cached_tokens(blocks), bisect.bisect_left(self._sorted, blocks)
        # A conversation's last turn is replaced, though the template may have rewritten its very end.
        for neighbour in self._sorted[max(place - 1, 0) : place + 1]:
            if blocks.startswith(neighbour[:-_CHECKSUM_BYTES] or neighbour):
                self._remove(neighbour)
        self._count(blocks, 1)
        bisect.insort(self._sorted, blocks)
        self._by_age[blocks] = None
        while self.tokens > self.capacity or self._bytes > MOST_BYTES:
            self._remove(next(iter(self._by_age)))
        return cached

    def take_back(self, blocks: bytes, cached: int) -> None:
        """Undo the `add` that returned `cached`, for a prompt that was never computed."""
        if blocks in self._by_age:
            self._remove(blocks)
            self.add(blocks[: cached // BLOCK_TOKENS * _CHECKSUM_BYTES])

    def clear(self) -> None:
        self._sorted.clear()
        self._by_age.clear()
        self.tokens = self._bytes = 0

    def _remove(self, blocks: bytes) -> None:
        del self._sorted[bisect.bisect_left(self._sorted, blocks)], self._by_age[blocks]
        self._count(blocks, -1)

    def _count(self, absent: bytes, sign: int) -> None:
        self.tokens += sign * (tokens_in(absent) - self.cached_tokens(absent))
        self._bytes += sign * (len(absent) + _ENTRY_BYTES)


def shared_length(one: bytes, other: bytes) -> int:
    """Count the blocks, or packed ids, that both begin with. It bisects from the front, where most part."""
    start, end = 0, min(len(one), len(other))
    while end - start > 64:
        middle = min((start + end) // 2, 8 * start + 64)
        if one[start:middle] == other[start:middle]:
            start = middle
        else:
            end = middle
    difference = int.from_bytes(one[start:end]) ^ int.from_bytes(other[start:end])
    return (end - (difference.bit_length() + 7) // 8) // _CHECKSUM_BYTES
