"""Calls that are one JSON object, which holds the name and the arguments in either order."""

import json
from typing import Any

from thinkrelay.parsers.format import Calls, Format
from thinkrelay.parsers.grammar.json_schema import json_arguments
from thinkrelay.parsers.grammar.tags import Tag, optional, sequence
from thinkrelay.parsers.patterns import END, FIRST_NONBLANK, PEEK, SPACE, Hit, Pattern, Patterns, shape
from thinkrelay.parsers.reader import FastPathSource, Program, Sink, Until, no_fast_path
from thinkrelay.parsers.spec import Schema
from thinkrelay.parsers.syntaxes.base import NativeGrammarState, as_json
from thinkrelay.parsers.syntaxes.json_text import end_json_call, json_value, until_outer_markup

_KEY = (SPACE, '"', "{key}", '"', SPACE, ":")
_MEMBER = Patterns(
    ("member", [("{", *_KEY), (SPACE, ",", *_KEY)]),
    ("close", [(SPACE, "}"), (SPACE, ",", SPACE, "}")]),
    anchored=True,
)
_ARGUMENTS_KEYS = ("arguments", "parameters", "args")
_LABEL_KEYS = ("type", "id")


class JsonObjectState(NativeGrammarState):
    """The object is kept back until it has proved to be a call."""

    names_in_head = False

    @classmethod
    def write(cls, format: Format, calls: Calls, name: str, arguments: dict[str, Any]) -> str:
        return as_json({"name": name, calls.arguments_key: arguments})

    @classmethod
    def grammar(cls, format: Format, calls: Calls, name: str, schema: Schema | None) -> Tag:
        space, key, arguments = optional(" "), calls.arguments_key, json_arguments(schema, calls.key_order)
        return sequence('{"name":', space, as_json(name), ",", space, f'"{key}":', space, arguments, "}")

    @classmethod
    def fixed_words(cls, calls: Calls) -> list[str]:
        return ['"name"', f'"{calls.arguments_key}"']

    @classmethod
    def heads(cls, format: Format, calls: Calls) -> list[Pattern]:
        return [(*shape(head), *([SPACE] if head else []), PEEK, "{", SPACE, '"') for head in calls.open]

    def read(self, head: Hit) -> Program[None]:
        reader, offered_only = self.reader, self.calls.offered_only
        self._written, self._name, self._begun = [head.text], "", False
        self._early: list[str] = []  # Arguments that come before the name wait here.
        self._has_arguments = False
        strays: list[str] = []
        whole, has_members = True, False
        while whole and (hit := (yield Until(_MEMBER, in_markup=self._begun))).name == "member":
            has_members = True
            self._written.append(hit.text)
            yield Until(FIRST_NONBLANK, self._written.append)
            key = hit.holes["key"]
            if key in (self.calls.arguments_key, *_ARGUMENTS_KEYS) and not self._has_arguments:
                whole = yield from self._arguments()
            elif offered_only and not self._begun and key not in ("name", *_LABEL_KEYS):
                return (yield from self._give_up(depth=1))
            else:
                value: list[str] = []
                whole = yield from self._value(value.append)
                self._written += value
                if key == "name" and not self._name:
                    self._name = _decoded("".join(value)).strip()
                elif key not in _LABEL_KEYS:
                    strays += [hit.text.lstrip("{, "), *value]
            if offered_only and self._name and not reader.offers(self._name):
                return (yield from self._give_up(depth=int(whole)))
            self._begin_if(self._has_arguments or not offered_only)
        if whole:
            self._written.append(hit.text)
        if has_members:
            self._name = self._name or reader.recipient
        self._begin_if(not offered_only or (whole and hit.name == "close") or reader.exhausted)
        if not self._begun:
            if has_members:
                return (yield from self._give_up(depth=int(whole and hit.name == "miss")))
            yield from self._give_up(depth=0)
            yield from json_value(reader, self.format, reader.text)  # Its first brace is still unread.
            return None
        if whole and hit.name != "close" and not reader.cut:
            self.recovered("}")
        unfinished = reader.exhausted and reader.cut and not self._has_arguments and hit.name != "close"
        end_json_call(reader, whole and not unfinished, self._has_arguments)
        if strays and whole:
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
            return (yield from self._value(reader.arguments, reader.arguments_fast_path))
        value: list[str] = []
        whole = yield from self._value(value.append)
        self._written += value
        text = "".join(value).strip()
        # Some models write the object as a string, the way the API carries it.
        text = _decoded(text) or ("{}" if text in ("null", '""') else text)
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
