"""Writes a prompt into a serialised protobuf request, with no Python integer for each of its ids."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

_ID_BYTES, _BLOCK_BYTES = 4, 8192


def with_prompt(request: Any, message: str, field: str, ids: Sequence[int]) -> bytes:
    """`request` serialised, with `ids` as its `message.field`. A parser merges what follows a message."""
    outer = request.DESCRIPTOR.fields_by_name[message]
    packed = array("I", ids).tobytes()
    varints = b"".join(_varints(packed[at : at + _BLOCK_BYTES]) for at in range(0, len(packed), _BLOCK_BYTES))
    inner = _delimited(outer.message_type.fields_by_name[field].number, varints)
    return bytes(request.SerializeToString() + _delimited(outer.number, inner))


def _delimited(number: int, data: bytes) -> bytes:
    head = bytearray()
    for value in (number << 3 | 2, len(data)):
        while value > 0x7F:
            head.append(value & 0x7F | 0x80)
            value >>= 7
        head.append(value)
    return bytes(head) + data


def _varints(packed: bytes) -> bytes:
    """A varint may be padded, so each id keeps its four bytes, and one large integer spreads them all.

    An id's bits go seven to a byte, which leaves room for any vocabulary below 2**28 tokens.
    """
    bits = int.from_bytes(packed, "little")
    for moving in (0x0FFFFF80, 0x1FFF8000, 0x3F800000):
        bits += bits & _repeated(moving)  # Adding these bits to themselves moves them up by one.
    return (bits | _repeated(0x00808080)).to_bytes(_BLOCK_BYTES, "little")[: len(packed)]


@lru_cache
def _repeated(mask: int) -> int:
    return int.from_bytes(mask.to_bytes(_ID_BYTES, "little") * (_BLOCK_BYTES // _ID_BYTES), "little")
