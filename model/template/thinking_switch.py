"""A template's thinking switch and effort setting, found by what changes its rendering."""

from collections.abc import Iterable

from thinkrelay.model.conversation import Conversation
from thinkrelay.model.template.chat_template import Json, Template
from thinkrelay.model.template.probes import ASK, TOOLS, tool_loop

# Each known variable maps to its values for on and off.
SWITCHES: dict[str, tuple[object, object]] = {
    "enable_thinking": (True, False),
    "thinking": (True, False),
    "thinking_mode": ("thinking", "chat"),
}
EFFORTS = ("reasoning_effort", "reasoning_strength", "thinking_effort")


class ThinkingSwitch:
    def __init__(self, template: Template) -> None:
        self._template = template
        names = [name for name, values in SWITCHES.items() if self._matters(name, values, {})]
        self.on: Json = {name: SWITCHES[name][0] for name in names}
        self.off: Json = {name: SWITCHES[name][1] for name in names}
        levels = ("low", "high", "max")
        self.effort = next((name for name in EFFORTS if self._matters(name, levels, self.on)), None)
        self._takes_none = bool(self.effort and self._render(self.off | {self.effort: "none"}))
        self._when_off = self._render(self.off)
        self._on_by_default = not names or self._render({}) != self._when_off
        # DeepSeek V3.1 reads its switch only for the header after a user's message.
        loops = [tool_loop(as_text=as_text) for as_text in (False, True)]
        on, off = ([template.attempt(loop, TOOLS, given) for loop in loops] for given in (self.on, self.off))
        self._read_after_results = on != off or not any(on)

    def variables(self, conversation: Conversation, *, effort_none_is_off: bool) -> Json:
        """What the request's own fields mean to this template. A switch set by its name outranks them."""
        effort, thinking = conversation.reasoning_effort, conversation.thinking
        if effort == "none":
            thinking = False
        elif thinking is False and effort_none_is_off:
            effort = "none"
        variables: Json = {}
        if thinking is not None and self.on.keys().isdisjoint(conversation.template_kwargs):
            variables |= self.on if thinking else self.off
        if self.effort and effort and (effort != "none" or self._takes_none):
            variables[self.effort] = effort
        return variables

    def is_on(self, variables: Json, *, effort_none_is_off: bool) -> bool:
        if effort_none_is_off and self.effort and variables.get(self.effort) in ("none", 0):
            return False
        given = {name: variables[name] for name in self.on if name in variables}
        if not given:
            return self._on_by_default
        # Only the template knows what it makes of null, 0 or "false".
        return self._render(given) != self._when_off

    def is_ignored(self, conversation: Conversation) -> bool:
        """Whether the model cannot see it in this prompt, and so does not think, as by default."""
        after_result = conversation.messages[-1].role == "tool"
        return after_result and not (self._read_after_results or self._on_by_default)

    def _matters(self, name: str, values: Iterable[object], beside: Json) -> bool:
        return len({self._render(beside | {name: value}) for value in values} - {""}) > 1

    def _render(self, variables: Json) -> str:
        return self._template.attempt([ASK], None, variables)
