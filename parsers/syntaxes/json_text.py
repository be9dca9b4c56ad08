"""JSON text: writing it from bare text, and passing one value through unchanged to find where it ends."""

import json
import re
from functools import cache
from json.encoder import encode_basestring

from thinkrelay.parsers.format import Calls, Format
from thinkrelay.parsers.scan.fast_path import PlainText
from thinkrelay.parsers.scan.patterns import END, FIRST_NONBLANK, NOTHING, PEEK, SPACE, Patterns, exact
from thinkrelay.parsers.scan.reader import (
    FastPath,
    FastPathSource,
    Program,
    Reader,
    Sink,
    Until,
    no_fast_path,
)
from thinkrelay.parsers.syntaxes.base import CallReader, outer_markup

LITERALS = {
    "true": ("boolean", "true"),
    "True": ("boolean", "true"),
    "false": ("boolean", "false"),
    "False": ("boolean", "false"),
    "null": ("null", "null"),
    "None": ("null", "null"),
}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
CONTAINERS = {"[": "array", "{": "object"}
_NEED_ESCAPING = '"\\' + "".join(map(chr, range(0x20)))
_ESCAPES = ("escape", [exact("\\\\"), exact('\\"')])
_STRING_END = re.compile(r'"\s*(?:}|,\s*"[^"]*"\s*:)')
_QUOTE = ("quote", [exact('"')])
_OBJECT_START = ("{", SPACE, '"', "{keyword}", '"', SPACE, ":")
_STRING = Patterns(_ESCAPES, _QUOTE)
_DOUBTED_STRING = Patterns(
    _ESCAPES, ("closing", [('"', PEEK, SPACE, character) for character in ",:}]"]), _QUOTE
)
_OBJECT_FOLLOWS = Patterns(("object", [(SPACE, PEEK, "{", SPACE, first) for first in '"}']), anchored=True)


def escaped(text: str) -> str:
    return encode_basestring(text)[1:-1]


def string_fast_path(reader: CallReader) -> FastPath | None:
    fast_path = reader.arguments_fast_path()
    return PlainText(fast_path[0], _NEED_ESCAPING, escaped) if fast_path else None


def decoded(text: str) -> tuple[str, str]:
    """The type that bare `text` reads as, and its JSON. Digits stay as they are written."""
    bare = text.strip()
    if bare in LITERALS:
        return LITERALS[bare]
    if number := _NUMBER.fullmatch(bare):
        return "number" if number.lastindex else "integer", bare
    if bare[:1] in CONTAINERS and is_json(bare):
        return CONTAINERS[bare[0]], bare
    return "string", encode_basestring(text)


def is_json(text: str) -> bool:
    try:
        json.loads(text, parse_int=len, parse_float=len, parse_constant=int)  # `int` refuses NaN.
    except (ValueError, RecursionError):
        return False
    return True


def visibly_broken(text: str) -> str:
    """`text` as the arguments of an unfinished call, which must not be valid JSON."""
    return "{" * is_json(text) + text


@cache
def _patterns(format: Format | None) -> tuple[Patterns, Patterns]:
    calls = format.calls if format else None
    outer = outer_markup(calls) if calls else []
    # No marker divides the calls of a list, so there the next object shows that a quote was forgotten.
    next_call = [_OBJECT_START] if calls and calls.section_open and "" in calls.open else []
    brackets = ("open", [exact("{"), exact("[")]), ("close", [exact("}"), exact("]")])
    return Patterns(("outer", outer), _QUOTE, *brackets), Patterns(
        ("outer", outer + next_call), _ESCAPES, _QUOTE
    )


@cache
def until_outer_markup(calls: Calls, also: str = "") -> Patterns:
    return Patterns(("outer", [*outer_markup(calls), *map(exact, also)]))


@cache
def _after_arguments(calls: Calls) -> tuple[Patterns, Patterns]:
    """What shows at once that a call is over, and what ends the rest of its line."""
    bounds = [*outer_markup(calls), ("\n",), ("{", SPACE, '"')]
    over = [(PEEK, SPACE, *bound) for bound in (*bounds, *",;]")]
    return Patterns(("over", over), anchored=True), Patterns(("bound", bounds))


def _string_goes_on(reader: CallReader, calls: Calls) -> Program[bool]:
    """True if the rest of the line closes a string whose unescaped quote only seemed to end the call."""
    over, bound = _after_arguments(calls)
    if reader.in_thought or (yield Until(over)).name != "miss":
        return False
    read: list[str] = []
    hit = yield Until(bound, read.append)
    rest = "".join(read)
    goes_on = bool(_STRING_END.search(rest))
    reader.arguments(rest * goes_on)
    reader.unread(hit.text if goes_on else rest + hit.text)
    return goes_on


def end_json_call(reader: CallReader, calls: Calls, complete: bool, has_arguments: bool) -> Program[None]:
    may_go_on = complete and has_arguments and reader.unconstrained
    if complete and not (may_go_on and (yield from _string_goes_on(reader, calls))):
        reader.arguments("" if has_arguments else "{}")
        reader.end_call(closer_owed=True)
    elif reader.exhausted and not complete:
        reader.abandon_call()
    else:
        reader.out.decide("broken_arguments")
        reader.end_call(complete=False, closer_owed=True)


def read_json_instead(reader: CallReader, format: Format) -> Program[bool]:
    """True if a JSON object stands where a call's elements should, and has been read as its arguments."""
    if not reader.unconstrained or (yield Until(_OBJECT_FOLLOWS)).name != "object":
        return False
    reader.out.decide("json_recovered")
    whole = yield from json_value(reader, format, reader.arguments, reader.arguments_fast_path)
    assert format.calls
    yield from end_json_call(reader, format.calls, whole, has_arguments=True)
    return True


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


class JsonContainer(Reader):
    """An array or an object that is fed as a tagged value's text."""

    def __init__(self, reader: CallReader) -> None:
        super().__init__()
        self.start(_read_container(reader))


def _read_container(reader: CallReader) -> Program[None]:
    yield from json_value(reader, None, reader.arguments, reader.arguments_fast_path)
    yield from spoil_what_follows(reader.arguments)


def spoil_what_follows(sink: Sink) -> Program[None]:
    """Text after a value's container must not pass for further arguments, so it goes into an open string."""
    if (yield Until(FIRST_NONBLANK)) is not END:
        sink('"')
        yield Until(NOTHING, lambda text: sink(escaped(text)))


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
