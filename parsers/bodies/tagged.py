"""Calls with one tagged element an argument. Nothing in a value is escaped, so closers need care."""

import html
from functools import cache
from json.encoder import encode_basestring
from typing import NamedTuple

from thinkrelay.parsers.bodies.base import CallReader, NativeGrammarState, outer_markup
from thinkrelay.parsers.bodies.json_text import json_value
from thinkrelay.parsers.bodies.values import Value
from thinkrelay.parsers.format import Calls, Elements, Format
from thinkrelay.parsers.patterns import (
    AT_END,
    END,
    FIRST_NONBLANK,
    MISS,
    PEEK,
    SPACE,
    Hit,
    Pattern,
    Patterns,
    exact,
    literals,
    shape,
)
from thinkrelay.parsers.reader import Program, Until, skip_newlines
from thinkrelay.parsers.schema import Admitted, Parameters

_STRING, _UNTYPED = Admitted(frozenset({"string"})), Admitted(frozenset())


class _Syntax(NamedTuple):
    between_values: Patterns
    next_value: Patterns  # the same, with no text before it
    bound_value: Patterns
    free_value: Patterns
    doubted_value: Patterns  # after outer markup, until it is known whether that was text
    forgotten_value: Patterns  # the next opener straight after this one
    call_goes_on: Patterns  # an argument or the closer, on the line after the head


class TaggedState(NativeGrammarState):
    opener_needs_line_start = False

    def __init__(self, format: Format, calls: Calls, reader: CallReader) -> None:
        super().__init__(format, calls, reader)
        assert format.arguments
        self._elements: Elements = format.arguments
        self._syntax = _syntax(type(self), format)
        self._no_closer_before = 0  # known from a search that failed, so that none is repeated

    def name_in(self, head: Hit) -> str:
        return self._unescaped(super().name_in(head))

    def read(self, head: Hit) -> Program[None]:
        reader = self.reader
        tool = reader.begin_call(self.name_in(head))
        self._parameters = Parameters(tool.parameters if tool else None)
        self._keys: set[str] = set()
        strays: list[str] = []
        between = Until(self._syntax.between_values, strays.append, in_markup=True)
        closing = "{}"
        while True:
            if reader.tentative:  # reasoning that goes on must not wait for the end of a mere mention
                yield Until(FIRST_NONBLANK)
                if (hit := (yield Until(self._syntax.next_value))) is MISS:
                    break
            else:
                hit = yield between
            if hit.name == "argument" and closing:
                yield from self._argument(hit)
                closing = "}"
            elif hit.name == "json" and closing == "{}":
                closing = ""
                yield Until(FIRST_NONBLANK)
                yield from json_value(reader, self.format, reader.arguments, reader.arguments_lane)
            elif hit.name in ("argument", "json"):
                strays.append(hit.text)
            elif hit.name != "leftover":
                break
        if hit is END and (reader.cut or not reader.free):
            reader.abandon_call()
            if self.calls.held:
                return
        else:
            if hit.name != "close":
                self.recovered(self.calls.close[0])
                reader.unread(hit.text)
            reader.arguments(closing)
            reader.end_call(complete=hit.name in ("close", "section_close") or not reader.tentative)
        if (stray := "".join(strays)).strip():
            reader.out.decide("text_in_call")
            reader.text(stray)

    def _argument(self, opener: Hit) -> Program[None]:
        reader, elements = self.reader, self._elements
        key = self._key_in(opener)
        reader.arguments(f"{', ' if self._keys else '{'}{encode_basestring(key)}: ")
        self._keys.add(key)
        if (marked := opener.holes.get("type")) not in elements.types.values():
            value = Value(reader, key, self._parameters.admitted(key))
        elif marked == elements.types["string"]:
            value = Value(reader, key, _STRING)
        else:
            value = Value(reader, key, _UNTYPED, marked_json=True)
        forgotten = Until(self._syntax.forgotten_value, in_value=True)
        if not (reader.free and elements.padding and (yield forgotten).name == "argument"):
            yield from skip_newlines(len(elements.padding), in_value=True)
        if reader.free:
            closed = yield from self._free_value(value)
        else:
            closed = yield from self._bound_value(value)
        if closed:
            value.close()
        else:
            value.cut()

    def _bound_value(self, value: Value) -> Program[bool]:
        """Read to the value's closer. In JSON that the grammar has checked, a string may hold that too."""
        if not value.may_be_string:
            first = yield Until(FIRST_NONBLANK, value.write, in_value=True)
            if first.following in ("{", "["):
                yield from json_value(self.reader, None, value.write, value.lane)
        return (yield Until(self._syntax.bound_value, value.write, value.lane, in_value=True)) is not END

    def _free_value(self, value: Value) -> Program[bool]:
        """Read to the value's closer, or to where it is missing. False if the value is cut."""
        reader = self.reader
        while True:
            hit = yield Until(self._syntax.free_value, value.write, value.lane, in_value=True)
            if hit.name == "closer":
                return True
            if hit.name == "argument" and not self._may_follow(self._key_in(hit)):
                reader.out.decide("markup_in_value", detail=hit.text.strip())
                value.write(hit.text[0])  # only this much: the value's closer may stand in the rest
                reader.unread(hit.text[1:])
                continue
            read = hit.text
            if hit.name == "outer" and reader.position > self._no_closer_before:
                held = [markup := hit.text]
                hit = yield Until(self._syntax.doubted_value, held.append, in_value=True)
                read = "".join(held) + hit.text
                if hit.name == "closer":
                    reader.out.decide("markup_in_value", detail=markup.strip())
                    value.write("".join(held))
                    return True
                self._no_closer_before = reader.position - len(hit.text)
                # After a cut, only markup that stands where the layout puts it is trusted.
                cut = hit is END and reader.cut and not markup.startswith(self._elements.after)
            else:
                cut = hit.name == "end" and reader.cut
            if cut:
                value.write(read)
                return False
            self.recovered(self._elements.close)
            reader.unread(read)
            return True

    def _may_follow(self, key: str) -> bool:
        """Whether an opener inside a value is the next argument's, rather than text."""
        if self.opener_needs_line_start:
            return True
        declared = self._parameters.keys
        return key not in self._keys and (key in declared or not declared)

    def _key_in(self, opener: Hit) -> str:
        key = self._unescaped(opener.holes["key"])
        return key if key in self._parameters.keys else key.strip()

    def _unescaped(self, name: str) -> str:
        return html.unescape(name) if self._elements.entities else name


class QwenXmlState(TaggedState):
    """Values stand on lines of their own, so only an opener that starts a line can end one."""

    opener_needs_line_start = True

    def proof_of_call(self) -> Patterns:
        """These models often forget `<tool_call>`. The layout tells that from a mention of the tag."""
        return self._syntax.call_goes_on


class GlmState(TaggedState):
    """No marker ends the name: it is known once an argument or the closer follows."""

    @classmethod
    def heads(cls, format: Format, calls: Calls) -> list[Pattern]:
        assert format.arguments
        followers = (literals(format.arguments.open[0])[0], calls.close[0].strip())
        return [(*shape(head), PEEK, *follower) for head in calls.open for follower in followers]

    @classmethod
    def unclosed_heads(cls, calls: Calls) -> list[Pattern]:
        followers = [(AT_END,), *map(exact, calls.openers)]
        return [(*shape(head), PEEK, *follower) for head in calls.open for follower in followers]


@cache
def _syntax(body: type[TaggedState], format: Format) -> _Syntax:
    calls, elements = format.calls, format.arguments
    assert calls and elements
    gap = exact(elements.after)
    openers = [shape(opener) for opener in elements.open]
    heads = body.heads(format, calls)
    closer = ("closer", [exact(elements.padding + elements.close), exact(elements.close)])
    section = [(*shape(calls.section_open), SPACE, *head) for head in heads] if calls.section_open else []
    closers = [shape(closer) for closer in (*calls.close, calls.section_close) if closer]
    outer = [*closers, *section, *heads]
    next_argument = [(*gap, *opener) for opener in openers]
    if not body.opener_needs_line_start:
        next_argument += openers
    first_argument = [(*head, SPACE, *opener) for head in heads if PEEK not in head for opener in openers]
    next_line = [(PEEK, "\n", *markup) for markup in (*openers, *map(shape, calls.close))]
    between = (
        ("argument", openers),
        ("close", [shape(closer) for closer in calls.close]),
        ("json", [shape(elements.json_open)] if elements.json_open else []),
        ("leftover", [shape(closer) for closer in (elements.json_close, elements.close) if closer]),
        ("section_close", [shape(calls.section_close)] if calls.section_close else []),
        ("outer", outer_markup(calls)),
    )
    return _Syntax(
        between_values=Patterns(*between),
        next_value=Patterns(*between, anchored=True),
        bound_value=Patterns(closer),
        free_value=Patterns(
            closer,
            ("argument", next_argument),
            ("outer", [(*gap, *markup) for markup in outer] + outer),
            ("end", [(*gap, AT_END)] if gap else []),
        ),
        doubted_value=Patterns(closer, ("argument", next_argument + first_argument)),
        forgotten_value=Patterns(("argument", [(PEEK, *opener) for opener in next_argument]), anchored=True),
        call_goes_on=Patterns(("proof", next_line), anchored=True),
    )
