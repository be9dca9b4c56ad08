"""Writes calls as a model would, for a template that leaves past calls out of the prompt."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from thinkrelay.parsers.format import Calls, Format
from thinkrelay.parsers.patterns import filled
from thinkrelay.parsers.schema import ordered
from thinkrelay.parsers.syntaxes import SYNTAXES


class WrittenCall(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any]


def write_calls(format: Format, made: Sequence[WrittenCall]) -> str:
    """The calls of a flat turn, with their section."""
    calls = format.calls
    assert calls and not format.messages
    between = "\n" if "\n" in calls.before + calls.open[0] else ""
    written = [_call(format, calls, call, index) for index, call in enumerate(made)]
    sections = written if calls.section_per_call else [between.join(written)]
    return between.join(calls.section_open + section + calls.section_close for section in sections)


def _call(format: Format, calls: Calls, call: WrittenCall, index: int) -> str:
    syntax = SYNTAXES[calls.body]
    head = filled(calls.open[0], name=syntax.spelled(format, call.name), id=call.id, index=str(index + 1))
    body = syntax.write(format, calls, call.name, ordered(call.arguments, calls.key_order))
    return head + body + "".join(calls.close[:1])
