"""Runs a parser that is written as a generator over text that arrives in pieces.

The generator yields `Until(patterns, sink)` and is resumed with the `Hit`; the text before the hit
has gone to the sink by then. Once the stream has ended and all text is read, every hit is END.
So the parser never sees where the pieces were cut, and chunking cannot matter.
"""

import io
from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar

from thinkrelay.parsers.scan.fast_path import PlainText, TextKind
from thinkrelay.parsers.scan.patterns import END, MISS, MORE, NOTHING, OVER, Hit, Patterns, exact

Sink = Callable[[str], object]
FastPath = PlainText | tuple[TextKind, str]  # A pair stands for the first two fields of `PlainText`.
FastPathSource = Callable[[], FastPath | None]


def discard(text: str) -> None:
    """The sink for framing."""


def tee(first: Sink, second: Sink) -> Sink:
    return lambda text: (first(text), second(text))


def no_fast_path() -> FastPath | None:
    return None


class Until(NamedTuple):
    patterns: Patterns
    sink: Sink = discard
    fast_path: FastPathSource = no_fast_path
    in_value: bool = False  # Inside a string or an argument, outer markup may be only text.
    in_markup: bool = False  # A marker that the token limit cuts here is framing, not text.


_T = TypeVar("_T")
Program = Generator[Until, Hit, _T]
_DONE = Until(NOTHING)
_NEWLINE = Patterns(("newline", [exact("\n")]), anchored=True)
_NEWLINE_OR_SPACE = Patterns(("newline", [exact("\n"), exact(" ")]), anchored=True)


class FedText:
    """The text that a reader was fed, by its positions. Text that took the fast path has none."""

    def __init__(self) -> None:
        self._text = io.StringIO(newline="")
        self.add = self._text.write

    def between(self, start: int, end: int) -> str:
        self._text.seek(start)
        text = self._text.read(max(end - start, 0))
        self._text.seek(0, io.SEEK_END)
        return text


class Reader:
    def __init__(self) -> None:
        self.position = 0  # This counts the characters read.
        self.held = ""
        self.ended = self.cut = self.exhausted = False
        self.step = _DONE
        self._program: Program[None] | None = None
        self._unread = ""

    def start(self, program: Program[None]) -> None:
        self.ended = self.cut = self.exhausted = False
        self._program = program
        self.step = next(program)

    def feed(self, text: str) -> None:
        text = self.held + text + (OVER if self.ended else MORE)
        at, size, self.held = 0, len(text) - 1, ""
        while (step := self.step) is not _DONE:
            if at == size:
                if not self.ended:
                    return
                hit, self.exhausted = END, True
            elif match := step.patterns.find(text, at):
                start, end = match.span()
                if start > at:
                    self.position += start - at
                    step.sink(text[at:start])
                if end > size:
                    self.held = text[start:size]
                    return
                at, hit = start, step.patterns.hit(match)
                counts = self._counts(hit)
                if not counts and step.patterns.anchored:
                    hit = MISS
                at += len(hit.text)
                self.position += len(hit.text)
                if not counts and hit is not MISS:
                    step.sink(hit.text)
                    continue
            elif step.patterns.anchored:
                hit = MISS
            else:
                self.position += size - at
                step.sink(text[at:size])
                at = size
                continue
            try:
                assert self._program
                self.step = self._program.send(hit)
            except StopIteration:
                self.step = _DONE
            if unread := self._unread:
                if (at := at - len(unread)) < 0:
                    text = unread + text[at + len(unread) :]
                    at, size = 0, len(text) - 1
                self._unread = ""

    def finish(self, cut: bool) -> None:
        self.ended, self.cut = True, cut
        if cut and self.step.in_markup:
            self.drop_held()
        self.feed("")

    def drop_held(self) -> None:
        """Take the held text for framing."""
        self.position += len(self.held)
        self.held = ""

    def dispose(self) -> None:
        """Drop all that refers back to this reader, so that no garbage collection is needed to free it."""
        self._program, self.step = None, _DONE

    def unread(self, text: str) -> None:
        """Give back the text read last, for the next step to see."""
        self._unread = text + self._unread
        self.position -= len(text)
        self.exhausted = self.exhausted and not text

    def fast_path(self) -> PlainText | None:
        if self.held or not (fast_path := self.step.fast_path()):
            return None
        kind, characters, rewrite, searches, markdown = PlainText(*fast_path)
        return PlainText(kind, characters, rewrite, (self.step.patterns, *searches), markdown)

    def _counts(self, hit: Hit) -> bool:
        return True


def skip_layout(layout: str, most: int | None = None, in_value: bool = False) -> Program[None]:
    """Pass over as much whitespace as the format's own `layout` has, or over `most` characters of it."""
    blank = _NEWLINE_OR_SPACE if " " in layout else _NEWLINE
    for _ in range(len(layout) if most is None else most):
        if (yield Until(blank, in_value=in_value)).name != "newline":
            return
