"""A renderer, with the shape in which it takes a conversation."""

import copy
from dataclasses import replace
from datetime import datetime
from itertools import product
from typing import Any

from thinkrelay.model.conversation import ModelError, PromptError
from thinkrelay.model.template import typescript
from thinkrelay.model.template.renderer import Json, Renderer
from thinkrelay.model.template.shape import COMMAND, Shape
from thinkrelay.model.tokenize.control_tokens import SENTINEL

# Llama's template takes `custom_tools` in place of `tools`.
OWN_VARIABLES = (
    *("messages", "tools", "custom_tools", "add_generation_prompt", "continue_final_message"),
    *("chat_template", "bos_token", "eos_token", typescript.VARIABLE, COMMAND),
)
GREETING = "Probing greeting"
# Probes are compared with one another, so for them the clock stands still.
STOPPED_CLOCK = {"strftime_now": datetime(2025, 1, 1).strftime}


class Template:
    def __init__(self, renderer: Renderer, special_tokens: dict[str, str]) -> None:
        self._renderer = renderer
        self.source, self.names = renderer.source, renderer.names
        self._given = {"documents": None, **special_tokens}
        self.reserved = renderer.reserved | {*OWN_VARIABLES, *special_tokens}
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
        own = self.shape.variables(messages, tools, variables)
        if tools and typescript.VARIABLE in self.names.variables:
            own[typescript.VARIABLE] = typescript.as_typescript(tools)
        own["add_generation_prompt"] = generation_prompt
        try:
            return self._renderer.render(self._given | variables | own)
        except (PromptError, ModelError):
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
