"""Writes calls as a model would, for a template that leaves past calls out of the prompt."""

from collections.abc import Sequence

from thinkrelay.parsers.format import Calls, Format
from thinkrelay.parsers.scan.patterns import filled
from thinkrelay.parsers.syntaxes import SYNTAXES
from thinkrelay.parsers.syntaxes.base import WrittenCall
from thinkrelay.schema.reading import ordered

__all__ = ["WrittenCall", "write_calls"]


def write_calls(format: Format, made: Sequence[WrittenCall]) -> str:
    """The calls of a flat turn, with their section."""
    calls = format.calls
    assert calls and not format.messages
    between = calls.between or "\n" * ("\n" in calls.before + calls.open[0])
    written = [_call(format, calls, call, index) for index, call in enumerate(made)]
    sections = written if calls.section_per_call else [between.join(written)]
    return between.join(calls.section_open + section + calls.section_close for section in sections)


def _call(format: Format, calls: Calls, call: WrittenCall, index: int) -> str:
    syntax = SYNTAXES[calls.body]
    head = filled(calls.open[0], name=syntax.spelled(format, call.name), id=call.id, index=str(index + 1))
    body = syntax.write(
        format, calls, call._replace(arguments=ordered(call.arguments, calls.key_order)), index
    )
    return head + body + "".join(calls.close[:1])
