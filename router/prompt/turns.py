"""What a template writes for an assistant's turn, which stands in for the model's own output."""

import json
import re
from dataclasses import dataclass
from itertools import takewhile

from thinkrelay.parsers import (
    ChoiceState,
    Collected,
    Format,
    OutputSpec,
    Vocabulary,
    collect,
    reasoning_prefill,
)
from thinkrelay.router.prompt.checkpoint import Checkpoint
from thinkrelay.router.prompt.guard import any_of
from thinkrelay.router.prompt.habits import Habits
from thinkrelay.router.prompt.probes import (
    ARGUMENTS,
    ASK,
    QUESTION,
    REMARK,
    THOUGHT,
    TOOL,
    TOOLS,
    call_json,
    say,
)
from thinkrelay.router.prompt.template import Json, Template

WORD_OR_SYMBOL = re.compile(r"<[^<>\s]*>|\w+|.", re.DOTALL)


@dataclass(frozen=True)
class Turn:
    tail: str  # of the prompt before it
    text: str  # without the end token
    calls: int

    def is_read_back(self, parsed: Collected) -> bool:
        try:
            calls = [(call.name, json.loads(call.arguments)) for call in parsed.calls]
        except ValueError:
            return False
        return (
            calls == [(TOOL.name, arguments) for arguments in ARGUMENTS[: self.calls]]
            and parsed.reasoning.strip() == (THOUGHT if THOUGHT in self.text else "")
            and parsed.content.strip() == (REMARK if REMARK in self.text else "")
        )


class TurnWriter:
    def __init__(
        self, checkpoint: Checkpoint, template: Template, habits: Habits, vocabulary: Vocabulary
    ) -> None:
        self._tokenizer = checkpoint.tokenizer
        self._template = template
        self._habits = habits
        self._vocabulary = vocabulary
        self._end = re.compile(any_of(filter(None, map(self._tokenizer.id_to_token, checkpoint.end_ids))))

    def write(self, format: Format, variables: Json, *, calls: int, thought: bool) -> Turn:
        """An answer, or that many calls with ids in this format's shape."""
        message = say("assistant", "" if calls else REMARK)
        if thought:
            message |= dict.fromkeys(self._habits.reasoning_keys, THOUGHT)
        for index, arguments in enumerate(ARGUMENTS[:calls]):
            written = arguments if self._habits.object_arguments else json.dumps(arguments)
            message.setdefault("tool_calls", []).append(
                call_json(format.call_id(TOOL.name, index), TOOL.name, written)
            )
        prompt = self._template.attempt([ASK], TOOLS, variables)
        history = self._template.attempt([ASK, message], TOOLS, variables, generation_prompt=False)
        # The two may part before the prompt's end: some templates open a thought that history leaves out.
        prompt_parts, parts = (
            WORD_OR_SYMBOL.findall(text.rpartition(QUESTION)[2]) for text in (prompt, history)
        )
        shared = sum(takewhile(bool, map(str.__eq__, prompt_parts, parts)))
        return Turn("".join(parts[:shared]), self._end.split("".join(parts[shared:]))[0], calls)

    def read(self, format: Format, turn: Turn) -> Collected:
        prefill = reasoning_prefill(format, turn.tail, thinks=True)
        state = ChoiceState(format, self._vocabulary, prefill, OutputSpec(tools=(TOOL,)))
        ids = self._tokenizer.encode(turn.text, add_special_tokens=False).ids
        return collect([*state.feed(ids), *state.finish(cut=False)])
