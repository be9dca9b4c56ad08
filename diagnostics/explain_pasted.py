"""Makes a capture of an output that no router saw."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from thinkrelay.diagnostics.capture import Capture, parser_inputs
from thinkrelay.diagnostics.replay import replay
from thinkrelay.model import Conversation, Message, Model
from thinkrelay.parsers import Collected, OutputSpec, Tool, ToolChoice

_MODES: dict[str, ToolChoice] = {"none": "none", "auto": "auto", "required": "required"}


def capture_pasted(
    model: Model,
    output: str,
    *,
    tools: Sequence[Tool] | None = None,
    tool_choice: str = "auto",
    thinking: bool | None = None,
    cut: bool = False,
) -> Capture:
    """As the answer to one user message. With `tools` None, whatever it calls counts as offered.

    `tool_choice` is a mode or a tool's name. Raises `PromptError` for a request that a router would refuse.
    """
    ids = model.tokenizer.encode(output, add_special_tokens=False).ids
    inputs = parser_inputs(model.format, model.vocabulary, ids)

    def under(spec: OutputSpec) -> Capture:
        prompt = model.render(Conversation([Message("user", "…")], spec, thinking=thinking))
        request: dict[str, Any] = {"prompt_tail": prompt.tail, "prefill": prompt.prefill, "spec": prompt.spec}
        return replay(Capture(model=model.name, returned=Collected(), cut=cut, **request, **inputs)).today

    named = None if tool_choice in _MODES else tool_choice
    spec = OutputSpec(tuple(tools or ()), _MODES.get(tool_choice, "required"), named)
    if tools is None and (calls := model.format.calls):
        stand_in = named or "any_tool"
        # A call with no marker counts only if its tool is offered, so any word that may be a name is.
        offered = {stand_in, *(re.findall(r'[\w.-]+(?=["(])', output) if calls.offered_only else ())}
        called = [call.name for call in under(OutputSpec(tuple(map(Tool, offered)))).returned.calls]
        names = [*called, named] if named else called or [stand_in]
        spec = replace(spec, tools=tuple(map(Tool, dict.fromkeys(names))))
    return under(spec)
