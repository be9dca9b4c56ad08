"""Gemma's JSON dialect: bare keys, and raw strings between two quote markers."""

from functools import cache
from typing import Any

from thinkrelay.parsers.format import Calls, Format
from thinkrelay.parsers.scan.patterns import (
    END,
    NEXT_CHARACTER,
    PEEK,
    SPACE,
    Hit,
    Pattern,
    Patterns,
    exact,
    shape,
)
from thinkrelay.parsers.scan.reader import Program, Until
from thinkrelay.parsers.spec import Schema
from thinkrelay.parsers.syntaxes.base import (
    NativeGrammarState,
    WrittenCall,
    as_json,
    outer_markup,
)
from thinkrelay.parsers.syntaxes.json_text import decoded
from thinkrelay.parsers.syntaxes.quoted_strings import QUOTES, Bracket, QuotedStrings
from thinkrelay.schema.grammar.notation import Container, Notation
from thinkrelay.schema.grammar.tags import Tag
from thinkrelay.schema.grammar.values import arguments_grammar
from thinkrelay.schema.reading import ordered

_CLOSERS = {"{": "}", "[": "]"}


@cache
def _patterns(calls: Calls) -> tuple[Patterns, Patterns, Patterns, Patterns]:
    """Outside strings, then inside one: under a grammar, when free, and after the call's closer."""
    quote = ("quote", [exact(calls.quote)])
    closers = [(*brace, *shape(closer)) for closer in calls.close for brace in ("}", "")]
    return (
        Patterns(
            quote,
            ("outer", outer_markup(calls)),
            ("mark", map(exact, "{}[],:")),
            ("ordinary", map(exact, QUOTES)),
        ),
        Patterns(quote),
        Patterns(
            quote, ("outer", [*closers, *((ordinary, *closer) for ordinary in "\"'" for closer in closers)])
        ),
        Patterns(quote, ("call", [(*shape(head), "{") for head in calls.open])),
    )


def dialect(quote: str) -> Notation:
    return Notation(Container("{", "{key}:{value}", ",", "}", bare_keys=True), quotes=(quote,), escapes=False)


def _written(value: Any, calls: Calls) -> str:
    if isinstance(value, dict):
        members = (f"{key}:{_written(item, calls)}" for key, item in ordered(value, calls.key_order).items())
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_written(item, calls) for item in value) + "]"
    return calls.quote + value + calls.quote if isinstance(value, str) else as_json(value)


class DialectState(NativeGrammarState):
    own_keys = ("calls.quote",)
    body_ends_name = True

    @classmethod
    def write(cls, format: Format, calls: Calls, call: WrittenCall, index: int) -> str:
        return _written(call.arguments, calls)

    @classmethod
    def grammar(cls, format: Format, calls: Calls, name: str, schema: Schema | None) -> Tag:
        return arguments_grammar(schema, calls.key_order, dialect(calls.quote))

    @classmethod
    def heads(cls, format: Format, calls: Calls) -> list[Pattern]:
        return [(*shape(head), PEEK, "{") for head in calls.open]

    @classmethod
    def argument_starts(cls, format: Format, calls: Calls) -> list[Pattern]:
        return [(PEEK, "{", SPACE, "}"), (PEEK, "{", SPACE, "{bare_key}", SPACE, ":")]

    def read(self, head: Hit) -> Program[None]:
        reader = self.reader
        tool = reader.begin_call(self.name_in(head))
        strings = QuotedStrings(reader, reader.arguments, self.calls, tool, self._searched)
        brackets: list[Bracket] = []
        bare: list[str] = []
        step = Until(_patterns(self.calls)[0], bare.append)
        at_key = after_value = in_word = False
        while True:
            hit = yield step
            if hit.name == "ordinary":
                # Under a grammar, a key is bare whatever it begins with.
                in_word = in_word or bool("".join(bare).strip()) or (at_key and not reader.unconstrained)
            if (hit.text == ":" and not at_key) or (hit.name == "ordinary" and in_word):
                bare.append(hit.text)
                continue
            word, in_word = "".join(bare).strip(), False
            bare.clear()
            in_value = word or len(brackets) > 1 or not after_value
            if hit is END and (in_value or reader.cut or not reader.unconstrained):
                reader.arguments(word)
                return reader.abandon_call()
            if word:
                strings.note_word(word, len(brackets), at_key)
                reader.arguments(as_json(word) if at_key else decoded(word)[1])
            is_string = hit.name in ("quote", "ordinary")
            after_value = (is_string and not at_key) or hit.text in ("}", "]")
            if is_string:
                string = (
                    self._string(strings) if hit.name == "quote" else strings.read(hit.text, brackets, at_key)
                )
                if not (yield from string):
                    return reader.abandon_call()
            elif hit.name != "mark":
                self.recovered(brackets[-1].closer)
                reader.unread(hit.text)
                closers = "".join(bracket.closer for bracket in reversed(brackets))
                return self._end(strings, closers, complete=not reader.in_thought)
            elif after_value and len(brackets) == 1:
                return self._end(strings, hit.text, complete=True)
            else:
                reader.arguments(hit.text + " " * (hit.text in ",:"))
                if hit.text in _CLOSERS:
                    brackets.append(Bracket(_CLOSERS[hit.text], has_keys=hit.text == "{"))
                elif after_value:
                    brackets.pop()
                at_key = hit.text in "{," and brackets[-1].has_keys

    def _end(self, strings: QuotedStrings, closers: str, complete: bool) -> None:
        if strings.ambiguous:
            self.reader.out.decide("broken_arguments")
        else:
            self.reader.arguments(closers)
        self.reader.end_call(complete=complete and not strings.ambiguous, closer_owed=True)

    def _string(self, strings: QuotedStrings) -> Program[bool]:
        reader = self.reader
        _, bound, free, doubted = _patterns(self.calls)
        reader.arguments('"')
        search = free if reader.unconstrained else bound
        hit = yield Until(search, strings.text, strings.fast_path, in_value=True)
        if hit is END:
            return False
        if hit.name == "outer":
            held = [hit.text]
            hit = yield Until(doubted, held.append, in_value=True)
            if hit.name == "quote":
                reader.out.decide("markup_in_value", detail=held[0])
                strings.text("".join(held))
            else:
                reader.unread("".join(held) + hit.text)
                if held[0][0] in "\"'":  # It may be the value's last character, or stand for the closer.
                    strings.text((yield Until(NEXT_CHARACTER, in_value=True)).text)
                    strings.ambiguous = True
        if hit.name != "quote":
            self.recovered(self.calls.quote)
        reader.arguments('"')
        return True
