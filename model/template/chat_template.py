"""A chat template, run in the sandbox."""

import copy
import time
from dataclasses import replace
from datetime import datetime
from itertools import islice, product
from typing import Any

from jinja2 import TemplateSyntaxError

from thinkrelay.model.checkpoint import ModelError
from thinkrelay.model.conversation import PromptError
from thinkrelay.model.template.sandbox import Sandbox
from thinkrelay.model.template.shape import COMMAND, Shape
from thinkrelay.model.template.source import Source
from thinkrelay.model.tokenize.control_tokens import SENTINEL

Json = dict[str, Any]

# Llama's template takes `custom_tools` in place of `tools`.
OWN_VARIABLES = ("messages", "tools", "custom_tools", "add_generation_prompt", "continue_final_message")
CPU_SECONDS = 10.0  # Some templates scan the whole history for each message.
GREETING = "Probing greeting"
# Probes are compared with one another, so for them the clock stands still.
STOPPED_CLOCK = {"strftime_now": datetime(2025, 1, 1).strftime}


class Template:
    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        try:
            self._compiled = Sandbox().from_string(source)
        except TemplateSyntaxError as error:
            raise ModelError(
                f"the chat template has an error in line {error.lineno}: {error.message}"
            ) from None
        self.source = source
        self.names = Source(self._compiled.environment.parse(source))
        self._given = {"documents": None, **special_tokens}
        self.reserved = frozenset(
            {
                *OWN_VARIABLES,
                COMMAND,
                "chat_template",
                "bos_token",
                "eos_token",
                *special_tokens,
                *self._compiled.globals,
            }
        )
        # Templates of vision models may want content as a list of parts, and show nothing of a string.
        greeting = [{"role": "user", "content": GREETING}]
        # Those for tool use may loop over `tools` without asking whether there are any.
        for parts, always_list in product((False, True), repeat=2):
            self.shape = Shape(parts=parts, tools_always_list=always_list)
            if GREETING in self.attempt(greeting):
                return
        self.shape = Shape()
        try:
            self.render(greeting, None, {})
        except PromptError as error:
            raise ModelError(f"for one user message, {error}") from None
        raise ModelError("the chat template does not show a user's message")

    def reshaped(self, **changes: Any) -> "Template":
        other = copy.copy(self)
        other.shape = replace(self.shape, **changes)
        return other

    def render(
        self,
        messages: list[Json],
        tools: list[Json] | None,
        variables: Json,
        *,
        generation_prompt: bool = True,
    ) -> str:
        """All arguments must be plain JSON values."""
        own = self.shape.variables(messages, tools, variables.get(COMMAND, ""))
        own["add_generation_prompt"] = generation_prompt
        try:
            return self._run(self._given | variables | own)
        except PromptError:
            raise
        except Exception as error:  # A template is a program, and may fail in any way.
            reason = " ".join(str(error).replace(SENTINEL, "").split())[:300] or type(error).__name__
            field = "chat_template_kwargs" if any(name in reason for name in variables) else "messages"
            raise PromptError(
                f"the model's chat template refused the request: {reason}",
                "reasoning_effort" if "effort" in reason else field,
            ) from None

    def attempt(
        self,
        messages: list[Json],
        tools: list[Json] | None = None,
        variables: Json | None = None,
        *,
        generation_prompt: bool = True,
    ) -> str:
        """Render a probe, and return no text if the template refuses."""
        try:
            variables = STOPPED_CLOCK | (variables or {})
            return self.render(messages, tools, variables, generation_prompt=generation_prompt)
        except PromptError:
            return ""

    def _run(self, variables: Json) -> str:
        context = self._compiled.new_context(variables)
        output = self._compiled.root_render_func(context)
        deadline = time.thread_time() + CPU_SECONDS
        pieces: list[str] = []
        while more := list(islice(output, 512)):
            pieces += more
            if time.thread_time() > deadline:
                complaint = (
                    f"the model's chat template needs more than {CPU_SECONDS:g} s for this many messages"
                )
                raise PromptError(complaint, "messages")
        # A macro and its context refer to each other, and would keep the history until a collection.
        context.parent, context.vars = {}, {}
        return "".join(pieces)
