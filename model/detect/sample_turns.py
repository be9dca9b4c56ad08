"""What a template writes for an assistant's turn, which stands in for the model's own output."""

import json
import re
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from thinkrelay.model.checkpoint import Checkpoint
from thinkrelay.model.template.chat_template import Json, Template
from thinkrelay.model.template.history import with_calls
from thinkrelay.model.template.probes import (
    ARGUMENTS,
    ASK,
    QUESTION,
    REMARK,
    THOUGHT,
    TOOL,
    TOOLS,
    say,
)
from thinkrelay.model.template.traits import TemplateTraits
from thinkrelay.model.tokenize.control_tokens import any_of
from thinkrelay.parsers import (
    ChoiceState,
    Format,
    OutputSpec,
    ReasoningPrefill,
    Vocabulary,
    collect,
    reasoning_prefill,
)
from thinkrelay.parsers.writer import WrittenCall

TAG_WORD_OR_SYMBOL = re.compile(r"<[^<>\s]*>|\w+|.", re.DOTALL)


@dataclass(frozen=True)
class Turn:
    prefill: ReasoningPrefill  # This is read from the prompt before the turn.
    text: str  # It leaves out the end token.
    calls: int


class TurnWriter:
    def __init__(
        self, checkpoint: Checkpoint, template: Template, traits: TemplateTraits, vocabulary: Vocabulary
    ) -> None:
        self._tokenizer = checkpoint.tokenizer
        self._template = template
        self._traits = traits
        self._vocabulary = vocabulary
        self._end = re.compile(any_of(checkpoint.end_tokens))

    def write(self, format: Format, variables: Json, *, calls: int, thinks: bool) -> Turn:
        """An answer, or that many calls with ids in this format's shape."""
        prompt = self._template.attempt([ASK], TOOLS, variables).rpartition(QUESTION)[2]
        prefill = reasoning_prefill(format, prompt, thinks=thinks)
        message = self._message(format, calls, prefill.expects_reasoning)
        # Some templates write an empty message for empty content, and others cannot do without it.
        variants = ({key: value for key, value in message.items() if value}, message)
        written = (
            self._template.attempt([ASK, m], TOOLS, variables, generation_prompt=False) for m in variants
        )
        history = next(filter(None, written), "")
        # The two may part before the prompt's end, where that opens or closes a thought that history omits.
        before, parts = (
            TAG_WORD_OR_SYMBOL.findall(text) for text in (prompt, history.rpartition(QUESTION)[2])
        )
        shared = sum(takewhile(bool, map(str.__eq__, before, parts)))
        text = self._end.split("".join(parts[shared:]))[0]
        if THOUGHT not in text and prefill.marker:
            text = text.removeprefix(format.thought_closer)
            if prefill.starts_in_reasoning:
                text = THOUGHT + format.thought_closer + text
        elif prefill.expects_reasoning and (thought := format.thought) and thought.close not in text:
            text = thought.padding.join([thought.open, THOUGHT, thought.close]) + thought.after + text
        return Turn(prefill, text, calls)

    def misreading(self, format: Format, turn: Turn) -> str:
        """How the format's parser gets the turn wrong; empty if it reads it back."""
        state = ChoiceState(format, self._vocabulary, turn.prefill, OutputSpec(tools=(TOOL,)))
        ids = self._tokenizer.encode(turn.text, add_special_tokens=False).ids
        parsed = collect([*state.feed(ids), *state.finish(cut=False)])
        calls = [(call.name, _decoded(call.arguments)) for call in parsed.calls]
        for part, found, written in (
            ("calls", calls, [(TOOL.name, arguments) for arguments in ARGUMENTS[: turn.calls]]),
            ("reasoning", parsed.reasoning.strip(), THOUGHT if THOUGHT in turn.text else ""),
            ("content", parsed.content.strip(), "" if turn.calls else REMARK),
        ):
            if found != written:
                return f"its {part} came out as {found!r}, not {written!r}"
        return ""

    def _message(self, format: Format, calls: int, thought: bool) -> Json:
        message = say("assistant", "" if calls else REMARK)
        if thought:
            message |= dict.fromkeys(self._traits.reasoning_keys, THOUGHT)
        traits = self._traits
        shape: Any = json.dumps if traits.text_arguments and not traits.object_arguments else dict
        made = [
            WrittenCall(format.call_id(TOOL.name, index), TOOL.name, shape(arguments))
            for index, arguments in enumerate(ARGUMENTS[:calls])
        ]
        return with_calls(message, made, traits, format) if made else message


def _decoded(arguments: str) -> object:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments
