"""Passing one JSON value through unchanged, to find where it ends."""

from functools import cache

from thinkrelay.parsers.format import Calls, Format
from thinkrelay.parsers.patterns import END, PEEK, SPACE, Patterns, exact
from thinkrelay.parsers.reader import FastPathSource, Program, Sink, Until, no_fast_path
from thinkrelay.parsers.syntaxes.base import CallReader, outer_markup

_ESCAPES = ("escape", [exact("\\\\"), exact('\\"')])
_QUOTE = ("quote", [exact('"')])
_STRING = Patterns(_ESCAPES, _QUOTE)
_DOUBTED_STRING = Patterns(
    _ESCAPES, ("closing", [('"', PEEK, SPACE, character) for character in ",:}]"]), _QUOTE
)


@cache
def _patterns(format: Format | None) -> tuple[Patterns, Patterns]:
    outer = ("outer", outer_markup(format.calls) if format and format.calls else [])
    brackets = ("open", [exact("{"), exact("[")]), ("close", [exact("}"), exact("]")])
    return Patterns(outer, _QUOTE, *brackets), Patterns(outer, _ESCAPES, _QUOTE)


@cache
def until_outer_markup(calls: Calls, also: str = "") -> Patterns:
    return Patterns(("outer", [*outer_markup(calls), *map(exact, also)]))


def end_json_call(reader: CallReader, complete: bool, has_arguments: bool) -> None:
    if complete:
        reader.arguments("" if has_arguments else "{}")
        reader.end_call(closer_owed=True)
    elif reader.exhausted:
        reader.abandon_call()
    else:
        reader.out.decide("broken_arguments")
        reader.end_call(complete=False, closer_owed=True)


def json_value(
    reader: CallReader,
    format: Format | None,
    sink: Sink,
    fast_path: FastPathSource = no_fast_path,
    depth: int = 0,
) -> Program[bool]:
    """Read a container or a string, or the rest of `depth` containers.

    False if the output ends first, or `format`'s outer markup comes, which is left unread.
    """
    structure, string = _patterns(format)
    step = Until(structure, sink, fast_path)
    string_step = Until(string if reader.unconstrained else _STRING, sink, fast_path, in_value=True)
    while True:
        hit = yield step
        if hit is END or hit.name == "outer":
            reader.unread(hit.text)
            return False
        sink(hit.text)
        if hit.name != "quote":
            depth += 1 if hit.name == "open" else -1
        elif not (yield from _string(reader, string_step)):
            return False
        if depth <= 0:
            return True


def _string(reader: CallReader, step: Until) -> Program[bool]:
    while (hit := (yield step)).name == "escape":
        step.sink(hit.text)
    if hit.name != "outer":
        step.sink(hit.text)
        return hit is not END
    # The markup is text if the string closes as JSON strings do; otherwise its quote was forgotten.
    held = [markup := hit.text]
    while (hit := (yield Until(_DOUBTED_STRING, held.append, in_value=True))).name == "escape":
        held.append(hit.text)
    text = "".join(held) + hit.text
    if hit.name == "closing" or (hit is END and reader.cut):
        reader.out.decide("markup_in_value", detail=markup)
        step.sink(text)
    else:
        reader.unread(text)
    return hit.name == "closing"
