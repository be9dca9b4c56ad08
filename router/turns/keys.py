"""The digests by which a turn is found again: of the conversation before it, and of a client's copy of it."""

import hashlib
import json
import marshal
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

import orjson

from thinkrelay.model import Message, PastCall
from thinkrelay.parsers import Call, Tool

DIGEST_BYTES = 16
_TELLING_BYTES = 64  # A shorter turn, such as "Yes.", may stand in many conversations.
_EXACT_TYPES = frozenset({str, bool, int})  # orjson reads these exactly, or as a float.


class Head(NamedTuple):
    """The digests of what a template writes before the first question."""

    tools: bytes
    system: bytes


class Hints(NamedTuple):
    """Two keys that lead to a turn which does not fit, and its head, so that the cause can be told."""

    by_place: bytes  # It leaves out the head and the turn itself.
    by_copy: bytes  # It has only the turn itself, and the first question if the turn is short.
    head: Head


class TurnKeys(NamedTuple):
    exact: bytes  # Only the turns under this key may be used.
    hints: Hints


class Place(NamedTuple):
    """Where a turn stands: after these messages, in a conversation with this head and this first question."""

    before: bytes
    head: Head
    opening: bytes
    scope: bytes

    def keys(self, copy: bytes) -> TurnKeys:
        by_copy = digest(self.opening if len(copy) < _TELLING_BYTES else self.scope, copy)
        return TurnKeys(self.exact_key(copy), Hints(self.before, by_copy, self.head))

    def exact_key(self, copy: bytes) -> bytes:
        return digest(self.before, *self.head, copy)


class Places:
    """The place of each of a conversation's turns, by their numbers, and lastly that of its next turn."""

    def __init__(
        self, scope: tuple[str, ...], tools: bytes, messages: list[Message], images: Iterator[bytes]
    ):
        """No key of one `scope` is a key of another. `tools` and each of the `images` are digests."""
        system = [(one.role, one.content) for one in takewhile(_is_system, messages)]
        self._head = Head(tools, digest(_packed(system)))
        self.indexes: list[int] = []  # Each turn is this message.
        self.copies: list[bytes] = []
        self._before: list[bytes] = []
        so_far, self._opening = hashlib.sha256(_packed(scope)), b""
        self._scope = so_far.digest()
        for index, one in enumerate(messages[len(system) :], len(system)):
            if one.role == "assistant":
                self.indexes.append(index)
                self._before.append(so_far.digest())
                self.copies.append(packed := copy_of(one.content, one.calls))
            else:
                shown = one.images and [(image.at, *islice(images, 1)) for image in one.images]
                packed = _packed((one.role, one.content, one.call_id, one.name, shown))
            so_far.update(packed)
            self._opening = self._opening or so_far.digest()
        self._before.append(so_far.digest())
        self._opening = self._opening or self._before[0]

    def __getitem__(self, number: int) -> Place:
        return Place(self._before[number][:DIGEST_BYTES], self._head, self._opening, self._scope)


def tools_digest(tools: Sequence[Tool]) -> bytes:
    return digest(_packed([(tool.name, tool.description, tool.parameters, tool.strict) for tool in tools]))


def copy_of(content: str, calls: Iterable[PastCall | Call]) -> bytes:
    """What every unedited copy of a turn has in common."""
    return marshal.dumps((content.strip(), [(one.id, one.name, _values(one.arguments)) for one in calls]), 2)


def thought_digest(thought: str) -> int:
    """Zero stands for no thought."""
    return (zlib.crc32(text.encode(errors="replace")) or 1) if (text := thought.strip()) else 0


def digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()[:DIGEST_BYTES]


def _packed(value: object) -> bytes:
    return marshal.dumps(value, 2)  # type: ignore[arg-type]  # Later versions depend on objects' identities.


def _is_system(message: Message) -> bool:
    return message.role in ("system", "developer")


def _values(arguments: str) -> bytes:
    """The same bytes for the same JSON values, whatever their spacing, escapes and order of keys."""
    try:
        value = orjson.loads(arguments or "{}")
        if type(value) is not dict or not _EXACT_TYPES.issuperset(map(type, value.values())):
            value = json.loads(arguments, parse_float=_number, parse_int=_number)
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except (ValueError, TypeError, RecursionError):
        return arguments.encode(errors="replace")


def _number(text: str) -> orjson.Fragment:
    """A client in JavaScript sends `2.0` back as `2`."""
    if text.lstrip("-").isdigit():
        return orjson.Fragment(text)
    value = float(text)
    return orjson.Fragment(repr(int(value) if value.is_integer() else value))
