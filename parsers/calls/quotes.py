"""Follows the Markdown of an answer's text, to tell which of the calls in it are only quoted.

It is given the text and told where calls stand, so the backticks inside a call open and close nothing.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

SIGNIFICANT = "`\n"
_PIECE = re.compile(r"`+|~+|\n|[^`~\n]+")
_MARGIN_CHARACTERS = re.compile(r"[\s>*+.)0-9-]*")
_MARGIN = re.compile(r"(?: ?(?:>|[-*+] |[0-9]+[.)] ))* ?")
_BLANKS = re.compile(r"\s+")
_LANGUAGE = re.compile(r" ?\S{0,32} ?")
_SHORTEST_FENCE = 3
_LONGEST_MARGIN = 64
_DEEPEST = 16  # Quotes that nest deeper than this are not followed, so that work stays linear.


class _Line(Enum):
    """How far the current line has come."""

    MARGIN = auto()  # It has only blanks, a blockquote's marks and a list's.
    FENCE = auto()  # A fence followed the margin, and then at most the name of a language.
    LONG_FENCE = auto()  # More than that followed the fence.
    TEXT = auto()
    QUOTED_TEXT = auto()  # Text followed a margin that has a blockquote's mark.


_LINE_STARTS = (_Line.MARGIN, _Line.FENCE)


class _Run(NamedTuple):
    character: str
    length: int


class _Quote(NamedTuple):
    opener: _Run
    first_call: int  # This call and all later ones stand inside it.


class Quotes:
    def __init__(self) -> None:
        self.quoted: list[bool] = []  # This has an entry for each call, which may still become true.
        self.only_fences = True  # Nothing but fences, blanks and fenced calls has come.
        self._fences: list[_Quote] = []
        self._spans: list[_Quote] = []  # These are the openers of inline code.
        self._line = _Line.MARGIN
        self._margin = self._language = ""
        self._fence = _Run("", 0)  # This is the current line's.
        self._run: _Run | None = None  # It may still grow.
        self._touching: _Quote | None = None  # A closer that touches a call may be meant as its opener.
        self._on_quoted_line: int | None = None  # The calls from this one on count only if they end the turn.

    @property
    def in_doubt(self) -> bool:
        """Whether later text may still change what becomes of a call, or of the fences so far."""
        if self.only_fences or self._touching or self._on_quoted_line is not None:
            return True
        calls = len(self.quoted)
        return any(quotes and quotes[0].first_call < calls for quotes in (self._fences, self._spans))

    @property
    def in_blockquote(self) -> bool:
        """Whether the current line is a blockquote's."""
        return self._line is _Line.QUOTED_TEXT or (self._line is _Line.MARGIN and ">" in self._margin)

    @property
    def needs_all_text(self) -> bool:
        """Whether any text may matter here. Elsewhere only text with one of `SIGNIFICANT` does."""
        return bool(self._run) or self._line in _LINE_STARTS

    def read(self, text: str) -> None:
        for piece in _PIECE.findall(text):
            first, run = piece[0], self._run
            if run and run.character == first:
                self._run = _Run(first, run.length + len(piece))
                continue
            if run:
                self._end_run(run)
            if self._on_quoted_line is not None and not piece.isspace():
                self._quote_from(self._on_quoted_line)
                self._on_quoted_line = None
            if first in "`~":
                self._run = _Run(first, len(piece))
                continue
            self._touching = None
            if first == "\n":
                self._end_line()
            else:
                self._read_words(piece)

    def read_call(self, margin: str) -> None:
        """Note a call after `margin`. Calls that follow each other on a line stand where the first does."""
        touching = self._touching
        self.read(margin)
        self._touching = None if margin.strip() else touching
        call, spans = len(self.quoted), len(self._spans)
        if run := self._run:
            self._end_run(run)
            self._touching = _Quote(run, call) if len(self._spans) < spans else None
        if self._line in (_Line.FENCE, _Line.LONG_FENCE):
            self._end_fence_line()
        if self._line is _Line.MARGIN and not _MARGIN.fullmatch(self._margin):
            self._leave_margin()
        self.only_fences &= bool(self._fences)
        self.quoted.append(self._line is _Line.MARGIN and ">" in self._margin)
        if self._line is _Line.QUOTED_TEXT and self._on_quoted_line is None:
            self._on_quoted_line = call
        elif self._line is _Line.MARGIN and not self.quoted[call]:
            self._line = _Line.TEXT

    def end(self, cut: bool) -> None:
        """End the text. What is still open quotes nothing, unless it was `cut` before it could close."""
        self.read("\n")
        if cut:
            self.only_fences = False
            firsts = [quote.first_call for quote in (*self._fences, *self._spans)]
            self._quote_from(min(firsts, default=len(self.quoted)))
            if self._on_quoted_line is not None:
                self._quote_from(self._on_quoted_line)

    def _read_words(self, words: str) -> None:
        if self._line is _Line.FENCE:
            self._language = _BLANKS.sub(" ", self._language + words)
            if not _LANGUAGE.fullmatch(self._language):
                self._line, self.only_fences = _Line.LONG_FENCE, False
            return
        self.only_fences &= words.isspace()
        if self._line is _Line.MARGIN:
            self._margin = _BLANKS.sub(" ", self._margin + words)[:_LONGEST_MARGIN]
            if len(self._margin) == _LONGEST_MARGIN or not _MARGIN_CHARACTERS.fullmatch(self._margin):
                self._leave_margin()

    def _leave_margin(self) -> None:
        marks = _MARGIN.match(self._margin)
        self._line = _Line.QUOTED_TEXT if marks and ">" in marks[0] else _Line.TEXT

    def _end_line(self) -> None:
        if self._line in (_Line.FENCE, _Line.LONG_FENCE):
            self._end_fence_line()
        elif self._line is _Line.MARGIN and not self._margin.strip("> "):
            self._spans.clear()  # Inline code ends with its paragraph.
        self._line, self._margin = _Line.MARGIN, ""

    def _end_run(self, run: _Run) -> None:
        self._run = None
        if (touching := self._touching) and touching.opener == run:
            self._touching = None
            return self._quote_from(touching.first_call)
        if self._line is _Line.MARGIN:
            if run.length >= _SHORTEST_FENCE and _MARGIN.fullmatch(self._margin):
                self._line, self._fence, self._language = _Line.FENCE, run, ""
                return None
            self._leave_margin()
        elif self._line in (_Line.FENCE, _Line.LONG_FENCE):
            self.only_fences = False
            if not run.character == self._fence.character == "`":
                self._line = _Line.LONG_FENCE
                return None
            self._leave_margin()  # A fence's line has no other backticks, so this is inline code.
            self._read_inline(self._fence)
        return self._read_inline(run)

    def _read_inline(self, run: _Run) -> None:
        span, fence = self._span_closed_by(run), self._fence_closed_by(run) if self._fences else None
        if span is None and fence is not None and self._has_calls(self._fences[fence]):
            return self._close_fence(fence)  # Models also write the closer on the call's last line.
        self.only_fences = False
        if span is not None:
            self._close(self._spans, span)
        elif run.character == "`":
            self._open(self._spans, run)
        return None

    def _end_fence_line(self) -> None:
        run, has_language = self._fence, bool(self._language.strip())
        span, fence = self._span_closed_by(run), self._fence_closed_by(run)
        closes = True
        if span is not None and self._has_calls(self._spans[span]):
            self._close(self._spans, span)  # The fence was opened in the middle of a line.
        elif fence is not None and (not has_language or self._has_calls(self._fences[fence])):
            self._close_fence(fence)
        else:
            closes = False
        if has_language or not closes:
            self._open(self._fences, run)
        self._spans.clear()
        self._leave_margin()

    def _span_closed_by(self, run: _Run) -> int | None:
        return next((at for at, span in enumerate(self._spans) if span.opener == run), None)

    def _fence_closed_by(self, run: _Run) -> int | None:
        """Find the fence that `run` closes. Models nest fences of one length, so the innermost goes first."""
        openers = [fence.opener for fence in self._fences]
        alike = (at for at in reversed(range(len(openers))) if openers[at] == run)
        shorter = (at for at, one in enumerate(openers) if one.character == run.character and one < run)
        return next(alike, next(shorter, None))

    def _has_calls(self, quote: _Quote) -> bool:
        return quote.first_call < len(self.quoted)

    def _open(self, quotes: list[_Quote], run: _Run) -> None:
        if len(quotes) < _DEEPEST:
            quotes.append(_Quote(run, len(self.quoted)))

    def _close_fence(self, at: int) -> None:
        self.only_fences &= self._has_calls(self._fences[at])
        self._close(self._fences, at)
        self._spans.clear()

    def _close(self, quotes: list[_Quote], at: int) -> None:
        self._quote_from(quotes[at].first_call)
        del quotes[at:]

    def _quote_from(self, first_call: int) -> None:
        self.quoted[first_call:] = [True] * (len(self.quoted) - first_call)
