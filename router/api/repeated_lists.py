"""Decodes a body without decoding again the messages and tools that its conversation's earlier turns brought.

Where a list and its items begin is only guessed from the bytes. The JSON parser confirms each guess, so a
wrong one costs time and never changes the result.
"""

import re
from functools import cache
from types import GenericAlias
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, TypeAdapter, ValidationError

from thinkrelay.model.stretches import SHORTEST, Stretches
from thinkrelay.model.tokenize.control_tokens import private_mark
from thinkrelay.router import limits

Body = TypeVar("Body", bound=BaseModel)

_LONGEST = 2**18  # A longer stretch is likely to hold an image.
# Each list has a limit on its items and one on its cache's bytes.
_LISTS = {"messages": (limits.MESSAGES, 48 * 2**20), "tools": (limits.TOOLS, 4 * 2**20)}
# A client spaces all its JSON alike, and begins most items as it does the first.
_OPENING = re.compile(rb'( ?)\[(?=(\{"\w+":(?: ?"function")?))')
_STAND_IN = orjson.dumps({"role": "user", "content": private_mark()})  # Either list takes it as an item.


def count_values(data: bytes) -> int:
    """This is an upper bound: commas in strings count too, but no prompt that fits has so many."""
    return data.count(b",") + data.count(b"[") + data.count(b"{")


def with_known_items(data: bytes, shape: type[Body]) -> Body | None:
    """None says to decode the whole body. Bodies share the known items, so nothing may change one."""
    cuts: dict[_List, list[Any]] = {}
    for one in _lists_of(shape) if len(data) > SHORTEST else ():
        data, known = one.cut(data)
        if known:
            cuts[one] = known
    try:
        body = shape.model_validate_json(data) if cuts else None
    except ValidationError:
        return None
    return body if body and all(one.restore(body, known) for one, known in cuts.items()) else None


class _List:
    def __init__(self, shape: type[BaseModel], name: str) -> None:
        self._name, self._key = name, f'"{name}":'.encode()
        self._most, cache_bytes = _LISTS[name]
        # The outer list stands for the body's object, so that the limit on nesting is the same.
        nested: Any = GenericAlias(list, shape.model_fields[name].annotation)
        self._lists = TypeAdapter[Any](nested, config=shape.model_config)
        [self._stand_in] = self._lists.validate_json(b"[[%b]]" % _STAND_IN)
        self._known: Stretches[bytes, tuple[int, list[Any]]] = Stretches(cache_bytes)

    def cut(self, data: bytes) -> tuple[bytes, list[Any]]:
        """The body with a stand-in in place of the list's first items, and those items."""
        known: list[Any] = []
        if (key := data.find(self._key)) < 0 or not (opening := _OPENING.match(data, key + len(self._key))):
            return data, known
        start = end = opening.end()
        seam = b"}," + opening[1] + opening[2]
        while stretch := self._known.at(data, end) or self._learn(data, end, seam):
            end += stretch[0]
            known += stretch[1]
        return b"%b%b,%b" % (data[:start], _STAND_IN, data[end:]) if known else data, known

    def restore(self, body: BaseModel, known: list[Any]) -> bool:
        """The stand-in shows whether the items were cut from the body's own list."""
        items = getattr(body, self._name) or []
        if items[:1] != self._stand_in:
            return False
        items[:1] = known
        return len(items) <= self._most

    def _learn(self, data: bytes, start: int, seam: bytes) -> tuple[int, list[Any]] | None:
        """The length and the items of a stretch that ends with the comma after an item."""
        if (end := data.find(seam, start + SHORTEST, start + _LONGEST)) < 0:
            return None
        text = data[start : end + len(b"},")]
        try:
            [items] = self._lists.validate_json(b"[[%b%b]]" % (text, _STAND_IN))
        except ValueError:  # It is not valid, or not one list.
            return None
        stretch = len(text), items[:-1]
        self._known.put(text, stretch, _memory_of(text))
        return stretch


def _memory_of(text: bytes) -> int:
    """It is kept as bytes, as objects, and as the template takes it, with a sentinel in each tag."""
    character = 1 if text.isascii() and b"\\u" not in text else 4
    return (1 + 2 * character) * len(text) + 200 * (count_values(text) + text.count(b"<"))


@cache
def _lists_of(shape: type[BaseModel]) -> list[_List]:
    """Only bodies that must have messages take part. Responses changes its items as it reads them."""
    messages = shape.model_fields.get("messages")
    return [_List(shape, name) for name in _LISTS] if messages and messages.is_required() else []
