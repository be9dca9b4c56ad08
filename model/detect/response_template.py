"""Reads the `response_template` with which a checkpoint tells transformers how to parse its output.

Its patterns are never run. They are spelled out into sample turns, from which a table is derived.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from thinkrelay.model.detect.instructions import python_call
from thinkrelay.model.template.markup import ABOUT_THOUGHT
from thinkrelay.model.template.probes import CallWriter
from thinkrelay.model.template.renderer import Json
from thinkrelay.parsers.format import Thought
from thinkrelay.parsers.writer import WrittenCall

_PIECE = re.compile(
    r"(?s)\(\?P?<\w+>|\(\?<?[=!]|\(\?[a-z]*:|\[\^?\]?(?:\\.|[^\]\\])*\]|\\.|[*+?]\??|\{\d*,?\d*\}|."
)
_ESCAPES = {"n": "\n", "t": "\t", "s": " ", "b": "\b"}


class ResponseTemplate:
    """Raises AttributeError, KeyError or TypeError for one that is not in transformers' form."""

    def __init__(self, table: Json, end: re.Pattern[str]) -> None:
        self._fields: dict[str, Json] = table["fields"]
        self._end = end

    def thought(self) -> Thought | None:
        for field in (field for name, field in self._fields.items() if ABOUT_THOUGHT.search(name)):
            opener, closer = (self._anchor(field, side).strip() for side in ("open", "close"))
            if closer and (opener or "/" in closer):
                return Thought(opener or closer.replace("/", "", 1), closer, "\n", "\n\n")
        return None

    def wrapper(self) -> Json:
        field = self._fields.get("content", {})
        return {side: text for side in ("open", "close") if (text := self._anchor(field, side).strip())}

    def call_writer(self) -> CallWriter | None:
        if not (field := self._fields.get("tool_calls")):
            return None

        def write(calls: Sequence[WrittenCall]) -> str:
            together = field.get("transform_each") or field.get("content") == "python-call-list"
            regions = [calls] if together or not field.get("repeats") else [[call] for call in calls]
            # What is optional in an opener begins the first call, and in a closer it ends the last.
            return "".join(
                self._anchor(field, "open", n == 0, name=region[0].name, id=region[0].id)
                + _body(field, region, listed=region is calls)
                + self._anchor(field, "close", n == len(regions) - 1)
                for n, region in enumerate(regions)
            )

        return write

    def _anchor(self, field: Json, side: str, fullest: bool = True, **groups: str) -> str:
        literal = field.get(side, "")
        text = literal[0] if isinstance(literal, list) else literal
        return self._end.split(text or spell(field.get(f"{side}_pattern", ""), groups, fullest))[0]


def _body(field: Json, calls: Sequence[WrittenCall], *, listed: bool) -> str:
    kind, options, call = field.get("content"), field.get("content_args", {}), calls[0]
    if kind == "python-call-list":
        return f"[{', '.join(map(python_call, calls))}]"
    if kind == "xml-inline":
        texts = {key: v if isinstance(v, str) else json.dumps(v) for key, v in call.arguments.items()}
        if spell(options["tag_pattern"], {"key": "k", "value": "v"}) == "k=v":
            return python_call(call).removeprefix(call.name)[1:-1]
        return "".join(spell(options["tag_pattern"], {"key": k, "value": v}) + "\n" for k, v in texts.items())
    if "<name>" not in field.get("open_pattern", ""):
        name, arguments = _object_keys(field.get("transform"))
        objects = [{name: call.name, arguments: call.arguments} for call in calls]
        return json.dumps(objects if listed and field.get("transform_each") else objects[0])
    if options.get("unquoted_keys") and (quotes := options.get("string_delims")):
        return "{" + ",".join(f"{k}:{str(v).join(quotes[0])}" for k, v in call.arguments.items()) + "}"
    return json.dumps(call.arguments)


def _object_keys(transform: Any) -> list[str]:
    function = transform.get("function") if isinstance(transform, dict) else None
    stated = function if isinstance(function, dict) else {}
    return [str(stated.get(key, key)).strip("{}").removeprefix("content.") for key in ("name", "arguments")]


def spell(pattern: str, groups: dict[str, str], fullest: bool = True) -> str:
    """A text that the pattern matches: with its first branches and optional parts, or its last and none."""
    text = _spell_group(iter(_PIECE.findall(pattern)), groups, fullest)
    text = re.sub(r"(?<=\w)\x08+(?=\w)", " ", text).replace("\b", "")
    return re.sub(r"(?<=[:,])\n", " ", text)


def _spell_group(pieces: Iterator[str], groups: dict[str, str], fullest: bool) -> str:
    branches: list[list[str]] = [[]]
    for piece in pieces:
        branch = branches[-1]
        if piece == ")":
            break
        if piece == "|":
            branches.append([])
        elif piece[0] == "(":
            inside = _spell_group(pieces, groups, fullest)
            branch.append("" if piece[-1] in "=!" else groups.get(piece.strip("(?P<>"), inside))
        elif piece[0] in "*?" and branch:
            # A newline is what a table may also leave out, so it stands for any whitespace.
            kept = branch[-1] if piece[0] == "?" and fullest else ""
            branch[-1] = "\n" if branch[-1].isspace() else kept
        elif piece[0] == "\\":
            branch.append(_ESCAPES.get(piece[1], "" if piece[1].isalpha() else piece[1]))
        elif piece[0] != "+" and not (piece[0] == "{" and len(piece) > 1):
            branch.append("" if piece in ".^$" or len(piece) > 1 else piece)
    return "".join(branches[0 if fullest else -1])
