"""What is known of long texts that come again with more at their end, as a conversation does each turn."""

from typing import AnyStr, Generic, TypeVar

from thinkrelay.model.cache import Cache

Value = TypeVar("Value")

SHORTEST = 4096
_HEAD, _SAMPLE_STEP = 128, 37


class Stretches(Generic[AnyStr, Value]):
    """Finds a stretch by a sample of its start and then compares it, which is far quicker than hashing it."""

    def __init__(self, size: int) -> None:
        self._cache: Cache[AnyStr, tuple[AnyStr, Value, int]] = Cache(size)

    def at(self, text: AnyStr, start: int) -> Value | None:
        key = _sample(text, start)
        if (entry := self._cache.get(key)) and text.startswith(entry[0], start):
            self._cache.put(key, entry, entry[2])
            return entry[1]
        return None

    def put(self, stretch: AnyStr, value: Value, size: int) -> None:
        """`stretch` is no shorter than `SHORTEST`. It replaces any other that has the same sample."""
        key = _sample(stretch, 0)
        self._cache.young.pop(key, None)
        self._cache.put(key, (stretch, value, size), size)


def _sample(text: AnyStr, start: int) -> AnyStr:
    """Stretches that are much alike often differ in a name or an id near their start."""
    return text[start : start + _HEAD] + text[start + _HEAD : start + SHORTEST : _SAMPLE_STEP]
