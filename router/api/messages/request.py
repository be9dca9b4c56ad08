"""A Messages body, and its translation to a `Request`."""

import json
from typing import Annotated, Any, Literal, NotRequired

from pydantic import ConfigDict, Field
from typing_extensions import TypedDict

from thinkrelay.model import Conversation, Message
from thinkrelay.parsers import OutputSpec, Tool
from thinkrelay.parsers.spec import Schema, ToolChoice
from thinkrelay.router import limits
from thinkrelay.router.api.fields import ConversationParameters, Effort, Items, required
from thinkrelay.router.api.messages.content import Block, Turn, read_messages
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import Caller, Request

FIELD_NAMES = {
    "continue_final_message": "messages",
    "response_format": "output_config.format",
    "stop": "stop_sequences",
    "thinking_token_budget": "thinking.budget_tokens",
}
_MODES: dict[str, ToolChoice] = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}


class _Tool(TypedDict, total=False):
    type: str | None
    name: str
    description: str | None
    input_schema: Schema
    input_examples: Items[Any] | None
    strict: bool | None


class _ToolChoice(TypedDict):
    type: Literal["auto", "none", "any", "tool"]
    name: NotRequired[str]
    disable_parallel_tool_use: NotRequired[bool | None]


class _Thinking(TypedDict):
    type: Literal["enabled", "disabled", "adaptive", "between_tools"]
    budget_tokens: NotRequired[int | None]
    display: NotRequired[str | None]


class _Format(TypedDict):
    type: Literal["json_schema"]
    schema: Schema


class _OutputConfig(TypedDict, total=False):
    effort: Effort | None
    format: _Format | None


class MessagesBody(ConversationParameters):
    # Each release of Claude Code sends new beta fields, and fails on a server that refuses them.
    model_config = ConfigDict(extra="ignore")

    messages: Annotated[Items[Turn], Field(max_length=limits.MESSAGES)]
    system: str | Items[Block] | None = None
    tools: Annotated[Items[_Tool], Field(max_length=limits.TOOLS)] | None = None
    tool_choice: _ToolChoice | None = None
    thinking: _Thinking | None = None
    output_config: _OutputConfig | None = None
    output_format: _Format | None = None  # This is the beta's name for `output_config.format`.
    stop_sequences: Items[str] | None = None
    mcp_servers: Any = None
    container: Any = None
    n: Literal[1] | None = None

    def request(self, caller: Caller, model_thinks: bool) -> Request:
        for name in ("mcp_servers", "container"):
            if getattr(self, name):
                raise invalid(name, "this router runs no tools: the client must run them")
        if not self.messages:
            raise invalid("messages", "at least one message is needed")
        messages = read_messages(self.system, self.messages)
        if messages[-1:] == [Message("assistant")]:
            messages.pop()  # An empty prefill asks for nothing.
        thinking = self.thinking["type"] if self.thinking else ""
        conversation = Conversation(
            messages=messages,
            output=self._output(),
            reasoning_effort=self.output_config.get("effort") if self.output_config else None,
            thinking={"enabled": True, "disabled": False, "adaptive": model_thinks or None}.get(thinking),
            continue_final_message=bool(messages) and messages[-1].role == "assistant",
        )
        request = self._request(caller, conversation, self.sampling(self.max_tokens, None))
        if self.thinking and thinking == "enabled":
            request.thinking_budget = self.thinking.get("budget_tokens", request.thinking_budget)
        return request

    @property
    def omits_thinking(self) -> bool:
        return self.thinking is not None and self.thinking.get("display") == "omitted"

    def _output(self) -> OutputSpec:
        choice: _ToolChoice = self.tool_choice or {"type": "auto"}
        shape = (self.output_config.get("format") if self.output_config else None) or self.output_format
        return OutputSpec(
            tools=tuple(_tool(tool, f"tools[{index}]") for index, tool in enumerate(self.tools or ())),
            tool_choice=_MODES[choice["type"]],
            named_tool=required(choice.get("name"), "tool_choice.name") if choice["type"] == "tool" else None,
            parallel_calls=not choice.get("disable_parallel_tool_use"),
            response_schema=shape["schema"] if shape else None,
            stop=(*(self.stop_sequences or ()), *self.stop_strings),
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
        required(tool.get("input_schema"), f"{field}.input_schema"),
        description,
        bool(tool.get("strict")),
    )
