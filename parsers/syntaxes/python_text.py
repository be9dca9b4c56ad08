"""Turning Python's literals into JSON while they arrive. JSON's own spellings are read as well."""

from functools import cache
from typing import Any

from thinkrelay.parsers.format import Calls
from thinkrelay.parsers.scan.patterns import END, FIRST_NONBLANK, PEEK, Hit, Patterns, exact
from thinkrelay.parsers.scan.reader import Program, Reader, Sink, Until
from thinkrelay.parsers.syntaxes.base import CallReader, as_json, outer_markup
from thinkrelay.parsers.syntaxes.json_text import decoded, spoil_what_follows
from thinkrelay.parsers.syntaxes.quoted_strings import (
    CODE_ESCAPES,
    QUOTES,
    Bracket,
    QuotedStrings,
    pass_string,
)
from thinkrelay.schema.grammar.notation import Notation
from thinkrelay.schema.reading import ordered

PYTHON = Notation(
    quotes=("'", '"'),
    true=("True", "true"),
    false=("False", "false"),
    null=("None", "null"),
    code_escapes=CODE_ESCAPES,
)
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_EMPTY = Patterns(("empty", [(PEEK, ")")]), anchored=True)


@cache
def _between_strings(calls: Calls | None) -> Patterns:
    outer = outer_markup(calls) if calls else []
    return Patterns(("outer", outer), ("quote", map(exact, QUOTES)), ("mark", map(exact, "{}[](),:=")))


class PythonLiteral:
    """One container, or the keyword arguments of a call if `calls` is given. Its JSON goes to `sink`.

    `source` is the reader that runs `read`, which inside a tagged value is not the call's own.
    """

    def __init__(
        self, source: Reader | CallReader, strings: QuotedStrings, sink: Sink, calls: Calls | None
    ) -> None:
        self._source, self._strings, self._sink, self._calls = source, strings, sink, calls
        self.brackets: list[Bracket] = []
        self.well_formed = True
        self.expected = "value"  # The next thing is a "key", a "colon", a "value" or a "comma".
        self._comma = ""  # A comma waits for the next entry, since Python allows one at the end.
        self._has_comma: list[bool] = []  # This has an entry for each bracket.

    def read(self) -> Program[Hit]:
        """Read to the outermost closing bracket, or to the END or outer markup that comes in its place.

        A call's own closing bracket is not written.
        """
        if self._calls:
            self._open(Bracket(")", has_keys=True))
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
            if word and not (word == "set" and hit.text == "(" and (yield Until(_EMPTY)).name == "empty"):
                self._word(word)
            if hit.name == "outer" or (self._calls and len(self.brackets) == 1 and hit.text == "]"):
                return hit._replace(name="outer")
            if hit.name == "quote":
                if not (yield from self._strings.read(hit.text, self.brackets, self._begin_entry())):
                    self.well_formed = False
                    return END
            elif hit.text in _CLOSERS:
                has_keys = hit.text == "{" and not (yield from self._is_set())
                self._open(Bracket(_CLOSERS[hit.text], has_keys))
            else:
                self._mark(hit.text)
                if not self.brackets:
                    return hit

    def _is_set(self) -> Program[bool]:
        """Whether braces hold entries with no keys. Nothing is left read."""
        read: list[str] = []
        step = Until(_between_strings(self._calls), read.append)
        while (hit := (yield step)).name == "quote":
            read.append(hit.text)
            yield from pass_string(hit.text, read.append)
        first_entry = "".join(read)
        self._source.unread(first_entry + hit.text)
        return hit.text in (",", "}") if first_entry.strip() else hit.text == "("

    def _begin_entry(self) -> bool:
        """Whether what begins here is a key."""
        is_key = self.expected == "key"
        self.well_formed &= is_key or self.expected == "value"
        self._sink(self._comma)
        self._comma, self.expected = "", "colon" if is_key else "comma"
        return is_key

    def _word(self, word: str) -> None:
        is_key = self._begin_entry()
        self._strings.note_word(word, len(self.brackets), is_key)
        if is_key:
            self._sink(as_json(word))
        else:
            kind, text = decoded(word)
            # In a tagged value, a word that is no literal shows that the whole is text.
            self.well_formed &= kind != "string" or self._calls is not None
            self._sink(text)

    def _open(self, bracket: Bracket) -> None:
        self.well_formed &= not self._begin_entry()
        self._sink("{" if bracket.has_keys else "[")
        self.brackets.append(bracket)
        self._has_comma.append(False)
        self.expected = "key" if bracket.has_keys else "value"

    def _mark(self, mark: str) -> None:
        bracket = self.brackets[-1]
        entry = "key" if bracket.has_keys else "value"
        if mark in ":=":
            self.well_formed &= self.expected == "colon"
            self._sink(": ")
            self.expected = "value"
        elif mark == ",":
            self.well_formed &= self.expected == "comma"
            self._comma, self.expected, self._has_comma[-1] = ", ", entry, True
        else:
            self.brackets.pop()
            # Parentheses around one value make no tuple of it.
            is_group = not self._has_comma.pop() and bracket == (")", False) and self.expected == "comma"
            self.well_formed &= self.expected in ("comma", entry) and not is_group
            if self.brackets or not self._calls:
                self._sink(bracket.json_closer)
            self._comma, self.expected = "", "comma"


class PythonContainer(Reader):
    """A list or a dict that is fed as a tagged value's text."""

    def __init__(self, reader: CallReader, sink: Sink) -> None:
        super().__init__()
        self._literal, self._sink = PythonLiteral(self, QuotedStrings(reader, sink), sink, None), sink
        self.start(self._read())

    @property
    def well_formed(self) -> bool:
        return self._literal.well_formed

    def _read(self) -> Program[None]:
        closed = (yield from self._literal.read()) is not END
        self._literal.well_formed &= closed
        if (yield Until(FIRST_NONBLANK)) is not END:
            self._literal.well_formed = False
            yield from spoil_what_follows(self._sink)


def pass_arguments(reader: CallReader, calls: Calls) -> Program[None]:
    """Give the rest of a call that proved to be none to `reader` as text."""
    depth, step = 1, Until(_between_strings(calls), reader.text)
    while depth and (hit := (yield step)).name in ("quote", "mark"):
        reader.text(hit.text)
        depth += (hit.text == "(") - (hit.text == ")")
        if hit.name == "quote":
            hit = yield from pass_string(hit.text, reader.text)
    if depth:
        reader.unread(hit.text)


def as_python(value: Any, key_order: str) -> str:
    if isinstance(value, dict):
        members = ordered(value, key_order).items()
        return "{" + ", ".join(f"{key!r}: {as_python(item, key_order)}" for key, item in members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(as_python(item, key_order) for item in value) + "]"
    return repr(value)
