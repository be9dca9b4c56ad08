"""What a template writes for an assistant's turn, which stands in for the model's own output."""

import re
from collections.abc import Sequence
from typing import Any

from thinkrelay.model.checkpoint import Checkpoint
from thinkrelay.model.detect.lexer import Lexer
from thinkrelay.model.template.fitting import FittedTemplate
from thinkrelay.model.template.probes import ASK, QUESTION, REMARK, RESULT, TOOLS, call_json, say
from thinkrelay.model.template.renderer import Json
from thinkrelay.model.tokenize.control_tokens import any_of
from thinkrelay.parsers.syntaxes.base import as_json
from thinkrelay.parsers.writer import WrittenCall


class Renderings:
    """Each begins after a user's question. Thinking is on unless `variables` say otherwise."""

    def __init__(self, checkpoint: Checkpoint, fitted: FittedTemplate) -> None:
        self.template, self.switch, self.traits = fitted.template, fitted.switch, fitted.traits
        added = checkpoint.tokenizer.get_added_tokens_decoder()
        self.added_tokens = [added[id].content for id in sorted(added)]
        self.lexer = Lexer(self.added_tokens)
        self.end = re.compile(any_of(checkpoint.end_tokens))
        self._tools = TOOLS if self.template.attempt([ASK], TOOLS) else None
        # No model indents a plain answer. A template that does is printing the layout of its own source.
        self._layout: re.Pattern[str] | None = None
        if re.search(rf"  {REMARK}|(?m:^) {{2,}}(?:{self.lexer.marker.pattern})", self.past()):
            self._layout = re.compile(rf"(?:(?<!\w)\n)? {{2,}}(?={self.lexer.marker.pattern}|Probing|\n|\Z)")
        # Some write a last message of their own after any history, even after a turn that they did not end.
        self._trailer = "".join(self.end.split(self.history(), maxsplit=1)[1:]).strip()

    def prompt(self, variables: Json | None = None, *, tools: bool = True) -> str:
        """The whole of it, with the template's instructions."""
        return self.template.attempt([ASK], self._tools if tools else None, self._given(variables))

    def tail(self, variables: Json | None = None) -> str:
        return self._tidied(self.prompt(variables).rpartition(QUESTION)[2])

    def history(self, *messages: Json, variables: Json | None = None) -> str:
        text = self.template.attempt(
            [ASK, *messages], self._tools, self._given(variables), generation_prompt=False
        )
        return self._tidied(text.partition(QUESTION)[2])

    def past(self, content: str = REMARK) -> str:
        """An answer that is no longer the last, from which most templates drop the thought."""
        return self.history(say("assistant", content), ASK).partition(QUESTION)[0]

    def turn(
        self,
        content: str = "",
        calls: Sequence[WrittenCall] = (),
        thought: str = "",
        variables: Json | None = None,
    ) -> tuple[str, str]:
        """The part that the prompt has too, and what the model would write up to its end token."""
        history = self.whole_turn(content, calls, thought, variables)
        # The two may part before the prompt's end, where that opens or closes a thought that history omits.
        shared = self.lexer.shared(self.tail(variables), history)
        own = history[shared:].rstrip().removesuffix(self._trailer) if self._trailer else history[shared:]
        return history[:shared], self.end.split(own)[0]

    def whole_turn(
        self, content: str, calls: Sequence[WrittenCall], thought: str, variables: Json | None = None
    ) -> str:
        """All that follows the question. It is empty if the template refuses the turn or leaves it out."""
        message = say("assistant", content) | dict.fromkeys(
            self.traits.reasoning_keys if thought else (), thought
        )
        if calls:
            shape: Any = dict if self.traits.object_arguments else as_json
            message["tool_calls"] = [call_json(id, name, shape(arguments)) for id, name, arguments in calls]
        # Some templates write an empty message for empty content, and others cannot do without it.
        variants = [[{key: value for key, value in message.items() if value}], [message]]
        variants.append([message, *(say("tool", RESULT) | {"tool_call_id": call.id} for call in calls)])
        written = (self.history(*variant, variables=variables) for variant in variants)
        wanted = (calls[0].name, calls[0].id) if calls else (content,)
        return next((text for text in written if any(word in text for word in wanted)), "")

    def _tidied(self, text: str) -> str:
        """Remove whitespace that no model writes, and in which a prompt and a history may differ."""
        if ending := self.end.match(text.lstrip()):
            text = ending[0] + text.lstrip()[ending.end() :].lstrip()
        return self._layout.sub("", text) if self._layout else text

    def _given(self, variables: Json | None) -> Json:
        return self.switch.on if variables is None else variables
