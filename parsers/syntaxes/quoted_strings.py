"""Strings in ordinary quotes, in which a model may leave the same quote unescaped.

A quote ends its string only if the call can go on from there. Inner quotes come in pairs, so their count
shows afterwards whether that reading was the only one. If it was not, the call is broken.
"""

import json
import re
import sys
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

from thinkrelay.parsers.format import Calls
from thinkrelay.parsers.scan.patterns import ANY, AT_END, END, HEX, PEEK, SPACE, Hit, Pattern, Patterns, exact
from thinkrelay.parsers.scan.reader import FastPath, Program, Sink, Until
from thinkrelay.parsers.spec import Tool
from thinkrelay.parsers.syntaxes.base import CallReader, FailedSearch, outer_markup
from thinkrelay.parsers.syntaxes.json_text import decoded, escaped, string_fast_path

QUOTES = ('"""', "'''", '"', "'")
CODE_ESCAPES = (("x", 2), ("u", 4), ("U", 8))
_LETTERS = {"'": "'", "/": "/", "a": "\\u0007", "v": "\\u000b", "\n": ""}
_CONTRACTIONS = ("s", "t", "d", "m", "re", "ve", "ll")
_QUOTE_IN_WORD = re.compile(r"""["“”`]|(?<!\w)'|'(?!\w)""")
_MARK = Patterns(("mark", [(SPACE, mark) for mark in ",:=)]}"]), anchored=True)
_ENTRY = Patterns(
    ("quote", [(SPACE, *quote) for quote in QUOTES]),
    ("closer", [(PEEK, SPACE, closer) for closer in ")]}"]),
    ("key", [(SPACE, "{keyword}", SPACE, "="), (SPACE, "{key}", ":")]),
    anchored=True,
)


class Bracket(NamedTuple):
    """A container that is still open."""

    closer: str  # This is the bracket as the model writes it.
    has_keys: bool

    @property
    def json_closer(self) -> str:
        return "}" if self.has_keys else "]"


def _escapes(quote: str) -> tuple[str, list[Pattern]]:
    letters = [letter for letter in (*_LETTERS, *'"\\bfnrt') if letter != "/" or quote == '"']
    codes = [("\\", letter, *[HEX] * digits) for letter, digits in CODE_ESCAPES]
    return "escape", [*(("\\", letter) for letter in letters), *codes]


@cache
def _in_strict_string(quote: str) -> Patterns:
    return Patterns(_escapes(quote), ("closer", [exact(quote)]))


@cache
def _in_string(calls: Calls, quote: str) -> Patterns:
    outer, closers = outer_markup(calls), list(filter(None, (quote, calls.quote)))
    followers = [("\n",), *((SPACE, *after) for after in (*",:=)]}", (AT_END,), *outer))]
    joins = [
        (blank, SPACE, *plus, *quote, "{bare_key}", ANY) for blank in " \n" for plus in ((), ("+", SPACE))
    ]
    bracket, equals = ("}", ":") if calls.quote else (")", "=")
    brackets = [(bracket,), *[(bracket, SPACE, "]"), ("]",)] * calls.bracketed]
    # No marker may divide calls, so the start of the next one shows that a quote was forgotten.
    next_call = (")", PEEK, SPACE, *calls.between.strip(), SPACE, "{callee}", "(", "{keyword}", "=", *quote)
    return Patterns(
        _escapes(quote),
        ("joined", [(*quote, PEEK, *join) for join in joins]),
        ("possible_closer", [(*closer, PEEK, *follower) for closer in closers for follower in followers]),
        ("before_key", [(*quote, PEEK, " ", SPACE, "{bare_key}", equals, SPACE, *quote)]),
        (
            "apostrophe",
            [("'", PEEK, *end, after) for end in _CONTRACTIONS for after in " ,.!?" if quote == "'"],
        ),
        ("inner", map(exact, closers)),
        ("key", [(",", SPACE, "{bare_key}", equals, SPACE, PEEK, ANY)]),
        ("outer", [*outer, *((*closing, SPACE, *markup) for closing in brackets for markup in outer)]),
        ("next_call", [] if calls.quote else [next_call]),
    )


@cache
def _after_brackets(calls: Calls) -> Patterns:
    list_ends = [(SPACE,), *[(SPACE, "]", SPACE), (SPACE, ",", SPACE, "]", SPACE)] * calls.bracketed]
    return Patterns(
        ("outer", [(*end, *markup) for end in list_ends for markup in outer_markup(calls)]),
        ("turn_end", [(*end, AT_END) for end in list_ends]),
        ("next_call", [] if calls.quote else [(SPACE, *calls.between.strip(), SPACE, "{callee}", "(")]),
        ("list_end", list_ends[1:] if calls.bracketed else [("\n",), (" ",)]),
        anchored=True,
    )


def pass_string(quote: str, sink: Sink) -> Program[Hit]:
    """Give `sink` the rest of a string as it is written, to its first unescaped quote or the END."""
    step = Until(_in_strict_string(quote), sink, in_value=True)
    while (hit := (yield step)).name == "escape":
        sink(hit.text)
    sink(hit.text)
    return hit


class QuotedStrings:
    """Reads the strings of one call, or without `calls` those of one container, and writes their JSON."""

    def __init__(
        self,
        reader: CallReader,
        sink: Sink,
        calls: Calls | None = None,
        tool: Tool | None = None,
        searched: FailedSearch | None = None,
    ) -> None:
        self._reader, self._sink, self._tool = reader, sink, tool
        self._calls = calls if reader.unconstrained else None
        self._searched = searched or FailedSearch()
        self._has_unpaired_quote = False
        self._follows_bare_text = False
        self._given: set[str] = set()  # The call has these keys so far.
        self.ambiguous = False  # The call's strings could be divided in another way.

    @cached_property
    def _declared(self) -> set[str]:
        return set(self._tool.types.keys) if self._tool else set()

    def note_word(self, word: str, depth: int, is_key: bool) -> None:
        """Take note of a key or a value without quotes. Nothing shows where such a string ends."""
        if not self._calls:
            return
        if not is_key:
            self._follows_bare_text = decoded(word)[0] == "string"
            self.ambiguous |= len(_QUOTE_IN_WORD.findall(word)) % 2 == 1
        elif depth == 1:
            self.ambiguous |= self._follows_bare_text and not self._may_come(word)
            self._follows_bare_text = False
            self._given.add(word)

    def read(self, quote: str, brackets: Sequence[Bracket], is_key: bool) -> Program[bool]:
        """Read from just after the opening quote. False if the output ends inside the string."""
        self._sink('"')
        if self._calls and not is_key:
            closed = yield from self._read_leniently(self._calls, quote, brackets)
        else:
            written: list[str] = []
            sink = written.append if is_key and self._calls else self._sink
            closed = yield from self._read_strictly(quote, sink, streams=not is_key)
            self._sink("".join(written))
            if len(brackets) == 1:
                self._given.add("".join(written))
        self._sink('"' * closed)
        return closed

    def _read_strictly(self, quote: str, sink: Sink, streams: bool) -> Program[bool]:
        step = Until(_in_strict_string(quote), lambda text: sink(escaped(text)), in_value=True)
        if streams:
            step = step._replace(fast_path=self.fast_path)
        while (hit := (yield step)).name == "escape":
            sink(_json_escape(hit.text))
        return hit is not END

    def _read_leniently(self, calls: Calls, quote: str, brackets: Sequence[Bracket]) -> Program[bool]:
        reader, search = self._reader, _in_string(calls, quote)
        step = Until(search, self.text, self.fast_path, in_value=True)
        inner_quotes, may_have_ended = 0, False
        while (hit := (yield step)) is not END:
            odd = inner_quotes % 2 == 1
            if hit.name == "possible_closer" and (yield from self._ends_here(calls, search, brackets, odd)):
                # A string with an unpaired quote may have been only the first part of this one.
                self.ambiguous |= (odd and may_have_ended) or (inner_quotes > 0 and self._has_unpaired_quote)
                self._has_unpaired_quote |= odd
                return True
            if self._is_markup(hit):
                if (yield from self._read_past_markup(hit, search)):
                    continue
                reader.out.decide("closer_recovered", detail=quote)
                self.ambiguous |= bool(inner_quotes) or may_have_ended or len(brackets) > 1
                return True
            if hit.name in ("key", "before_key") and self._may_come(hit.holes["bare_key"]):
                may_have_ended = True
                self.ambiguous |= odd and hit.following == quote[0] if hit.name == "key" else not odd
            elif hit.name == "joined":  # Python would join two strings here.
                self.ambiguous |= not odd and (bool(hit.holes["bare_key"]) or hit.following == "\n")
            may_have_ended |= hit.name == "possible_closer"
            inner_quotes += self._write(hit)
        return False

    def _write(self, hit: Hit) -> bool:
        """Write what was found as part of the string. True for a quote that should have a partner."""
        if _is_quote(hit) or hit.name == "apostrophe":
            self._reader.out.decide("unescaped_quote")
        self._sink(_json_escape(hit.text) if hit.name == "escape" else escaped(hit.text))
        return _is_quote(hit)

    def _is_markup(self, hit: Hit) -> bool:
        return hit.name == "outer" or (hit.name == "next_call" and self._reader.offers(hit.holes["callee"]))

    def _may_come(self, key: str) -> bool:
        return key not in self._given and (key in self._declared or not self._declared)

    def _ends_here(
        self, calls: Calls, search: Patterns, brackets: Sequence[Bracket], odd: bool
    ) -> Program[bool]:
        """Whether the quote just read closes its string, which holds an even or `odd` number of others."""
        reader, read = self._reader, list[str]()
        ends = yield from self._call_goes_on(calls, brackets, odd, read)
        reader.unread("".join(read))
        if ends is not None:
            return ends
        pieces, found = yield from self._to_later_closer(search, past_markup=False)
        reader.unread("".join(piece.text for piece in pieces))
        return not found

    def _call_goes_on(
        self, calls: Calls, brackets: Sequence[Bracket], odd: bool, read: list[str]
    ) -> Program[bool | None]:
        """Whether what follows can follow a value. None leaves it to whether another closer comes."""
        wary = odd or self._has_unpaired_quote
        depth, unsure = len(brackets), False if wary else None
        while depth:
            inner = brackets[depth - 1]
            read.append((hit := (yield Until(_MARK, in_value=True))).text)
            mark = hit.text.lstrip()
            if mark == ",":
                if not (inner.has_keys or odd):
                    return True
                read.append((hit := (yield Until(_ENTRY, in_value=True))).text)
                if hit.name != "closer":
                    return (yield from self._is_entry(hit, inner, odd and depth == 1, read)) or unsure
            elif mark == inner.closer or (mark in (")", "]", "}") and not wary):
                depth -= 1
            elif mark:
                return unsure
            else:
                break
        read.append((hit := (yield Until(_after_brackets(calls), in_value=depth > 0))).text)
        reader, unmarked = self._reader, not (calls.close or calls.section_markers[1])
        if hit.name == "outer":
            return not (wary and depth)
        if hit.name == "next_call" and not depth:
            return not wary or reader.offers(hit.holes["callee"])
        if hit.name in ("end", "turn_end"):
            closed = unmarked and not depth and ("]" in hit.text or not calls.bracketed)
            return not wary or (closed and not reader.cut)
        if hit.name == "list_end" and unmarked and not depth and hit.following not in "\"'":
            return None if wary else True
        return unsure

    def _is_entry(self, start: Hit, inner: Bracket, must_be_declared: bool, read: list[str]) -> Program[bool]:
        """Whether the next entry of the container `inner` begins with `start`."""
        if start.name == "quote":
            text: list[str] = []
            yield from pass_string(quote := start.text.lstrip(), text.append)
            mark = (yield Until(_MARK, in_value=True)).text
            read += [*text, mark]
            key = "".join(text).removesuffix(quote)
            fits = mark.lstrip() in ((":", "=") if inner.has_keys else (",", inner.closer))
        else:
            key = start.text.strip()[:-1].rstrip()
            fits = start.name == "key" and inner.has_keys and bool(key) and set(key).isdisjoint("\"'")
        return fits and (not must_be_declared or self._may_come(key))

    def _read_past_markup(self, markup: Hit, search: Patterns) -> Program[bool]:
        """Markup is text if the string's own closer follows. Otherwise it is left unread."""
        pieces, found = yield from self._to_later_closer(search, past_markup=True)
        if not found:
            self._reader.unread("".join(piece.text for piece in (markup, *pieces)))
            return False
        self._reader.out.decide("markup_in_value", detail=markup.text)
        self._reader.unread(pieces.pop().text)
        for piece in (markup, *pieces):
            self._write(piece)
        return True

    def _to_later_closer(self, search: Patterns, past_markup: bool) -> Program[tuple[list[Hit], bool]]:
        """Read to a possible closer or a cut. `past_markup`, the quotes of the calls on the way must pair."""
        reader, pieces, quotes = self._reader, list[Hit](), 0
        step = Until(search, lambda text: pieces.append(Hit("text", text, {}, "")), in_value=True)
        nearest_only = reader.position < self._searched.end
        while True:
            pieces.append(hit := (yield step))
            if (hit.name == "possible_closer" and quotes % 2 == 0) or (hit is END and reader.cut):
                return pieces, True
            is_markup = self._is_markup(hit)
            if hit is END or (is_markup and not past_markup) or (nearest_only and (is_markup or quotes > 2)):
                self._searched.end = max(self._searched.end, reader.position - len(hit.text))
                return pieces, False
            quotes += past_markup and _is_quote(hit)

    def text(self, text: str) -> None:
        self._sink(escaped(text))

    def fast_path(self) -> FastPath | None:
        return string_fast_path(self._reader)


def _is_quote(hit: Hit) -> bool:
    return hit.name in ("joined", "possible_closer", "before_key", "inner")


def _json_escape(escape: str) -> str:
    if escape[1] not in "xU":
        return _LETTERS.get(escape[1], escape)
    code = int(escape[2:], 16)
    return json.dumps(chr(code) if code <= sys.maxunicode else escape)[1:-1]
