"""Finds a model's format by evidence: the one that reads back what its template writes."""

import re

from thinkrelay.parsers import FORMATS, PLAIN, Format
from thinkrelay.router.prompt.habits import Habits
from thinkrelay.router.prompt.switch import Switch
from thinkrelay.router.prompt.turns import TurnWriter


def detect_format(writer: TurnWriter, habits: Habits, switch: Switch, names: list[str]) -> tuple[Format, str]:
    """The format and the evidence for it. `names` break ties, the first one first."""
    if not habits.calls:
        return PLAIN, "the chat template writes no tool calls"

    def reads_back(format: Format) -> bool:
        calls = 2 if habits.parallel_calls else 1
        return not writer.misreading(format, writer.write(format, switch.on, calls=calls, thinks=True))

    fitting = [format for format in FORMATS.values() if reads_back(format)]
    evidence = "reads back the chat template's tool calls"
    if not fitting:
        return PLAIN, f"no format {evidence}"
    if len(fitting) == 1:
        return fitting[0], f"it alone {evidence}"
    tie = f"{' and '.join(format.name for format in fitting)} read back the chat template's tool calls"
    for name in names:
        hinted = [(hint, format) for format in fitting for hint in format.hints if _bare(hint) in _bare(name)]
        if hinted:
            _, format = max(hinted, key=lambda pair: len(pair[0]))
            return format, f"{tie}, and {name!r} decides"
    return fitting[0], f"{tie}, and no name decides"


def _bare(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.lower())
