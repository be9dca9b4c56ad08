"""Calls whose arguments are JSON: after a header that names the tool, or in one object with the name."""

import json
from functools import cache

from thinkrelay.parsers.bodies.base import NativeGrammarState, outer_markup
from thinkrelay.parsers.bodies.json_text import json_value
from thinkrelay.parsers.format import Calls, Format
from thinkrelay.parsers.patterns import END, FIRST_NONBLANK, PEEK, SPACE, Hit, Pattern, Patterns, exact, shape
from thinkrelay.parsers.reader import LaneSource, Program, Sink, Until, no_lane, tee

_KEY = (SPACE, '"', "{key}", '"', SPACE, ":")
_MEMBER = Patterns(
    ("member", [("{", *_KEY), (SPACE, ",", *_KEY)]),
    ("close", [(SPACE, "}"), (SPACE, ",", SPACE, "}")]),
    anchored=True,
)
_OBJECT_FOLLOWS = Patterns(("proof", [(PEEK, SPACE, "{")]), anchored=True)
_ARGUMENTS_KEYS = ("arguments", "parameters", "args")
_LABEL_KEYS = ("type", "id")


@cache
def _outer(calls: Calls, also: str = "") -> Patterns:
    return Patterns(("outer", [*outer_markup(calls), *map(exact, also)]))


class _JsonState(NativeGrammarState):
    def _end(self, complete: bool, has_arguments: bool) -> None:
        reader = self.reader
        if not has_arguments and complete:
            reader.arguments("{}")
        if complete:
            reader.end_call(closer_owed=True)
        elif reader.exhausted:
            reader.abandon_call()
        else:
            reader.out.decide("broken_arguments")
            reader.end_call(complete=False, closer_owed=True)


class JsonArgumentsState(_JsonState):
    """The name is in a header and the body is the arguments."""

    def proof_of_call(self) -> Patterns:
        return _OBJECT_FOLLOWS

    def read(self, head: Hit) -> Program[None]:
        reader = self.reader
        # An id that holds the call's number is ours to count, so that it is unique in the conversation.
        reader.begin_call(self.name_in(head), head.holes.get("id", "") if "name" in head.holes else "")
        first = yield Until(FIRST_NONBLANK)
        if first.following == "{":
            complete = yield from json_value(reader, self.format, reader.arguments, reader.arguments_lane)
            return self._end(complete, True)
        other: list[str] = []
        hit = yield Until(_outer(self.calls), tee(other.append, reader.arguments))
        reader.unread(hit.text)
        return self._end(not other and not (hit is END and reader.cut), bool(other))


class JsonObjectState(_JsonState):
    """One object holds name and arguments, in either order. It is kept back until it proves a call."""

    @classmethod
    def heads(cls, format: Format, calls: Calls) -> list[Pattern]:
        return [(*shape(head), *([SPACE] if head else []), PEEK, "{", SPACE, '"') for head in calls.open]

    def read(self, head: Hit) -> Program[None]:
        reader, wary = self.reader, self.calls.offered_only
        self._written, self._name, self._begun = [head.text], "", False
        self._early: list[str] = []  # arguments that came before the name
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
            elif wary and not self._begun and key not in ("name", *_LABEL_KEYS):
                return (yield from self._give_up(depth=1))
            else:
                value: list[str] = []
                whole = yield from self._value(value.append)
                self._written += value
                if key == "name" and not self._name:
                    self._name = _decoded("".join(value)).strip()
                elif key not in _LABEL_KEYS:
                    strays += [hit.text.lstrip("{, "), *value]
            if wary and self._name and not reader.offers(self._name):
                return (yield from self._give_up(depth=int(whole)))
            self._begin_if(self._has_arguments or not wary)
        if whole:
            self._written.append(hit.text)
        if has_members:
            self._name = self._name or reader.recipient
        self._begin_if(not wary or (whole and hit.name == "close") or reader.exhausted)
        if not self._begun:
            if has_members:
                return (yield from self._give_up(depth=int(whole and hit.name == "miss")))
            yield from self._give_up(depth=0)
            yield from json_value(reader, self.format, reader.text)  # its first brace is still unread
            return None
        if whole and hit.name != "close" and not reader.cut:
            self.recovered("}")
        unfinished = reader.exhausted and reader.cut and not self._has_arguments and hit.name != "close"
        self._end(whole and not unfinished, self._has_arguments)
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
            return (yield from self._value(reader.arguments, reader.arguments_lane))
        value: list[str] = []
        whole = yield from self._value(value.append)
        self._written += value
        text = "".join(value).strip()
        # Some models write the object as a string, the way the API carries it.
        text = _decoded(text) or ("{}" if text in ("null", '""') else text)
        (reader.arguments if self._begun else self._early.append)(text)
        return whole

    def _value(self, sink: Sink, lane: LaneSource = no_lane) -> Program[bool]:
        first = yield Until(FIRST_NONBLANK)
        if first.following in ("{", "[", '"'):
            return (yield from json_value(self.reader, self.format, sink, lane))
        hit = yield Until(_outer(self.calls, ",}"), sink)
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
        value.encode()  # a lone surrogate could not be sent on
    except ValueError:
        return ""
    return value
