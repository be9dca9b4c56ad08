"""A Messages body, and its translation to a `Request`."""

import json
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from thinkrelay.model import Conversation, Message
from thinkrelay.parsers import OutputSpec, Tool
from thinkrelay.parsers.spec import Schema, ToolChoice
from thinkrelay.router import limits
from thinkrelay.router.api.conversation_fields import OneAnswerParameters
from thinkrelay.router.api.field_rule import Shape
from thinkrelay.router.api.fields import Items, required, tool_schema
from thinkrelay.router.api.known_fields import is_hosted
from thinkrelay.router.api.messages.content import (
    BLOCK,
    TURN,
    Block,
    MessageParam,
    read_messages,
    system_text,
)
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import Caller, Request

_MODES: dict[str, ToolChoice] = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}


class _Tool(TypedDict, total=False):
    type: str | None
    name: str | None
    description: str | None
    input_schema: Schema | None
    parameters: Schema | None
    input_examples: Items[Any] | None
    strict: bool | None


class _ToolChoice(TypedDict):
    type: Literal["auto", "none", "any", "tool"]
    name: NotRequired[str | None]
    disable_parallel_tool_use: NotRequired[bool | None]


_TOOL = Shape.by(
    "type",
    {"custom": Shape("name description input_schema parameters input_examples strict")},
    default="custom",
)
_TOOL_CHOICE = Shape.by(
    "type",
    {"auto none any": Shape("disable_parallel_tool_use"), "tool": Shape("name disable_parallel_tool_use")},
)


class MessagesBody(OneAnswerParameters):
    api = "messages"
    shapes = {  # noqa: RUF012
        **OneAnswerParameters.shapes,
        "system": BLOCK,
        "messages": TURN,
        "tools": _TOOL,
        "tool_choice": _TOOL_CHOICE,
    }
    renamed = {  # noqa: RUF012
        "continue_final_message": "messages",
        "response_format": "output_config.format",
        "stop": "stop_sequences",
        "thinking_token_budget": "thinking.budget_tokens",
    }

    messages: Annotated[Items[MessageParam], Field(max_length=limits.MESSAGES)]
    system: str | Items[Block] | None = None  # type: ignore[assignment]
    tools: Annotated[Items[_Tool], Field(max_length=limits.TOOLS)] | None = None
    tool_choice: _ToolChoice | None = None

    def request(self, caller: Caller, model_thinks: bool) -> Request:
        if not self.messages:
            raise invalid("messages", "at least one message is needed")
        messages, effort = read_messages(self.messages)
        if messages[-1:] == [Message("assistant")]:
            messages.pop()  # An empty prefill asks for nothing.
        conversation = Conversation(
            messages=messages,
            output=self._output(),
            reasoning_effort=effort,
            thinking=(self.thinking_settings.get("type") == "adaptive" and model_thinks) or None,
            continue_final_message=bool(messages) and messages[-1].role == "assistant",
        )
        return self._request(caller, conversation, self.sampling())

    def _system_text(self) -> str:
        return system_text(self.system or [], "system")

    def _output(self) -> OutputSpec:
        choice: _ToolChoice = self.tool_choice or {"type": "auto"}
        return OutputSpec(
            tools=tuple(
                _tool(tool, f"tools[{index}]")
                for index, tool in enumerate(self.tools or ())
                if not is_hosted(tool.get("type"))
            ),
            tool_choice=_MODES[choice["type"]],
            named_tool=required(choice.get("name"), "tool_choice.name") if choice["type"] == "tool" else None,
            parallel_calls=not choice.get("disable_parallel_tool_use")
            and self.parallel_tool_calls is not False,
        )


def _tool(tool: _Tool, field: str) -> Tool:
    if (kind := tool.get("type") or "custom") != "custom":
        raise invalid(f"{field}.type", f"{kind[:64]!r} is not supported: only tools with a schema are")
    description = tool.get("description")
    if examples := tool.get("input_examples"):
        description = (
            f"{description or ''}\n\nExample inputs: {json.dumps(examples, ensure_ascii=False)}".strip()
        )
    return Tool(
        required(tool.get("name"), f"{field}.name"),
        required(tool_schema(tool, field), f"{field}.input_schema"),
        description,
        bool(tool.get("strict")),
    )
