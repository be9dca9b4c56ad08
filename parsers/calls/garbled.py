"""Recognises a call whose opening markup is not as the table writes it.

Such a call has an opening: any jumble of the family's markers, whole or misspelt, around the name of an
offered tool. It counts once its arguments begin. A word of prose shows that there is no opening.
"""

import re
from bisect import bisect_left
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from thinkrelay.parsers.format import Calls, Format, Thought
from thinkrelay.parsers.scan.patterns import (
    ANY,
    AT_END,
    END,
    NEXT_CHARACTER,
    PEEK,
    SPACE,
    Pattern,
    Patterns,
    exact,
    literals,
    misspelt,
    shape,
)
from thinkrelay.parsers.scan.reader import Program, Until
from thinkrelay.parsers.syntaxes import SYNTAXES
from thinkrelay.parsers.syntaxes.base import CallReader
from thinkrelay.parsers.syntaxes.json_object import named_openings

_ESCAPED_NEWLINE = "\\n"  # A model may write this for a line break of its markup.
_MOST_PIECES = 32
_LIKENESS = 0.65  # This is difflib's ratio, which `<toolcall>` and `<tool_call>` reach and `<top>` does not.
_TAG = re.compile(r"<[^<>]+>?")
_SPECIAL_TOKEN = re.compile(r"<[|｜]([\w▁]+)[|｜]?>")
_NAME_GOES_ON = re.compile(r"[\w-]")


class Opening(NamedTuple):
    text: str
    name: str  # It is empty where a JSON object holds the name.
    form: Literal["native", "json_arguments", "json_call"]


class MarkupPieces(NamedTuple):
    """The markers and words of a family's call markup, and the searches that find them in any order."""

    markers: tuple[str, ...]
    openers: frozenset[str]
    words: frozenset[str]
    starts: list[Pattern]  # In the middle of a line, an opening begins with one of these.
    before_name: Patterns
    after_name: Patterns
    between_markers: Patterns  # This finds an id, or a misspelt word of a marker that has several tags.
    later_markup: Patterns
    stray_closers: Patterns
    arguments_are_markup: bool


def _markers_in(literal: str) -> list[str]:
    tags = _TAG.findall(literal) if literal[0] in '<"`' else [literal]
    return [tag for tag in tags if any(map(str.isalnum, tag))]


def _without_bars(marker: str) -> str:
    """A special token as a model spells it in ordinary ones, such as `<tool_call>` for `<|tool_call|>`."""
    token = _SPECIAL_TOKEN.fullmatch(marker)
    return f"<{token[1].replace('▁', '_')}>" if token else marker


@cache
def markup_pieces(format: Format) -> MarkupPieces | None:
    """Take the call markup apart. Return None if it has no markers to show that a call was meant."""
    calls, elements = format.calls, format.arguments
    assert calls
    section_open, section_close = calls.section_markers
    closers = [
        closer.strip()
        for closer in (*calls.close, section_close, elements.close if elements else "")
        if _TAG.search(closer) or any(map(str.isalnum, closer))
    ]
    heads = [parts for parts in map(literals, (section_open, *calls.open)) if parts]
    pieces = [part for parts in (*heads, *map(literals, closers)) for part in parts]
    markers = tuple(dict.fromkeys(marker for piece in pieces for marker in _markers_in(piece)))
    if not markers:
        return None
    openers = [marker for parts in heads for marker in _markers_in(parts[0])[:1]]
    spelled = [plain for marker in markers if (plain := _without_bars(marker)) != marker]
    spelled_openers = [plain for plain in map(_without_bars, openers) if plain in spelled]
    spelled_closers = [plain for plain in map(_without_bars, closers) if plain in spelled]
    spelled_closers += [plain.replace("<", "</") for plain in spelled_openers]
    markers, openers = (*markers, *spelled), [*openers, *spelled_openers]
    filling = " ".join(re.sub("|".join(map(re.escape, markers)), " ", piece) for piece in pieces)
    words = re.findall(r"[^\W\d_]{2,}|[^\w\s]", filling + " ".join(openers) + "\"':=<>[/")
    rows = (
        ("named_object", [(PEEK, *opening) for opening in named_openings(calls)]),
        ("object", [(PEEK, "{", SPACE, character) for character in '"}']),
        ("marker", [exact(marker) for marker in sorted(markers, key=len, reverse=True)]),
        # A tag that goes on to a name ends before it, so that shape is tried first.
        ("misspelt", [p for marker in sorted(markers, key=lambda m: m[-1] == ">") for p in misspelt(marker)]),
        ("filler", [exact(word) for word in sorted(words, key=len, reverse=True)]),
    )
    blanks = [(blank, SPACE, PEEK, ANY) for blank in " \n"]
    spacing = ("spacing", [*blanks, *map(exact, [*"0123456789", _ESCAPED_NEWLINE])])
    native = ("arguments", SYNTAXES[calls.body].argument_starts(format, calls))
    inner = [marker for marker in markers if marker not in openers]
    return MarkupPieces(
        markers,
        frozenset(openers),
        frozenset(words),
        [pattern for opener in openers for pattern in (exact(opener), *misspelt(opener))],
        Patterns(*rows, spacing, anchored=True),
        Patterns(("next_call", [exact(parts[0]) for parts in heads]), native, *rows, spacing, anchored=True),
        Patterns(("word", [("{bare_key}", PEEK, *marker) for marker in inner]), anchored=True),
        _later_markup(calls, closers, openers),
        _stray_closers([*closers, *spelled_closers], [parts[0] for parts in heads], format.thought),
        elements is not None and len(literals(elements.open[0])[0]) > 1,
    )


def _later_markup(calls: Calls, closers: list[str], openers: list[str]) -> Patterns:
    closed = [(bracket, SPACE, *shape(closer)) for closer in closers for bracket in "})]"]
    return Patterns(
        ("markup", [*closed, *[exact(calls.quote)] * bool(calls.quote)]),
        ("text", map(exact, ["\n\n", *openers])),
    )


def _stray_closers(closers: list[str], openers: list[str], thought: Thought | None) -> Patterns:
    leftovers = [*"})]", _ESCAPED_NEWLINE, *([thought.close] if thought else ())]
    followers = [(AT_END,), *map(exact, leftovers), *map(shape, closers), *map(exact, openers)]
    return Patterns(
        ("opener", [(PEEK, *opener) for opener in openers]),
        ("stray", map(shape, closers)),
        ("stray", [p for closer in closers if closer.count("<") < 2 for p in misspelt(closer, stem=4)]),
        ("stray", [(*stray, PEEK, SPACE, *follower) for stray in leftovers for follower in followers]),
        anchored=True,
    )


@lru_cache(maxsize=8)
def _spellings(format: Format, tools: tuple[str, ...]) -> tuple[dict[str, str], list[str], frozenset[str]]:
    """The tool that each spelling names, the spellings in order, and what may begin an opening."""
    markup = markup_pieces(format)
    assert format.calls and markup
    spelled, prefixes = SYNTAXES[format.calls.body].spelled, dict.fromkeys((format.calls.name_prefix, ""))
    names = {prefix + spelled(format, tool): tool for tool in filter(None, tools) for prefix in prefixes}
    return (
        names,
        sorted(names),
        frozenset([*(name[0] for name in names), *markup.before_name.first_characters]),
    )


class OpeningReader:
    """Reads the garbled openings of one choice."""

    def __init__(self, format: Format, markup: MarkupPieces, reader: CallReader, tools: tuple[str, ...]):
        assert format.calls
        self.markup, self._reader, self._calls = markup, reader, format.calls
        self._names, self._in_order, self.first_characters = _spellings(format, tools)
        self.none_before = self._markup_at = 0  # Searches are remembered, so that work stays linear.

    def read(self, *, enveloped: bool, mid_line: bool, recipient: str) -> Program[Opening | None]:
        """Read an opening, or leave the text unread. `enveloped` says that a marker came just before."""
        reader, start = self._reader, self._reader.position
        self._pieces: list[str] = []
        self._marked = enveloped
        opening = yield from self._read_pieces(mid_line, recipient)
        if opening and not self._marked and not (yield from self._markup_follows()):
            opening = None
        if not opening:
            self.none_before = max(self.none_before, reader.position, start + 1)
            reader.unread("".join(self._pieces))
        return opening

    def _read_pieces(self, mid_line: bool, recipient: str) -> Program[Opening | None]:
        markup, pieces = self.markup, self._pieces
        name, name_at, follows_marker, has_other_word = "", 0, self._marked, False
        while len(pieces) < _MOST_PIECES:
            if not name and (spelled := (yield from self._read_name())):
                name, name_at, follows_marker = self._names[spelled], len(pieces), False
                pieces.append(spelled)
                continue
            if follows_marker and (word := (yield Until(markup.between_markers)).text):
                if not (word.isascii() and word[0].isalnum()):
                    self._reader.unread(word)
                    return None
                pieces.append(word)
                has_other_word |= word not in markup.words
            hit = yield Until(markup.after_name if name else markup.before_name)
            if hit.name == "arguments":
                pieces.append(hit.text)
                if hit.text == "/>" and not self._marked:
                    return None
                self._marked |= self.markup.arguments_are_markup
                # In the middle of a line, only the format's own layout tells a call from a mention.
                lacks_layout = self._calls.open[0].endswith("\n") and "\n" not in "".join(pieces[name_at:])
                return None if mid_line and lacks_layout else Opening("".join(pieces), name, "native")
            if hit.name in ("object", "named_object"):
                named = hit.holes.get("name")
                is_call = hit.name == "named_object" and (named is None or self._reader.offers(named))
                if (callee := name or recipient) and not (is_call and named == callee):
                    return Opening("".join(pieces), callee, "json_arguments")
                may_be_call = (is_call or self._marked) and not has_other_word
                return Opening("".join(pieces), "", "json_call") if may_be_call else None
            follows_marker = hit.name in ("marker", "misspelt")
            if not self._may_stand(hit.name, hit.text, bool(name)):
                self._reader.unread(hit.text)
                return None
            pieces.append(hit.text)
            self._marked |= follows_marker
        return None

    def _may_stand(self, kind: str, text: str, named: bool) -> bool:
        """Tell whether a piece can belong to the opening. Text before a call's own opener cannot."""
        if kind == "misspelt":
            return bool(get_close_matches(text, self.markup.markers, 1, _LIKENESS))
        if kind == "marker":
            is_late = named or (not self._marked and bool("".join(self._pieces).strip()))
            return not (is_late and text in self.markup.openers)
        if kind == "spacing":
            is_first = not "".join(self._pieces).strip(" \n[")
            return self._marked or named or (text.isspace() and (is_first or "\n" not in text))
        return kind == "filler"

    def _read_name(self) -> Program[str]:
        """Read the longest offered name, holding text only while it may still become one."""
        read = name = ""
        while True:
            hit = yield Until(NEXT_CHARACTER)
            if read in self._names and not _NAME_GOES_ON.match(hit.text):
                name = read
            read += hit.text
            at = bisect_left(self._in_order, read)
            if hit is END or at == len(self._in_order) or not self._in_order[at].startswith(read):
                self._reader.unread(read[len(name) :])
                return name

    def _markup_follows(self) -> Program[bool]:
        """Look ahead for the family's quote or closer within the paragraph, which shows an unmarked call."""
        if self._reader.position < self._markup_at:
            return True
        held: list[str] = []
        hit = yield Until(self.markup.later_markup, held.append)
        if hit.name == "markup":
            self._markup_at = self._reader.position - len(hit.text)
        else:
            self.none_before = self._reader.position - len(hit.text)
        self._reader.unread("".join(held) + hit.text)
        return hit.name == "markup"
