"""Calls that are one JSON object, which holds the name and the arguments in either order."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from thinkrelay.parsers.format import Calls, Format, require
from thinkrelay.parsers.scan.patterns import END, FIRST_NONBLANK, PEEK, SPACE, Hit, Pattern, Patterns, shape
from thinkrelay.parsers.scan.reader import FastPathSource, Program, Sink, Until, no_fast_path
from thinkrelay.parsers.spec import Schema
from thinkrelay.parsers.syntaxes.base import INDEX, NativeGrammarState, WrittenCall, as_json, call_id
from thinkrelay.parsers.syntaxes.json_text import (
    end_json_call,
    is_json,
    json_value,
    until_outer_markup,
    visibly_broken,
)
from thinkrelay.schema.grammar.tags import Tag, optional, sequence, spacing
from thinkrelay.schema.grammar.values import arguments_grammar

_KEY = (SPACE, '"', "{key}", '"', SPACE, ":")
_MEMBER = Patterns(
    ("member", [("{", *_KEY), (SPACE, ",", *_KEY)]),
    ("close", [(SPACE, "}"), (SPACE, ",", SPACE, "}")]),
    anchored=True,
)
_ARGUMENTS_KEYS = ("arguments", "parameters", "args")
_LABEL_KEYS = ("type", "id")
_PLACEHOLDER = re.compile(r'("\{name\}"|\{(?:arguments|id|index)\})')


class _Keys(NamedTuple):
    """What the keys of a call's object stand for."""

    name: str  # This is "{name}" where the tool's name is itself the key of the arguments.
    arguments: str
    holders: tuple[str, ...]  # Their values are objects that hold the others.
    labels: tuple[str, ...]  # Their values are ignored.


def _layout(calls: Calls) -> str:
    return calls.layout or f'{{"name": "{{name}}", "{calls.arguments_key}": {{arguments}}}}'


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    for key, item in value.items() if isinstance(value, dict) else ():
        yield from [(key, item), *_members(item)]


@cache
def _keys(calls: Calls) -> _Keys:
    if not calls.layout:
        return _Keys("name", calls.arguments_key, (), ())
    try:
        sample = calls.layout.replace("{arguments}", '"{arguments}"').replace("{index}", "0")
        members = list(_members(json.loads(sample)))
    except ValueError:
        members = []
    arguments = [key for key, value in members if value == "{arguments}"]
    names = [key for key, value in members if value == "{name}" or (key, value) == ("{name}", "{arguments}")]
    require(
        len(names) == len(arguments) == 1,
        "calls.layout",
        'must be a JSON object with one "{name}" and one {arguments}',
    )
    holders = tuple(key for key, value in members if isinstance(value, dict) and value)
    labels = tuple(key for key, _ in members if key not in (*names, *arguments, *holders))
    return _Keys(names[0], arguments[0], holders, labels)


def named_openings(calls: Calls) -> list[Pattern]:
    """How an object begins that shows at once that it may be a call: with the name, or with a label."""
    keys = _keys(calls)
    start = ("{", SPACE, '"')
    by_name = [(*start, *key, '"', SPACE, ":", SPACE, '"', "{name}", '"') for key in (keys.name, "name")]
    if keys.name == "{name}":
        by_name = [by_name[1], (*start, "{name}", '"', SPACE, ":", SPACE, "{")]
    return [*by_name, *((*start, *key, '"') for key in (*keys.labels, *keys.holders))]


class JsonObjectState(NativeGrammarState):
    """The object is kept back until it has proved to be a call."""

    optional_keys = ("calls.layout",)
    names_in_head = False

    @classmethod
    def check(cls, format: Format, calls: Calls) -> None:
        super().check(format, calls)
        _keys(calls)

    @classmethod
    def write(cls, format: Format, calls: Calls, call: WrittenCall, index: int) -> str:
        holes = {'"{name}"': as_json(call.name), "{arguments}": as_json(call.arguments)}
        holes |= {"{id}": as_json(call.id)[1:-1], "{index}": str(index)}
        return _PLACEHOLDER.sub(lambda hole: holes[hole[0]], _layout(calls))

    @classmethod
    def grammar(cls, format: Format, calls: Calls, name: str, schema: Schema | None) -> Tag:
        holes: dict[str, Tag | str] = {
            '"{name}"': as_json(name),
            "{id}": call_id(calls, name),
            "{index}": INDEX,
        }
        holes |= {"{arguments}": arguments_grammar(schema, calls.key_order), " ": optional(" ")}
        parts = filter(None, re.split(rf"{_PLACEHOLDER.pattern}|(\s+)", _layout(calls)))
        return sequence(*(holes.get(part) or (spacing(part) if part.isspace() else part) for part in parts))

    @classmethod
    def fixed_words(cls, calls: Calls) -> list[str]:
        return [as_json(key) for key in _keys(calls)[:2] if key != "{name}"]

    @classmethod
    def is_listed(cls, calls: Calls) -> bool:
        # A section that is only two markers stays open across a remark, as it does in other syntaxes.
        listed = calls.bracketed or calls.separator or calls.layout or not calls.section_close
        return bool("" in calls.open and calls.section_open and listed)

    @classmethod
    def beginnings(cls, calls: Calls, name: str) -> list[str]:
        start, first, *_ = _PLACEHOLDER.split(_layout(calls))
        named = as_json(name) if first == '"{name}"' else ""
        return [start.replace(" ", "") + named, start + named]

    @classmethod
    def heads(cls, format: Format, calls: Calls) -> list[Pattern]:
        return [(*shape(head), *([SPACE] if head else []), PEEK, "{", SPACE, '"') for head in calls.open]

    def read(self, head: Hit) -> Program[None]:
        reader, offered_only = self.reader, self.calls.offered_only
        self._written, self._name, self._begun = [head.text], "", False
        self._early: list[str] = []  # Arguments that come before the name wait here.
        self._has_arguments = self._arguments_whole = False
        strays: list[str] = []
        keys, whole, has_members, depth = _keys(self.calls), True, False, 1
        name_keys, labels = (keys.name, "name"), (*keys.labels, *_LABEL_KEYS)
        while whole and (hit := (yield Until(_MEMBER, in_markup=self._begun))).name in ("member", "close"):
            if hit.name == "close":
                if depth == 1:
                    break
                self._written.append(hit.text)
                depth -= 1
                continue
            has_members = True
            self._written.append(hit.text)
            holds_object = (yield Until(FIRST_NONBLANK, self._written.append)).following == "{"
            key = hit.holes["key"]
            is_name = keys.name == "{name}" and holds_object and not (self._name or self._has_arguments)
            if key in keys.holders and holds_object:
                depth += 1
            elif is_name and (reader.offers(key) or not (offered_only or key in _ARGUMENTS_KEYS)):
                self._name = _decoded(f'"{key}"').strip()
                whole = yield from self._arguments()
            elif key in (keys.arguments, *_ARGUMENTS_KEYS) and not self._has_arguments:
                whole = yield from self._arguments()
            elif offered_only and not self._begun and key not in (*name_keys, *labels):
                return (yield from self._give_up(depth))
            else:
                value: list[str] = []
                whole = yield from self._value(value.append)
                self._written += value
                if key in name_keys and not self._name and is_json("".join(value)):
                    self._name = _decoded("".join(value)).strip()
                elif key not in labels or not is_json("".join(value)):
                    strays += [hit.text.lstrip("{, "), *value]
            if offered_only and self._name and not reader.offers(self._name):
                return (yield from self._give_up(depth * whole))
            self._begin_if(self._has_arguments or not offered_only)
        if whole:
            self._written.append(hit.text)
        if has_members:
            self._name = self._name or reader.recipient
        is_over = (whole and hit.name == "close") or reader.exhausted
        self._begin_if(not offered_only or (is_over and not reader.markers_optional))
        if not self._begun:
            if has_members:
                return (yield from self._give_up(depth * (whole and hit.name == "miss")))
            yield from self._give_up(depth=0)
            yield from json_value(reader, self.format, reader.text)  # Its first brace is still unread.
            return None
        if whole and hit.name != "close":
            if not self._has_arguments:  # Only a closer shows that none were still to come.
                rest: list[str] = []
                hit = yield Until(until_outer_markup(self.calls), rest.append)
                reader.unread(hit.text)
                strays += rest if "".join(rest).strip() else ()
                whole = hit is not END
            if whole and not reader.cut:
                self.recovered("}")
        # What is cut after whole arguments is only a label, such as the call's id.
        complete = whole or (self._arguments_whole and reader.exhausted)
        yield from end_json_call(reader, self.calls, complete, self._has_arguments)
        if strays and (whole or not reader.cut):
            reader.out.decide("text_in_call")
            reader.text("".join(strays))
        return None

    def _begin_if(self, certain: bool) -> None:
        if certain and self._name and not self._begun:
            self._begun = True
            self.reader.begin_call(self._name)
            self.reader.arguments("".join(self._early))

    def _arguments(self) -> Program[bool]:
        reader = self.reader
        self._begin_if(True)
        first = yield Until(FIRST_NONBLANK)
        self._has_arguments = True
        if self._begun and first.following == "{":
            self._arguments_whole = yield from self._value(reader.arguments, reader.arguments_fast_path)
            return self._arguments_whole
        value: list[str] = []
        whole = self._arguments_whole = yield from self._value(value.append)
        self._written += value
        text = "".join(value).strip()
        # Some models write the object as a string, the way the API carries it.
        text = (
            (_decoded(text) or ("{}" if text in ("null", '""') else text)) if whole else visibly_broken(text)
        )
        (reader.arguments if self._begun else self._early.append)(text)
        return whole

    def _value(self, sink: Sink, fast_path: FastPathSource = no_fast_path) -> Program[bool]:
        first = yield Until(FIRST_NONBLANK)
        if first.following in ("{", "[", '"'):
            return (yield from json_value(self.reader, self.format, sink, fast_path))
        hit = yield Until(until_outer_markup(self.calls, ",}"), sink)
        self.reader.unread(hit.text)
        return hit is not END

    def _give_up(self, depth: int) -> Program[None]:
        """The object is text, and so is whatever is nested in it."""
        reader = self.reader
        reader.out.decide("not_an_offered_tool" if self.calls.offered_only else "not_a_call")
        reader.text("".join(self._written))
        if depth:
            yield from json_value(reader, self.format, reader.text, depth=depth)


def _decoded(text: str) -> str:
    """The string that `text` spells in JSON, or nothing."""
    try:
        value: str = json.loads(text) if text.startswith('"') else ""
        value.encode()  # A lone surrogate raises here, because it could not be sent on.
    except ValueError:
        return ""
    return value
