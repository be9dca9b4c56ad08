"""The pieces of an xgrammar structural tag, as plain JSON. An empty dict is the empty string.

Engines bring their own xgrammar, so every piece has to mean the same from version 0.2.7 on.
"""

import json
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

Tag = dict[str, Any]
EMPTY: Tag = {}
MOST_WHITESPACE = 32  # This much in a row lets a model indent JSON, but not stall on whitespace.
_TOKEN_KINDS = ("token", "exclude_token", "any_tokens", "token_triggered_tags", "token_dispatch")


def to_json(tag: Tag) -> str:
    return json.dumps({"type": "structural_tag", "format": tag or text("")}, ensure_ascii=False)


def from_caller(given: Tag) -> Tag:
    """A caller's whole structural tag, in either of xgrammar's forms, as a piece. Raises `ValueError`."""
    match given:
        case {"format": dict(piece)}:
            pass
        case {"structures": [*structures], "triggers": [*triggers]}:
            piece = {
                "type": "triggered_tags",
                "triggers": triggers,
                "tags": list(map(_structure, structures)),
            }
        case _:
            raise ValueError("a structural tag needs a `format`, or `structures` and `triggers`")
    _refuse_tokens(piece)
    return {"type": "or", "elements": [piece]}  # Only xgrammar looks inside, so it may be malformed.


def _refuse_tokens(part: object) -> None:
    """Grammars are checked without a vocabulary, so they can only describe text."""
    if isinstance(part, dict):
        if part.get("type") in _TOKEN_KINDS:
            raise ValueError(f"a structural tag must describe text, and `{part['type']}` names tokens")
        part = [value for key, value in part.items() if key != "json_schema"]
    for inner in part if isinstance(part, list) else ():
        _refuse_tokens(inner)


def _structure(given: object) -> Tag:
    match given:
        case {"begin": begin, "schema": schema, "end": end}:
            content = {"type": "json_schema", "json_schema": schema}
            return {"type": "tag", "begin": begin, "content": content, "end": end}
    raise ValueError("each of a structural tag's `structures` needs `begin`, `schema` and `end`")


def text(value: str) -> Tag:
    return {"type": "const_string", "value": value}


def regex(pattern: str) -> Tag:
    return {"type": "regex", "pattern": pattern}


def newlines(most: int) -> Tag:
    return regex(rf"\n{{0,{most}}}") if most else EMPTY


def spacing(layout: str, most: int | None = None) -> Tag:
    """As much whitespace as the format's own `layout` has, or `most` characters of it."""
    most = len(layout) if most is None else most
    return regex(rf"[ \t\n]{{0,{most}}}") if most and layout.strip("\n") else newlines(most)


def any_text(excludes: Iterable[str]) -> Tag:
    return {"type": "any_text", "excludes": list(excludes)}


def sequence(*parts: Tag | str) -> Tag:
    elements: list[Tag] = []
    for part in filter(None, parts):
        for element in _elements(text(part) if isinstance(part, str) else part):
            if elements and element["type"] == elements[-1]["type"] == "const_string":
                elements[-1] = text(elements[-1]["value"] + element["value"])
            else:
                elements.append(element)
    if len(elements) > 1:
        return {"type": "sequence", "elements": elements}
    return elements[0] if elements else EMPTY


def either(options: Iterable[Tag]) -> Tag:
    elements = [option or text("") for option in options]
    return elements[0] if len(elements) == 1 else {"type": "or", "elements": elements}


def factored(options: Iterable[Tag]) -> Tag:
    """The same as `either`, with the beginning that all options share written once.

    After free text, xgrammar keeps a state at each byte for each way in which the rest can begin.
    """
    rows = [_elements(option) for option in options]
    shared = common_beginning(rows)
    rests = [row[len(shared) :] for row in rows]
    if literal := "".join(common_beginning([rest[0].get("value", "") if rest else "" for rest in rests])):
        rests = [[first["value"].removeprefix(literal), *others] for first, *others in rests]
    return sequence(*shared, literal, either(sequence(*rest) for rest in rests) if any(rests) else "")


def common_beginning(rows: Sequence[Sequence[Any]]) -> list[Any]:
    columns = takewhile(lambda column: column.count(column[0]) == len(rows), zip(*rows, strict=False))
    return [column[0] for column in columns]


def _elements(tag: Tag) -> list[Any]:
    return tag["elements"] if tag.get("type") == "sequence" else [tag] * bool(tag)


def _repeated(kind: str, parts: tuple[Tag | str, ...]) -> Tag:
    content = sequence(*parts)
    return content and {"type": kind, "content": content}


def optional(*parts: Tag | str) -> Tag:
    return _repeated("optional", parts)


def star(*parts: Tag | str) -> Tag:
    return _repeated("star", parts)
