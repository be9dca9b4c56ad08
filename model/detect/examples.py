"""Writes calls like an example in a template's instructions that names its tool inside markup."""

import json
import re
from collections.abc import Callable, Iterator, Sequence

from thinkrelay.model.detect.lexer import Lexer, trailing_space
from thinkrelay.model.template.markup import closers_of
from thinkrelay.model.template.probes import CallWriter
from thinkrelay.parsers.writer import WrittenCall

_LONGEST = 600  # An example has no more characters than this after its name.
# The words that stand for a name, a key and a value, such as $FUNCTION_NAME or {arg-key-1}. None is a tag.
_STAND_IN = r"(?i:(?<![\w</|:-])[${{]?(?:example[-_])?(?:{})[-_]?\d*\}}?(?![\w-]))"
_NAME = re.compile(_STAND_IN.format(r"(?:function|func|tool)(?:[-_]call)?[-_]name"))
_KEY = re.compile(_STAND_IN.format(r"(?:arg|param)[a-z]*[-_](?:name|key|(?=\d))"))
_VALUE = re.compile(_STAND_IN.format(r"(?:(?:arg|param)[a-z]*[-_])?value"))
_ARGUMENTS = re.compile(r'\{\s*"[^{}]*\}|' + _STAND_IN.format(r"(?:[a-z]+[-_])+arg(?:ument)?s"))

Body = Callable[[WrittenCall], str]  # It writes from the end of a call's name to the closers.


def as_in_markup(instructions: str, lexer: Lexer) -> CallWriter | None:
    opener = f"(?!</)(?:{lexer.marker.pattern})"
    # The name follows a run of markers, or stands inside a tag that follows them.
    heads = re.compile(rf"(?:{opener}\s*)*(?:<\w[^<>\n]*|{opener}(?:\w+{opener})?\s*)\Z")
    for name in _NAME.finditer(instructions):
        lead, rest = instructions[: name.start()][-200:], instructions[name.end() :][:_LONGEST]
        head = heads.search(lead)
        closers = list(_closers(head[0], rest, lexer)) if head else []
        inside = rest.partition(closers[-1].strip())[0] if closers else ""
        if head and (body := _elements(inside) or _json_arguments(inside)):
            return _writer(head[0], body, closers, lexer)
    return None


def _closers(head: str, rest: str, lexer: Lexer) -> Iterator[str]:
    """The closer of each opener in `head`, outermost first, with the whitespace before it."""
    for opener in re.findall(rf"<[\w:|]+(?=[ =])|{lexer.marker.pattern}", head):
        spellings = closers_of(opener) if lexer.marker.fullmatch(opener) else [f"</{opener[1:]}>"]
        if closer := next((one for one in spellings if one in rest), ""):
            yield trailing_space(rest.partition(closer)[0]) + closer


def _elements(inside: str) -> Body | None:
    key = _KEY.search(inside)
    value = key and _VALUE.search(inside, key.end())
    closer = value and re.match(r"\s*<[^<>]+>\n?", inside[value.end() :])
    if not (key and value and closer) or (start := inside.rfind("<", 0, key.start())) < 0:
        return None
    before_key, before_value = inside[start : key.start()], inside[key.end() : value.start()]

    def element(name: str, given: object) -> str:
        text = given if isinstance(given, str) else json.dumps(given)
        return before_key + name + before_value + text + closer[0]

    return lambda call: (
        inside[:start] + "".join(map(element, call.arguments, call.arguments.values()))
    ).rstrip()


def _json_arguments(inside: str) -> Body | None:
    if not (found := _ARGUMENTS.search(inside)) or inside[found.end() :].strip("\n `"):
        return None
    return lambda call: inside[: found.start()] + json.dumps(call.arguments) + inside[found.end() :].rstrip()


def _writer(head: str, body: Body, closers: list[str], lexer: Lexer) -> CallWriter:
    """An outer marker whose word is a plural stands around all of a turn's calls."""
    outer = re.match(rf"(?:{lexer.marker.pattern})\s*", head)
    is_section = outer and len(closers) > 1 and re.search("(?i)calls|tools|actions|functions", outer[0])
    opener, closer = (outer[0], closers[0]) if outer and is_section else ("", "")
    head, tail = head.removeprefix(opener), "".join(reversed(closers[bool(closer) :]))

    def write(calls: Sequence[WrittenCall]) -> str:
        between = "\n" * ("\n" in opener + head)
        return opener + between.join(head + call.name + body(call) + tail for call in calls) + closer

    return write
