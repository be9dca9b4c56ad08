"""A Responses body, and its translation to a `Request`."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from thinkrelay.model import Conversation
from thinkrelay.parsers import OutputSpec
from thinkrelay.parsers.spec import Schema, ToolChoice
from thinkrelay.router import limits
from thinkrelay.router.api.fields import OPENAI_BOOKKEEPING, ConversationParameters, Effort, Items, required
from thinkrelay.router.api.responses.items import STATELESS, Item, read_input
from thinkrelay.router.api.responses.tools import Toolbox, ToolParam
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import Caller, Request
from thinkrelay.router.validation import allowed_tools

FIELD_NAMES = {"messages": "input", "max_tokens": "max_output_tokens", "response_format": "text.format"}


class _ToolName(TypedDict):
    type: Literal["function", "custom", "namespace"]
    name: str
    namespace: NotRequired[str | None]


class _ToolChoice(TypedDict):
    type: Literal["function", "custom", "allowed_tools"]
    name: NotRequired[str]
    namespace: NotRequired[str | None]
    mode: NotRequired[Literal["auto", "required"]]
    tools: NotRequired[Annotated[Items[_ToolName], Field(max_length=limits.TOOLS)]]


class _Format(TypedDict):
    type: Literal["text", "json_object", "json_schema"]
    schema: NotRequired[Schema | None]


class _Text(TypedDict, total=False):
    format: _Format | None


class _Reasoning(TypedDict, total=False):
    effort: Effort | None


class ResponsesBody(ConversationParameters):
    # `max_tool_calls` counts only hosted tools. Under any `truncation`, too long an input is refused.
    ignored = OPENAI_BOOKKEEPING | {"client_metadata", "max_tool_calls", "storage_routing", "truncation"}
    fixed = {"background": False, "top_logprobs": 0, "context_management": []}  # noqa: RUF012

    input: str | Annotated[Items[Item], Field(max_length=limits.MESSAGES)] | None = None
    instructions: str | None = None
    tools: Annotated[Items[ToolParam], Field(max_length=limits.TOOLS)] | None = None
    tool_choice: ToolChoice | _ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    text: _Text | None = None
    reasoning: _Reasoning | None = None
    max_output_tokens: int | None = None
    include: Items[str] | None = None
    metadata: dict[str, str] | None = None
    prompt_cache_key: str | None = None
    previous_response_id: Any = None
    conversation: Any = None
    n: Literal[1] | None = None

    def request(self, caller: Caller, toolbox: Toolbox) -> Request:
        for name in ("previous_response_id", "conversation"):
            if getattr(self, name):
                raise invalid(name, STATELESS)
        if "message.output_text.logprobs" in (self.include or ()):
            raise invalid("include", "log probabilities come only through Chat Completions and Completions")
        caller.session = caller.session or self.prompt_cache_key or ""
        conversation = Conversation(
            messages=read_input(self.instructions, required(self.input, "input")),
            output=self._output(toolbox),
            reasoning_effort=self.reasoning.get("effort") if self.reasoning else None,
        )
        max_tokens = self.max_tokens if self.max_output_tokens is None else self.max_output_tokens
        return self._request(caller, conversation, self.sampling(max_tokens, None))

    @property
    def seals_reasoning(self) -> bool:
        return "reasoning.encrypted_content" in (self.include or ())

    def echo(self, toolbox: Toolbox) -> dict[str, object]:
        """What a response repeats. Not the instructions, which a stream would have to keep to its end."""
        return {
            "tools": toolbox.declared,
            "tool_choice": self.tool_choice or "auto",
            "parallel_tool_calls": self.parallel_tool_calls is not False,
            "max_output_tokens": self.max_output_tokens,
            "temperature": self.temperature,
            "top_p": self.top_p,
            "metadata": self.metadata or {},
            "store": False,
        }

    def _output(self, toolbox: Toolbox) -> OutputSpec:
        tools, choice, named = tuple(toolbox.functions), self.tool_choice or "auto", None
        if isinstance(choice, str):
            mode = choice
        elif choice["type"] == "allowed_tools":
            mode = required(choice.get("mode"), "tool_choice.mode")
            allowed = required(choice.get("tools"), "tool_choice.tools")
            meant = (toolbox.functions_named(tool["name"], tool.get("namespace")) for tool in allowed)
            tools = allowed_tools(tools, {name for names in meant for name in names})
        else:
            mode, name = "required", required(choice.get("name"), "tool_choice.name")
            named, *others = toolbox.functions_named(name, choice.get("namespace"))
            if others:
                raise invalid("tool_choice", f"{name[:256]!r} could be {named!r} or {others[0]!r}")
        return OutputSpec(
            tools=tools,
            tool_choice=mode,
            named_tool=named,
            parallel_calls=self.parallel_tool_calls is not False,
            response_schema=self._response_schema(),
            stop=self.stop_strings,
        )

    def _response_schema(self) -> Schema | None:
        shape = self.text.get("format") if self.text else None
        if shape is None or shape["type"] == "text":
            return None
        if shape["type"] == "json_object":
            return {"type": "object"}
        return required(shape.get("schema"), "text.format.schema")
