"""Calls whose every name, key and value is easy to find in a rendering."""

from collections.abc import Callable, Sequence

from thinkrelay.model.template.probes import CALL_IDS, TOOL
from thinkrelay.parsers.writer import WrittenCall

KEYS, VALUES = ("probea", "probeb"), ("Oslo", "Lima")
FIRST = WrittenCall(CALL_IDS[0], TOOL.name, dict(zip(KEYS, VALUES, strict=True)))
SECOND = WrittenCall(CALL_IDS[1], "probe_tides", FIRST.arguments)

# Gives a turn's calls as the model would write them, with nothing else; empty if it cannot.
CallWriter = Callable[[Sequence[WrittenCall]], str]


def with_arguments(write: CallWriter, **arguments: object) -> str:
    return write([FIRST._replace(arguments=arguments)])
