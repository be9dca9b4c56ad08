"""The searches with which the call finder looks for a format's call markup."""

from collections.abc import Iterable
from functools import cache

from thinkrelay.parsers.calls.garbled import markup_pieces
from thinkrelay.parsers.format import Calls, Format
from thinkrelay.parsers.scan.patterns import ANY, PEEK, SPACE, Pattern, Patterns, exact, literals, shape
from thinkrelay.parsers.syntaxes import SYNTAXES

_Row = tuple[str, Iterable[Pattern]]
_SPECIAL_TOKEN = (*"<|", "{bare_key}", *"|>")
NEXT_OBJECT = Patterns(("comma", [(SPACE, ",", SPACE, PEEK, "{", SPACE, '"')]), anchored=True)
LIST_END = Patterns(("bracket", [(SPACE, "]")]), anchored=True)


@cache
def markup_in_text(format: Format, calls_possible: bool, garbled: bool, in_thought: bool) -> Patterns:
    """Search for call markup and, with `garbled`, for each marker or line that may begin a garbled call.

    In a thought it stops at a blockquote's line, which is the only quote that can hide a call there.
    """
    starts = markup.starts if garbled and (markup := markup_pieces(format)) else []
    lines = [("\n", SPACE, PEEK, ">" if in_thought else ANY)] if garbled or in_thought else []
    return Patterns(*_markup_rows(format, calls_possible), ("garbled", starts), ("line", lines))


@cache
def next_markup(format: Format) -> Patterns:
    return Patterns(*_markup_rows(format, calls_possible=True), anchored=True)


def _markup_rows(format: Format, calls_possible: bool) -> tuple[_Row, ...]:
    calls, thought = format.calls, format.thought
    think = ("think", [exact(thought.open), exact(thought.close)] if thought else [])
    opener = ("opener", [exact(opener) for opener in calls.openers] if calls else [])
    if not (calls and calls_possible):
        return opener, think
    syntax = SYNTAXES[calls.body]
    starts = calls.openers or "[" * calls.bracketed
    gaps = [(*calls.before[at:], PEEK, *start) for at in range(len(calls.before)) for start in starts]
    fillers = [*calls.filler, *literals(calls.separator)]
    if syntax.is_listed(calls):
        between_sections = ("filler", map(exact, fillers if calls.section_per_call else ()))
        return ("gap", gaps), ("list", _list_openers(format, calls)), between_sections, opener, think
    # Where bare JSON can be a call, an object behind these is in some other family's syntax.
    foreign = ("<tool_call>", "|>") if calls.offered_only and "" in calls.open else ()
    return (
        ("gap", gaps),
        ("head", syntax.heads(format, calls)),
        ("unclosed", syntax.unclosed_heads(calls)),
        ("foreign", [(*tag, SPACE, "{") for tag in foreign]),
        ("section_open", [shape(calls.section_open)] if calls.section_open else []),
        ("section_close", [shape(calls.section_close)] if calls.section_close else []),
        ("close", map(shape, calls.close)),
        ("filler", map(exact, fillers)),
        opener,
        think,
    )


def _peeked_heads(format: Format, calls: Calls) -> list[Pattern]:
    return [
        tuple(atom for atom in head if atom != PEEK) for head in SYNTAXES[calls.body].heads(format, calls)
    ]


def _list_openers(format: Format, calls: Calls) -> list[Pattern]:
    """List the ways a list of calls begins: with its marker, or else at a bracket or a line before a call.

    A special token directly before or after its brackets is a marker that the template does not show.
    """
    if marker := shape(calls.section_markers[0]):
        return [(*marker, SPACE, "["), marker] if calls.bracketed else [marker]
    start = ("[", PEEK, SPACE) if calls.bracketed else ("\n", PEEK)
    starts = [start, *[(*_SPECIAL_TOKEN, SPACE, *start)] * calls.bracketed]
    return [(*start, *head) for start in starts for head in _peeked_heads(format, calls)]


@cache
def markup_in_list(format: Format, calls: Calls) -> Patterns:
    marker = shape(calls.section_markers[1])
    closers = [("]", SPACE, *marker), ("]",), marker] if calls.bracketed and marker else [marker or ("]",)]
    if calls.bracketed and not marker:
        closers.insert(0, ("]", SPACE, *_SPECIAL_TOKEN))
    return Patterns(
        ("head", SYNTAXES[calls.body].heads(format, calls)),
        ("close", map(shape, calls.close)),
        ("section_close", closers if calls.section_close else []),
        ("separator", map(exact, [*calls.filler, *literals(calls.between)])),
        ("stray", map(exact, "})") if calls.section_open else ()),
        anchored=True,
    )


@cache
def calls_follow(format: Format, calls: Calls) -> Patterns:
    starts = [exact(opener) for opener in calls.openers]
    if SYNTAXES[calls.body].is_listed(calls) and not starts:
        starts = [(*("[", SPACE) * calls.bracketed, *head) for head in _peeked_heads(format, calls)]
    return Patterns(("opener", [(PEEK, *start) for start in starts]), anchored=True)
