"""JSON that is written a slice at a time, because a client can make it too long to build at once."""

from collections.abc import Iterable, Iterator
from itertools import islice

from orjson import Fragment, dumps

_HOLE = b"\0"  # JSON itself never holds this byte.


class Sliced:
    """An array whose items are made only when they are written, `step` at a time."""

    def __init__(self, items: Iterable[object], step: int) -> None:
        self.items, self.step = iter(items), step


def pieces(value: object, bare: bool = False) -> Iterator[bytes]:
    """The JSON of a value that may hold `Sliced` arrays at any depth. A `bare` list has no brackets."""
    arrays: list[Sliced] = []

    def leave_hole(array: Sliced) -> Fragment:
        arrays.append(array)
        return Fragment(b"[" + _HOLE + b"]")

    text = dumps(value, default=leave_hole)
    first, *others = (text[1:-1] if bare else text).split(_HOLE)
    yield first
    for array, following in zip(arrays, others, strict=True):
        separator = b""
        while items := list(islice(array.items, array.step)):
            yield separator
            yield from pieces(items, bare=True)
            separator = b","
        yield following
