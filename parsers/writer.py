"""Writes calls as a model would, for a template that leaves past calls out of the prompt."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from thinkrelay.parsers.format import Calls, Elements, Format
from thinkrelay.parsers.patterns import HOLE
from thinkrelay.parsers.schema import type_of


class WrittenCall(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any]


def write_calls(format: Format, made: Sequence[WrittenCall]) -> str:
    """The calls of a flat turn, with their section."""
    calls = format.calls
    assert calls and not format.messages
    between = "\n" if "\n" in calls.before + calls.open[0] else ""
    written = [_call(calls, format.arguments, call, index) for index, call in enumerate(made)]
    sections = written if calls.section_per_call else [between.join(written)]
    return between.join(calls.section_open + section + calls.section_close for section in sections)


def _call(calls: Calls, elements: Elements | None, call: WrittenCall, index: int) -> str:
    name = _escaped(call.name, elements) if elements else call.name
    head = _filled(calls.open[0], name=name, id=call.id, index=str(index + 1))
    arguments = _in_order(call.arguments, calls.key_order)
    if elements:
        body = "".join(_element(elements, key, value) for key, value in arguments)
    elif calls.body == "dialect":
        body = _dialect(call.arguments, calls)
    elif calls.body == "object":
        body = _json({"name": call.name, calls.arguments_key: dict(arguments)})
    else:
        body = _json(dict(arguments))
    return head + body + "".join(calls.close[:1])


def _element(elements: Elements, key: str, value: Any) -> str:
    marked = elements.types.get(type_of(value), elements.types.get("other", ""))
    bare = isinstance(value, str) or (elements.python_literals and not isinstance(value, dict | list))
    inside = elements.padding + (str(value) if bare else _json(value)) + elements.padding
    opener = _filled(elements.open[0], key=_escaped(key, elements), type=marked)
    return opener + inside + elements.close + elements.after


def _dialect(value: Any, calls: Calls) -> str:
    if isinstance(value, dict):
        members = (f"{key}:{_dialect(item, calls)}" for key, item in _in_order(value, calls.key_order))
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_dialect(item, calls) for item in value) + "]"
    return calls.quote + value + calls.quote if isinstance(value, str) else _json(value)


def _in_order(members: dict[str, Any], key_order: str) -> Iterable[tuple[str, Any]]:
    if key_order == "schema":
        return members.items()
    return sorted(members.items(), key=lambda item: item[0] if key_order == "sorted" else item[0].lower())


def _filled(markup: str, **holes: str) -> str:
    return HOLE.sub(lambda hole: holes[hole[0][1:-1]], markup)


def _escaped(name: str, elements: Elements) -> str:
    return "".join(elements.entities.get(character, character) for character in name)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
