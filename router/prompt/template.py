"""A chat template, run in transformers' sandbox."""

from typing import Any

from jinja2 import TemplateSyntaxError

from thinkrelay.router.prompt.checkpoint import ModelError
from thinkrelay.router.prompt.conversation import PromptError
from thinkrelay.router.prompt.guard import SENTINEL
from thinkrelay.router.prompt.sandbox import compile_template

Json = dict[str, Any]

# Llama's template takes `custom_tools` in place of `tools`.
OWN_VARIABLES = ("messages", "tools", "custom_tools", "add_generation_prompt", "continue_final_message")


class Template:
    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        try:
            self._compiled = compile_template(source)
        except TemplateSyntaxError as error:
            raise ModelError(
                f"the chat template has an error in line {error.lineno}: {error.message}"
            ) from None
        self.source = source
        self._given = {"documents": None, **special_tokens}
        self.reserved = frozenset(
            {
                *OWN_VARIABLES,
                "chat_template",
                "bos_token",
                "eos_token",
                *special_tokens,
                *self._compiled.globals,
            }
        )

    def render(
        self,
        messages: list[Json],
        tools: list[Json] | None,
        variables: Json,
        *,
        generation_prompt: bool = True,
    ) -> str:
        """All arguments must be plain JSON values."""
        own = {"messages": messages, "tools": tools, "add_generation_prompt": generation_prompt}
        try:
            text: str = self._compiled.render(self._given | variables | own)
        except Exception as error:  # a template is a program, and may fail in any way
            reason = " ".join(str(error).replace(SENTINEL, "").split())[:300] or type(error).__name__
            named = [name for name in variables if name in reason]
            field = (
                "reasoning_effort" if "effort" in reason else "chat_template_kwargs" if named else "messages"
            )
            raise PromptError(f"the model's chat template refused the request: {reason}", field) from None
        return text

    def attempt(
        self,
        messages: list[Json],
        tools: list[Json] | None = None,
        variables: Json | None = None,
        *,
        generation_prompt: bool = True,
    ) -> str:
        """For probes: the text, or nothing if the template refuses."""
        try:
            return self.render(messages, tools, variables or {}, generation_prompt=generation_prompt)
        except PromptError:
            return ""
