"""A Messages body, and its translation to a `Request`."""

import json
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from thinkrelay.model import Conversation, Message
from thinkrelay.parsers import OutputSpec, Tool
from thinkrelay.parsers.spec import Schema, ToolChoice
from thinkrelay.router import limits
from thinkrelay.router.api.conversation_fields import Effort, OneAnswerParameters
from thinkrelay.router.api.fields import Items, required
from thinkrelay.router.api.known_fields import ENGINE_BOOKKEEPING, ENGINE_FIELDS, Unsupported, is_hosted
from thinkrelay.router.api.messages.content import Block, Turn, read_messages
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import Caller, Request

_MODES: dict[str, ToolChoice] = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}


class _Tool(TypedDict, total=False):
    type: str | None
    name: str | None
    description: str | None
    input_schema: Schema | None
    input_examples: Items[Any] | None
    strict: bool | None


class _ToolChoice(TypedDict):
    type: Literal["auto", "none", "any", "tool"]
    name: NotRequired[str | None]
    disable_parallel_tool_use: NotRequired[bool | None]


class _Format(TypedDict):
    type: Literal["json_schema"]
    schema: Schema


class _OutputConfig(TypedDict, total=False):
    effort: Effort | None
    format: _Format | None


class MessagesBody(OneAnswerParameters):
    without_effect = ENGINE_BOOKKEEPING | {
        *("metadata", "cache_control", "context_management", "betas"),
        *("service_tier", "inference_geo", "speed"),
    }
    unsupported = ENGINE_FIELDS | dict.fromkeys(
        ("mcp_servers", "container"), Unsupported(why="this router runs no tools: the client must run them")
    )
    renamed = {  # noqa: RUF012
        "continue_final_message": "messages",
        "response_format": "output_config.format",
        "stop": "stop_sequences",
        "thinking_token_budget": "thinking.budget_tokens",
    }

    messages: Annotated[Items[Turn], Field(max_length=limits.MESSAGES)]
    system: str | Items[Block] | None = None
    tools: Annotated[Items[_Tool], Field(max_length=limits.TOOLS)] | None = None
    tool_choice: _ToolChoice | None = None
    output_config: _OutputConfig | None = None
    output_format: _Format | None = None  # This is the beta's name for `output_config.format`.
    stop_sequences: Items[str] | None = None

    def request(self, caller: Caller, model_thinks: bool) -> Request:
        if not self.messages:
            raise invalid("messages", "at least one message is needed")
        messages = read_messages(self.system, self.messages)
        if messages[-1:] == [Message("assistant")]:
            messages.pop()  # An empty prefill asks for nothing.
        conversation = Conversation(
            messages=messages,
            output=self._output(),
            reasoning_effort=self.output_config.get("effort") if self.output_config else None,
            thinking=(self.thinking_settings.get("type") == "adaptive" and model_thinks) or None,
            continue_final_message=bool(messages) and messages[-1].role == "assistant",
        )
        return self._request(caller, conversation, self.sampling())

    @property
    def omits_thinking(self) -> bool:
        return self.thinking_settings.get("display") == "omitted"

    def _output(self) -> OutputSpec:
        choice: _ToolChoice = self.tool_choice or {"type": "auto"}
        shape = (self.output_config.get("format") if self.output_config else None) or self.output_format
        return OutputSpec(
            tools=tuple(
                _tool(tool, f"tools[{index}]")
                for index, tool in enumerate(self.tools or ())
                if not is_hosted(tool.get("type"))
            ),
            tool_choice=_MODES[choice["type"]],
            named_tool=required(choice.get("name"), "tool_choice.name") if choice["type"] == "tool" else None,
            parallel_calls=not choice.get("disable_parallel_tool_use"),
            response_schema=shape["schema"] if shape else None,
            strict_response=bool(shape),
            stop=tuple(self.stop_sequences or ()),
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
