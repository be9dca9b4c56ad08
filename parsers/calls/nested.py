"""Keeps a whole call that stands inside a value in that value, whatever the syntax.

A syntax takes a call's markup in a value for a sign that closers were left out. So where a call begins in
a value, this looks ahead. If that call closes and the value's own closer follows, the syntax gets it as text.
"""

from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

from thinkrelay.parsers.format import Format
from thinkrelay.parsers.scan.patterns import END, PEEK, SPACE, Pattern, Patterns, exact, shape
from thinkrelay.parsers.scan.reader import Program, Until
from thinkrelay.parsers.syntaxes import SYNTAXES
from thinkrelay.parsers.syntaxes.base import CallReader

_KEY = ("{", SPACE, '"', "{bare_key}", '"', SPACE, ":")  # No string of valid JSON holds this.


class _Markup(NamedTuple):
    beginnings: tuple[Pattern, ...]  # Each ends where one of the openers in `bounds` does.
    bounds: Patterns


@cache
def _markup(format: Format) -> _Markup:
    calls, elements = format.calls, format.arguments
    assert calls
    heads = SYNTAXES[calls.body].heads(format, calls)
    if calls.body in ("object", "json"):
        heads = [(*shape(head), *[SPACE] * bool(head), PEEK, *_KEY) for head in calls.open]
    section_open, section_close = map(shape, calls.section_markers)
    section = (*section_open, SPACE, *("[", SPACE) * calls.bracketed) if section_open else ()
    marked = (
        [head for head, text in zip(heads, calls.open, strict=False) if text] if "" in calls.open else heads
    )
    closers, braces = [shape(closer) for closer in calls.close], []
    if section and "" in calls.open and not marked:
        marked, section = [(*section, *head) for head in heads], ()
        closers = [section_close] if section_close else []
    if not closers and calls.body in ("object", "json"):  # The call ends with the brace of its object.
        marked = [(*head[: head.index(PEEK)], "{", PEEK, *_KEY[1:]) for head in marked]
        closers, braces = [exact("}")], [exact("{")]
    if elements:
        value_closers = [shape(elements.close)]
    else:
        quotes = [calls.quote] if calls.quote else "\"'"
        value_closers = [(*quote, PEEK, SPACE, follower) for quote in quotes for follower in ",}])"]
    gaps = dict.fromkeys([exact(elements.after if elements else ""), ()])
    return _Markup(
        tuple((*gap, *start, *head) for gap in gaps for start in (section, ()) for head in marked if closers),
        Patterns(
            ("opener", [*marked, *braces]),
            ("closer", closers),
            ("section", filter(None, (section_open, section_close))),
            ("value_closer", value_closers),
            ("value_opener", map(shape, elements.open if elements else ())),
        ),
    )


@lru_cache(maxsize=512)
def _with_beginnings(format: Format, patterns: Patterns) -> Patterns:
    return Patterns(("nested_call", _markup(format).beginnings), *patterns.rows)


@dataclass
class _OpenCall:
    opener_end: int
    has_value: bool = False
    # These calls have closed inside its current value, each by the end of its opener and its own end.
    inner: dict[int, int] = field(default_factory=dict)


class NestedCalls:
    """Serves one choice that no grammar holds. What it has searched is remembered, so work stays linear."""

    def __init__(self, format: Format) -> None:
        self._format = format
        self._ends: dict[int, int] = {}  # These calls belong to a value, as in `_OpenCall.inner`.
        self._searched_to = 0

    def around(self, program: Program[None], reader: CallReader) -> Program[None]:
        """Run a syntax's `program`, and record the opener of each call that is kept from it."""
        step, as_text = next(program, None), range(0)
        while step:
            if not step.in_value or step.patterns.anchored:
                hit = yield step
            else:
                hit = yield Until(_with_beginnings(self._format, step.patterns), *step[1:])
                if hit.text and hit.name != "escape" and reader.position - len(hit.text) in as_text:
                    step.sink(hit.text[0])
                    reader.unread(hit.text[1:])
                    continue
                if hit.name == "nested_call":
                    opener_end = reader.position
                    if opener_end > self._searched_to:
                        yield from self._search(reader)
                    reader.unread(hit.text)
                    if end := self._ends.get(opener_end):
                        reader.out.decide("markup_in_value", detail=hit.text.strip())
                        as_text = range(reader.position, end)
                        continue
                    hit = yield step
            try:
                step = program.send(hit)
            except StopIteration:
                return

    def _search(self, reader: CallReader) -> Program[None]:
        """Read on from a call's opener until the fate of that call is known, and leave all of it unread."""
        value = _OpenCall(0, has_value=True)
        open_calls, read = [value, _OpenCall(reader.position)], list[str]()
        step, text_follows = Until(_markup(self._format).bounds, read.append, in_value=True), False
        while True:
            before = len(read)
            hit = yield step
            call = open_calls[-1]
            text_follows |= call is value and bool("".join(read[before:]).strip())
            read.append(hit.text)
            if hit is END:
                if reader.cut and text_follows:  # The limit came before the value's closer could.
                    self._ends |= value.inner
                break
            if hit.name == "opener":
                open_calls.append(_OpenCall(reader.position))
            elif hit.name == "closer" and call is not value:
                open_calls.pop()
                open_calls[-1].inner[call.opener_end] = reader.position
            elif hit.name == "section" and call.inner:
                call.inner[next(reversed(call.inner))] = reader.position
            elif hit.name in ("value_opener", "value_closer"):
                if hit.name == "value_closer":
                    self._ends |= call.inner
                call.inner.clear()
                call.has_value |= hit.name == "value_opener" or not self._format.arguments
                if call is value or (call is open_calls[1] and not call.has_value):
                    break
        self._searched_to = reader.position
        reader.unread("".join(read))
