"""Turning Python's literals into JSON while they arrive. JSON's own spellings are read as well."""

import json
import re
import sys
from functools import cache
from typing import Any, NamedTuple

from thinkrelay.parsers.format import Calls
from thinkrelay.parsers.grammar.notation import Notation
from thinkrelay.parsers.patterns import AT_END, END, HEX, NOTHING, PEEK, SPACE, Hit, Patterns, exact
from thinkrelay.parsers.reader import FastPath, Program, Reader, Sink, Until
from thinkrelay.parsers.schema import ordered
from thinkrelay.parsers.syntaxes.base import CallReader, as_json, outer_markup
from thinkrelay.parsers.syntaxes.json_text import decoded, escaped, string_fast_path

PYTHON = Notation(
    quotes=("'", '"'),
    true=("True", "true"),
    false=("False", "false"),
    null=("None", "null"),
    code_escapes=(("x", 2), ("u", 4), ("U", 8)),
)
_QUOTES = ('"""', "'''", '"', "'")
_IN_JSON = {"{": "{}", "[": "[]", "(": "[]"}
_LETTERS = {"'": "'", "/": "/", "a": "\\u0007", "v": "\\u000b", "\n": ""}
_ESCAPES = [
    *(("\\", letter) for letter in (*_LETTERS, *'"\\bfnrt')),
    *(("\\", letter, *[HEX] * digits) for letter, digits in PYTHON.code_escapes),
]


class _InString(NamedTuple):
    strict: Patterns  # Any unescaped quote ends the string.
    lenient: Patterns  # A quote ends it only where a string can end.
    watchful: Patterns  # This is `lenient`, and also finds the markup around calls.


@cache
def _between_strings(calls: Calls | None) -> Patterns:
    outer = outer_markup(calls) if calls else []
    return Patterns(("outer", outer), ("quote", map(exact, _QUOTES)), ("mark", map(exact, "{}[](),:=")))


@cache
def _in_string(calls: Calls | None, quote: str) -> _InString:
    outer = outer_markup(calls) if calls else []
    followers = [("\n",), *((SPACE, *after) for after in (*",:=)]}", (AT_END,), *outer))]
    closing = ("closing", [(*quote, PEEK, *follower) for follower in followers])
    escapes, inner = ("escape", _ESCAPES), ("inner", [exact(quote)])
    # No marker may divide calls, so the start of the next one shows that a quote was forgotten.
    separator = calls.between.strip() if calls else ""
    next_call = (")", PEEK, SPACE, *separator, SPACE, "{callee}", "(", "{keyword}", "=", *quote)
    return _InString(
        Patterns(escapes, ("closing", [exact(quote)])),
        Patterns(escapes, closing, inner),
        Patterns(escapes, closing, inner, ("outer", outer), ("next_call", [next_call])),
    )


class PythonLiteral:
    """One container, or the keyword arguments of a call if `calls` is given. Its JSON goes to `sink`.

    `source` is the reader that runs `read`, which inside a tagged value is not the call's own.
    """

    def __init__(
        self, reader: CallReader, source: Reader | CallReader, sink: Sink, calls: Calls | None
    ) -> None:
        self._reader, self._source, self._sink, self._calls = reader, source, sink, calls
        self.owed: list[str] = []  # These JSON brackets are still to be closed.
        self.well_formed = True
        self.expected = "value"  # The next thing is a "key", a "colon", a "value" or a "comma".
        self._comma = ""  # A comma waits for the next entry, since Python allows one at the end.

    def read(self) -> Program[Hit]:
        """Read to the outermost closing bracket, or to the END or outer markup that comes in its place."""
        if self._calls:
            self._open("{")
        bare: list[str] = []
        step = Until(_between_strings(self._calls), bare.append)
        while True:
            hit = yield step
            word = "".join(bare).strip()
            bare.clear()
            if hit is END:
                self._sink(word and self._comma + word)
                self.well_formed &= not word
                return hit
            if word:
                self._word(word)
            if hit.name == "outer" or (self._calls and len(self.owed) == 1 and hit.text == "]"):
                return hit._replace(name="outer")
            if hit.name == "quote":
                if not (yield from self._string(hit.text)):
                    self.well_formed = False
                    return END
            else:
                self._mark(hit.text)
                if not self.owed:
                    return hit

    def _begin_entry(self) -> bool:
        """Whether what begins here is a key."""
        is_key = self.expected == "key"
        self.well_formed &= is_key or self.expected == "value"
        self._sink(self._comma)
        self._comma, self.expected = "", "colon" if is_key else "comma"
        return is_key

    def _word(self, word: str) -> None:
        if self._begin_entry():
            self._sink(as_json(word))
        else:
            kind, text = decoded(word)
            # In a tagged value, a word that is no literal shows that the whole is text.
            self.well_formed &= kind != "string" or self._calls is not None
            self._sink(text)

    def _open(self, bracket: str) -> None:
        self.well_formed &= not self._begin_entry()
        opener, closer = _IN_JSON[bracket][0], _IN_JSON[bracket][1]
        self._sink(opener)
        self.owed.append(closer)
        self.expected = "key" if opener == "{" else "value"

    def _mark(self, mark: str) -> None:
        entry = "key" if self.owed[-1:] == ["}"] else "value"
        if mark in _IN_JSON:
            self._open(mark)
        elif mark in ":=":
            self.well_formed &= self.expected == "colon"
            self._sink(": ")
            self.expected = "value"
        elif mark == ",":
            self.well_formed &= self.expected == "comma"
            self._comma, self.expected = ", ", entry
        else:
            self.well_formed &= self.expected in ("comma", entry)
            self._sink(self.owed.pop())
            self._comma, self.expected = "", "comma"

    def _string(self, quote: str) -> Program[bool]:
        """False if the output ends inside it."""
        reader, searches = self._reader, _in_string(self._calls, quote)
        self._begin_entry()
        self._sink('"')
        search = searches.watchful if self._calls and reader.unconstrained else searches.strict
        while (hit := (yield Until(search, self._text, self._fast_path, in_value=True))).name != "closing":
            if hit is END:
                return False
            if hit.name == "escape":
                self._sink(_json_escape(hit.text))
            elif hit.name == "inner":
                reader.out.decide("unescaped_quote")
                self._text(hit.text)
            elif hit.name == "next_call" and not reader.offers(hit.holes["callee"]):
                self._text(hit.text)
            elif (yield from self._string_goes_on(hit, searches.lenient)):
                reader.out.decide("markup_in_value", detail=hit.text)
                search = searches.lenient
            else:
                reader.out.decide("closer_recovered", detail=quote)
                break
        self._sink('"')
        return True

    def _string_goes_on(self, markup: Hit, search: Patterns) -> Program[bool]:
        """Outer markup is text if the next quote closes the string. Nothing is left read."""
        held = [markup.text]
        while (hit := (yield Until(search, held.append, in_value=True))).name == "escape":
            held.append(hit.text)
        self._source.unread("".join(held) + hit.text)
        return hit.name == "closing" or (hit is END and self._reader.cut)

    def _text(self, text: str) -> None:
        self._sink(escaped(text))

    def _fast_path(self) -> FastPath | None:
        return string_fast_path(self._reader)


class PythonContainer(Reader):
    """A list or a dict that is fed as a tagged value's text."""

    def __init__(self, reader: CallReader, sink: Sink) -> None:
        super().__init__()
        self._literal, self._sink = PythonLiteral(reader, self, sink, None), sink
        self.start(self._read())

    @property
    def well_formed(self) -> bool:
        return self._literal.well_formed

    def _read(self) -> Program[None]:
        closed = (yield from self._literal.read()) is not END
        self._literal.well_formed &= closed
        yield Until(NOTHING, self._after_the_end)

    def _after_the_end(self, text: str) -> None:
        self._literal.well_formed &= text.isspace()
        self._sink(re.sub(r"\s", "", text))


def pass_arguments(reader: CallReader, calls: Calls) -> Program[None]:
    """Give the rest of a call that proved to be none to `reader` as text."""
    depth, step = 1, Until(_between_strings(calls), reader.text)
    while depth and (hit := (yield step)).name in ("quote", "mark"):
        reader.text(hit.text)
        depth += (hit.text == "(") - (hit.text == ")")
        if hit.name == "quote":
            inside = Until(_in_string(calls, hit.text).strict, reader.text, in_value=True)
            while (hit := (yield inside)).name == "escape":
                reader.text(hit.text)
            reader.text(hit.text)
    if depth:
        reader.unread(hit.text)


def as_python(value: Any, key_order: str) -> str:
    if isinstance(value, dict):
        members = ordered(value, key_order).items()
        return "{" + ", ".join(f"{key!r}: {as_python(item, key_order)}" for key, item in members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(as_python(item, key_order) for item in value) + "]"
    return repr(value)


def _json_escape(escape: str) -> str:
    if escape[1] not in "xU":
        return _LETTERS.get(escape[1], escape)
    code = int(escape[2:], 16)
    return json.dumps(chr(code) if code <= sys.maxunicode else escape)[1:-1]
