"""The grammar of strings and keys in a notation."""

import json
import sys
from functools import lru_cache, partial
from typing import Any

from thinkrelay.schema.grammar import tags
from thinkrelay.schema.grammar.automata import Automaton, Moves, Spelling, State, Text, automaton
from thinkrelay.schema.grammar.ebnf import (
    CONTROLS,
    NOTHING,
    Rules,
    any_but,
    any_of,
    hexadecimal,
    literal,
    one_of,
    repeated,
)
from thinkrelay.schema.grammar.notation import Container, Notation
from thinkrelay.schema.grammar.tags import Tag
from thinkrelay.schema.patterns.characters import EVERYTHING, Ranges, ranges_of, without
from thinkrelay.schema.reading import Schema, SchemaError

_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)"
_BYTE = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "duration": r"-?P(\d+[YMWD])*(T(\d+(\.\d+)?[HMS])+)?",
    "email": r'([!#-?A-~]+|"[ -~]*")@[!-?A-~]+',
    "hostname": r"[A-Za-z0-9][A-Za-z0-9.-]*",
    "ipv4": rf"{_BYTE}(\.{_BYTE}){{3}}",
    "ipv6": r"[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*",
    "uri": r"[A-Za-z][A-Za-z0-9+.-]*:[!-~]*",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
}
_JSON = Spelling(f'{CONTROLS}\\"', escapes=True)
# xgrammar repeats JSON's own class at little cost a token, but 0.2.7 compiles many repetitions slowly.
_MOST_REPEATED = 256
_MOST_REQUIRED = 32
_WORDS = "^[^ ]+( [^ ]+)*$"
_LETTER_ESCAPES = dict(zip('\b\f\n\r\t"\\/', 'bfnrt"\\/', strict=True))
_PRINTABLE: Ranges = ((32, 126),)
_SURROGATES: Ranges = ((0xD800, 0xDFFF),)
_ASTRAL: Ranges = ((0x10000, sys.maxunicode),)


def demands(schema: Any) -> Text:
    """What `schema` demands of a string, if it lists none."""
    if not isinstance(schema, dict):
        return Text()
    least, most = int(schema.get("minLength", 0)), schema.get("maxLength")
    if most is not None and least > most:
        raise SchemaError("no value can satisfy it")
    format = _FORMATS.get(str(schema.get("format")))
    patterns = (schema.get("pattern"), format and f"^(?:{format})$")
    return Text(
        tuple(one for one in patterns if isinstance(one, str)), least, None if most is None else int(most)
    )


def raw_text(schema: Schema, *markup: str) -> list[Tag]:
    """The ways to write a string as it is, without quotes and without `markup`."""
    if "enum" in schema:
        return [tags.text(value) for value in schema["enum"] if not any(text in value for text in markup)]
    if (text := demands(schema)) == Text():
        return [tags.any_text(markup)]
    rules = Rules()
    return [rules.tag(Strings(Notation(), rules).spelled(text, Spelling(markup=markup)))]


class Strings:
    def __init__(self, notation: Notation, rules: Rules) -> None:
        self._notation, self._rules = notation, rules

    def quoted(self, text: Text) -> str:
        return one_of(f"{literal(quote)} {self._through(text, quote)}" for quote in self._notation.quotes)

    def spelled(self, text: Text, spelling: Spelling, end: str = NOTHING) -> str:
        """The string and its `end`. A rule that ends only with the quote is cheap to match tokens with."""
        if not spelling.escapes and spelling.markup:  # Raw text is as long as it is written.
            spelling = spelling._replace(by_character=text.most is not None)
            unbounded = automaton(text._replace(most=None), spelling)
            return self._rules.within(self._states(unbounded, spelling, end), text.most)
        found = automaton(text, spelling)
        if found.is_whole or text.patterns or text.other_than or not spelling.escapes or text.most == 0:
            return self._states(found, spelling, end)
        return self._counted(text.least, text.most, spelling, end)

    def _counted(self, least: int, most: int | None, spelling: Spelling, end: str) -> str:
        """xgrammar counts far only in one class, so counting stops at an escape or at possible markup."""
        stops = {markup[0]: literal(markup[0]) for markup in spelling.markup if len(markup) > 1}
        stops[""] = f'"\\\\" {self._escape(EVERYTHING)}'
        rests = one_of(
            f"{stop} {self._states(automaton(Text(begun=begun), spelling), spelling, end)}"
            for begun, stop in stops.items()
        )
        counted = any_but(spelling.characters + "".join(markup[0] for markup in spelling.markup))
        least = min(least, _MOST_REQUIRED)
        more = None if most is None else most - least
        if spelling == _JSON and more is not None and more <= _MOST_REPEATED:
            run = repeated(counted, 0, more)
        else:
            run = self._rules.within(f"{counted}*", more)
        options = [f"{repeated(counted, least, least)} {run} {one_of([end, rests])}"]
        if least:
            options.append(f"{repeated(counted, 0, least - 1)} {rests}")
        return self._rules.name(one_of(options))

    def spellings(self, value: str) -> list[str]:
        """None if the notation cannot hold the value."""
        found = []
        for quote in self._notation.quotes:
            for inside in self._escaped(value, quote) if self._notation.escapes else [value]:
                if not any(end in inside for end in self._ends(quote)):
                    found.append(literal(quote + inside + quote))
        return found

    def key(self, container: Container, key: str) -> str:
        is_bare = (
            container.bare_keys and key == key.strip() and set(key).isdisjoint(self._not_bare(container))
        )
        options = [literal(key)] if key and is_bare else []
        if all(self._notation.quotes) and not (options and key.isidentifier()):
            options += self.spellings(key)
        if not options:
            raise SchemaError(f"this model's call syntax cannot spell the parameter {key!r}")
        return one_of(options)

    def any_key(self, container: Container, text: Text) -> str:
        options = [self.quoted(text)] if all(self._notation.quotes) else []
        if container.bare_keys:
            bare = text._replace(patterns=(*text.patterns, _WORDS), least=max(text.least, 1))
            options.append(self.spelled(bare, Spelling(self._not_bare(container))))
        return one_of(options)

    def _not_bare(self, container: Container) -> str:
        notation = self._notation
        markup = [*notation.quotes, notation.closer, '"', container.entry.partition("{key}")[2]]
        # A key must not turn its own opener into the closer, as a slash does in XML.
        markup.append(notation.closer.removeprefix(container.entry.partition("{key}")[0]))
        for each in (container, notation.object, notation.array):
            markup += [each.open, each.separator, each.close]
        # A notation that has no escapes writes even a key of several words as it is.
        return CONTROLS + " " * notation.escapes + "".join(text[:1] for text in markup)

    def _ends(self, quote: str) -> tuple[str, ...]:
        return tuple(end for end in ("" if self._notation.escapes else quote, self._notation.closer) if end)

    def _through(self, text: Text, quote: str) -> str:
        if self._notation.escapes:
            spelling = Spelling(f"{CONTROLS}\\{quote}", self._ends(quote), escapes=True)
            return self.spelled(text, spelling, literal(quote))
        return f"{self.spelled(text, Spelling(markup=self._ends(quote)))} {literal(quote)}"

    def _states(self, automaton: Automaton, spelling: Spelling, end: str) -> str:
        start, moves, _ = automaton

        def name(state: State) -> str:
            if state in moves:
                return self._rules.mention((state, spelling))
            excludes = ", ".join(map(literal, spelling.markup))
            return self._rules.name(f"TagDispatch(loop_after_dispatch=false, excludes=({excludes}))")

        def body(found: Moves) -> str:
            plain = [f"{any_of(ranges)} {name(to)}" for to, ranges in found.plain.items()]
            escapes = ((self._escape(ranges), to) for to, ranges in found.escaped.items())
            escaped = [f'"\\\\" {escape} {name(to)}' for escape, to in escapes if escape]
            return " | ".join([end] * found.may_end + plain + escaped)

        for state, found in moves.items():
            self._rules.define((state, spelling), partial(body, found))
        return name(start)

    def _escape(self, ranges: Ranges) -> str:
        body = _escapes(self._notation, ranges)
        return body and self._rules.name(body)

    def _escaped(self, value: str, quote: str) -> list[str]:
        inside = json.dumps(value, ensure_ascii=False)[1:-1]
        found = [inside if quote == '"' else inside.replace('\\"', '"').replace(quote, "\\" + quote)]
        if len(self._notation.code_escapes) > 1 and repr(value)[0] == quote:  # Python has other escapes.
            found.append(repr(value)[1:-1])
        return found


@lru_cache(maxsize=256)
def _escapes(notation: Notation, ranges: Ranges) -> str:
    """What may follow a backslash to mean one of these characters, or nothing."""
    letters = _LETTER_ESCAPES | {quote: quote for quote in notation.quotes}
    fitting = [letter for meant, letter in letters.items() if not without(ranges_of(meant), ranges)]
    options = [any_of(ranges_of(fitting))] if fitting else []
    coded = without(ranges, _SURROGATES)
    if ranges[-1][1] < 127:  # Nobody writes these as codes, and each code would cost states.
        coded = without(coded, _PRINTABLE)
    for letter, digits in notation.code_escapes:
        for first, last in without(coded, without(EVERYTHING, ((0, 16**digits - 1),))):
            options.append(f'"{letter}" {hexadecimal(first, last, digits)}')
    if not without(_ASTRAL, ranges):
        options.append(f'"u" {hexadecimal(0xD800, 0xDBFF, 4)} "\\\\u" {hexadecimal(0xDC00, 0xDFFF, 4)}')
    return " | ".join(options)
