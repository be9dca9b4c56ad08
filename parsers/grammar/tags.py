"""The pieces of an xgrammar structural tag, as plain JSON. An empty dict is the empty string.

Engines bring their own xgrammar, so every piece has to mean the same from version 0.2.7 on.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from thinkrelay.parsers.format import Calls
from thinkrelay.parsers.patterns import HOLE

Tag = dict[str, Any]
EMPTY: Tag = {}
INDEX: Tag = {"type": "regex", "pattern": "[0-9]{1,6}"}
MOST_WHITESPACE = 32  # This much in a row lets a model indent JSON, but not stall on whitespace.


def to_json(tag: Tag) -> str:
    return json.dumps({"type": "structural_tag", "format": tag or text("")}, ensure_ascii=False)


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


def call_id(calls: Calls, name: str) -> Tag:
    """An id that only labels its call may be any word, unless the table gives its shape."""
    if calls.id == Calls.id and not any("{id}" in head and "{name}" not in head for head in calls.open):
        return regex("[a-zA-Z0-9_.:-]{1,64}")
    random, parts = regex(f"[a-zA-Z0-9]{{{calls.id_length}}}"), re.split(r"(\{random\})", calls.id)
    return sequence(
        *(random if part == "{random}" else layout(part, name=name, index=INDEX) for part in parts)
    )


def any_text(excludes: Iterable[str]) -> Tag:
    return {"type": "any_text", "excludes": list(excludes)}


def sequence(*parts: Tag | str) -> Tag:
    elements: list[Tag] = []
    for part in filter(None, parts):
        tag = text(part) if isinstance(part, str) else part
        for element in tag["elements"] if tag["type"] == "sequence" else [tag]:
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


def _repeated(kind: str, parts: tuple[Tag | str, ...]) -> Tag:
    content = sequence(*parts)
    return content and {"type": kind, "content": content}


def optional(*parts: Tag | str) -> Tag:
    return _repeated("optional", parts)


def star(*parts: Tag | str) -> Tag:
    return _repeated("star", parts)


def layout(template: str, **holes: Tag | str) -> Tag:
    """A table's markup. Its newlines, and a space that is not between words, may be left out."""
    parts: list[Tag | str] = []
    for part in re.split(rf"{HOLE.pattern}|(\n+)|(^ | (?=<))", template):
        if not part:
            continue
        if HOLE.fullmatch(part):
            parts.append(holes[part.strip("{}")])
        elif part.isspace():
            parts.append(optional(" ") if part == " " else newlines(len(part) + 1))
        else:
            parts.append(part)
    return sequence(*parts)


def forceable(templates: Iterable[str]) -> list[str]:
    """Markup with a wildcard is only ever read."""
    return [template for template in templates if "{any}" not in template and "{word}" not in template]
