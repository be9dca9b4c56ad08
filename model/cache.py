"""A cache bounded by size, whose hits cost one dictionary look-up."""

from typing import Generic, TypeVar

Key = TypeVar("Key", str, bytes, int)
Value = TypeVar("Value")

ENTRY_BYTES = 150  # An entry costs this much beyond its contents.
OBJECT_BYTES = 8  # A character of JSON costs about this, as a key and as Python objects.


class Cache(Generic[Key, Value]):
    """Two generations of half the size each: what is not used for a whole generation is forgotten.

    Threads may share it. A race can lose an entry or miscount one, and never gives a wrong value.
    """

    def __init__(self, size: int) -> None:
        self._generation = size // 2
        self._used = 0
        self.young: dict[Key, Value] = {}
        self._old: dict[Key, Value] = {}

    def get(self, key: Key) -> Value | None:
        """To keep a value that was not `young`, put it again."""
        return self.young.get(key) or self._old.get(key)

    def put(self, key: Key, value: Value, size: int) -> None:
        size += ENTRY_BYTES
        if key in self.young or size > self._generation:
            return
        if self._used + size > self._generation:
            self._old, self.young, self._used = self.young, {}, 0
        self.young[key] = value
        self._used += size
