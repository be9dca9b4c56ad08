"""Finds a model's format by evidence. Its calls and its thought are looked for apart."""

import hashlib
import json
import re
from dataclasses import replace

from thinkrelay.model.detect.sample_turns import TurnWriter
from thinkrelay.model.template.chat_template import Template
from thinkrelay.model.template.probes import ASK, TOOLS
from thinkrelay.model.template.thinking_switch import ThinkingSwitch
from thinkrelay.model.template.traits import TemplateTraits
from thinkrelay.parsers import FORMATS, PLAIN, Format
from thinkrelay.parsers.patterns import literals
from thinkrelay.parsers.syntaxes import SYNTAXES


def detect_format(
    template: Template, writer: TurnWriter, traits: TemplateTraits, switch: ThinkingSwitch, names: list[str]
) -> tuple[Format, str]:
    """The format and the evidence for it. `names` break ties, the first one first."""
    if traits.calls:
        calls = 2 if traits.parallel_calls else 1
        fitting = [
            format
            for format in FORMATS.values()
            if not writer.misreading(format, writer.write(format, switch.on, calls=calls, thinks=True))
        ]
        format, why = _choose(fitting, "reads back the chat template's tool calls", names)
    elif traits.tools:
        fitting = _described_in(template.attempt([ASK], TOOLS, switch.on))
        format, why = _choose(fitting, "has the calls that the chat template tells the model to write", names)
    else:
        format, why = PLAIN, "the chat template writes no tool calls"

    shown = "".join(template.attempt([ASK], None, variables) for variables in (switch.on, switch.off))
    thoughts = (known.thought for known in FORMATS.values() if known.thought and not known.wrapper)
    thought = next((one for one in thoughts if one.open in shown or one.close in shown), None)
    if not thought or format.messages or format.thought_closer == thought.close:
        return format, why
    return _derived(replace(format, thought=thought)), f"{why}; its prompts show {thought.open}"


def _described_in(instructions: str) -> list[Format]:
    """The formats with the most markup, of those whose call markup is all spelled out."""
    spelled = {
        format: markup
        for format in FORMATS.values()
        if (markup := _call_markup(format)) and all(piece in instructions for piece in markup)
    }
    most = max(map(len, spelled.values()), default=0)
    return [format for format, markup in spelled.items() if len(markup) == most]


def _call_markup(format: Format) -> set[str]:
    calls, elements = format.calls, format.arguments
    # The keys of a bare object would also be found in the tools' own JSON.
    if not calls or format.messages or not format.verified or not calls.open[0]:
        return set()
    texts = [calls.section_open, calls.open[0], *calls.close[:1], calls.section_close, calls.quote]
    texts += [elements.open[0], elements.close] if elements else []
    texts += SYNTAXES[calls.body].fixed_words(calls)
    return {word for text in texts for piece in literals(text) for word in piece.split()}


def _choose(fitting: list[Format], evidence: str, names: list[str]) -> tuple[Format, str]:
    if not fitting:
        return PLAIN, f"no format {evidence}"
    if len(fitting) == 1:
        return fitting[0], f"it alone {evidence}"
    tie = f"each of {' and '.join(format.name for format in fitting)} {evidence}"
    for name in names:
        hinted = [(hint, format) for format in fitting for hint in format.hints if _bare(hint) in _bare(name)]
        if hinted:
            _, format = max(hinted, key=lambda pair: len(pair[0]))
            return format, f"{tie}, and {name!r} decides"
    return fitting[0], f"{tie}, and no name decides"


def _derived(format: Format) -> Format:
    """The name holds the table's digest, since shims compare formats by name."""
    bare = replace(format, name="", aliases=(), hints=())
    digest = hashlib.sha256(json.dumps(bare.to_dict(), sort_keys=True).encode()).hexdigest()
    return replace(bare, name=f"derived-{digest[:8]}")


def _bare(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.lower())
