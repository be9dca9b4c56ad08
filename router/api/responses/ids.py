"""The ids of responses and their items.

A response's id is its request's id and then a secret, since without keys the id alone opens the response.
An item's id names its response and its place there, so a reference to it needs no index.
"""

import re
import secrets
from typing import NamedTuple

from thinkrelay.router.store.interface import Part

_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fco",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
}
_DIGITS = "(?:[0-9a-f]{24}){1,2}"  # What version 0.1.0 stored has no secret.
_RESPONSE_ID = re.compile(f"resp_{_DIGITS}")
_ITEM_ID = re.compile("[a-z]{2,4}_(" + _DIGITS + ")_(in)?([0-9]{1,9})")


class Place(NamedTuple):
    response: str
    part: Part
    position: int


def new_response_id(request_id: str) -> str:
    """`telemetry.logs.without_id_secrets` knows this shape."""
    return f"resp_{request_id}{secrets.token_hex(12)}"


def is_response_id(id: str) -> bool:
    return bool(_RESPONSE_ID.fullmatch(id))


def item_id(kind: str, place: Place) -> str:
    side = "in" if place.part == "input" else ""
    return f"{_PREFIXES[kind]}_{place.response.removeprefix('resp_')}_{side}{place.position}"


def place_of(id: str) -> Place | None:
    if match := _ITEM_ID.fullmatch(id):
        return Place(f"resp_{match[1]}", "input" if match[2] else "output", int(match[3]))
    return None
