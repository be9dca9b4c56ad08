"""The operator's defaults for `chat_template_kwargs`, which give way to whatever a request says itself."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from thinkrelay.model import Conversation, Model


def with_defaults(conversation: Conversation, defaults: Mapping[str, Any], model: Model) -> Conversation:
    """A template variable outranks an API's switch and effort, so the defaults that would are taken out."""
    own, thinking = model.switch.as_meant(conversation.template_kwargs), conversation.thinking
    defaults = model.switch.as_meant(dict(defaults))
    effort_name = model.switch.effort or ""
    switches = {name: off for name, off in model.switch.off.items() if name != effort_name}
    effort = own.get(effort_name, conversation.reasoning_effort)
    switch = next((own[name] != off for name, off in switches.items() if name in own), thinking)
    if switch is None and effort is not None and not defaults.keys().isdisjoint(switches):
        thinking = effort != "none"  # To ask for an effort is to ask for a thought.

    def gives_way(name: str, value: object) -> bool:
        if name == effort_name:
            means_off = value in ("none", model.switch.off.get(name))
            return effort is not None or switch is means_off
        return name in switches and (switch is not None or effort is not None)

    kept = {name: value for name, value in defaults.items() if not gives_way(name, value)}
    return replace(conversation, template_kwargs=kept | own, thinking=thinking)
