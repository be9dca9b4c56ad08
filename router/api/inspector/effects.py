"""Which of the box's thinking settings do nothing for a model, found by rendering a prompt with each."""

from collections.abc import Mapping
from typing import Any

from thinkrelay.model import Conversation, Message, Model, Prompt, PromptError
from thinkrelay.parsers import OutputSpec, Thinking, Tool
from thinkrelay.router.prepare.render import with_defaults

_LEVELS = {"default": None, "off": "none", "low": "low", "medium": "medium", "high": "high"}


def thinking_effects(model: Model, defaults: Mapping[str, Any]) -> dict[str, object]:
    """Some templates read their switch only when no tools are offered, so both cases are tried."""
    with_tools = OutputSpec(tools=(Tool("get_time", {"type": "object", "properties": {}}, "Get the time."),))
    return {
        "without_tools": _effects(model, defaults, OutputSpec()),
        "with_tools": _effects(model, defaults, with_tools),
    }


def _effects(model: Model, defaults: Mapping[str, Any], output: OutputSpec) -> dict[str, object]:
    prompts: dict[str, Prompt] = {}
    for level, effort in _LEVELS.items():
        conversation = Conversation([Message("user", "Hello")], output, reasoning_effort=effort)
        try:
            prompts[level] = model.render(with_defaults(conversation, defaults, model))
        except PromptError:
            continue  # The box's own request will be refused, with the reason.
    return {
        level: {
            "same_as": [other for other in prompts if other != level and prompts[other].ids == prompt.ids],
            "may_think": model.thinks and prompt.prefill.tail is not Thinking.CLOSED,
        }
        for level, prompt in prompts.items()
    }
