"""A Responses body, and its translation to a `Request`."""

import json
from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from thinkrelay.model import Conversation
from thinkrelay.parsers import OutputSpec
from thinkrelay.parsers.spec import Schema, ToolChoice
from thinkrelay.router import limits
from thinkrelay.router.api.conversation_fields import OneAnswerParameters
from thinkrelay.router.api.fields import Items, Unheeded, answer_schema, required, without_nulls
from thinkrelay.router.api.known_fields import ENGINE_FIELDS, OPENAI_BOOKKEEPING, Unsupported, is_hosted
from thinkrelay.router.api.responses.items import STATELESS, Item, read_input
from thinkrelay.router.api.responses.tools import Toolbox, ToolParam
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import Caller, Request

_NO_LOGPROBS = "log probabilities come only through Chat Completions and Completions"


class _ToolName(TypedDict):
    type: str
    name: NotRequired[str | None]
    namespace: NotRequired[str | None]


class _ToolChoice(TypedDict):
    type: Literal["function", "custom", "allowed_tools"]
    name: NotRequired[str | None]
    namespace: NotRequired[str | None]
    mode: NotRequired[Literal["auto", "required"] | None]
    tools: NotRequired[Annotated[Items[_ToolName], Field(max_length=limits.TOOLS)] | None]


class _Format(TypedDict):
    type: Literal["text", "json_object", "json_schema"]
    schema: NotRequired[Schema | None]
    strict: NotRequired[bool | None]


class _Text(TypedDict, total=False):
    format: _Format | None


class ResponsesBody(OneAnswerParameters):
    # `max_tool_calls` counts only hosted tools. Under any `truncation`, too long an input is refused.
    without_effect = OPENAI_BOOKKEEPING | {
        "client_metadata",
        "max_tool_calls",
        "storage_routing",
        "truncation",
    }
    unsupported = ENGINE_FIELDS | {
        **dict.fromkeys(("background", "context_management", "prompt"), Unsupported()),
        "conversation": Unsupported(why="this is not supported: use `previous_response_id`"),
        "top_logprobs": Unsupported(why=_NO_LOGPROBS),
    }
    renamed = {"messages": "input", "max_tokens": "max_output_tokens", "response_format": "text.format"}  # noqa: RUF012

    input: str | Annotated[Items[Item], Field(max_length=limits.MESSAGES)] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool | None = None
    tools: Annotated[Items[ToolParam], Field(max_length=limits.TOOLS)] | None = None
    tool_choice: ToolChoice | _ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    text: _Text | None = None
    max_output_tokens: int | None = None
    include: Items[str] | None = None
    metadata: dict[str, str | None] | None = None
    prompt_cache_key: str | None = None

    def find_unheeded(self, found: Unheeded, within: str = "") -> None:
        super().find_unheeded(found, within)
        if "message.output_text.logprobs" in (self.include or ()):
            found.refused["include"] = _NO_LOGPROBS

    def items(self) -> list[Item]:
        given = (self.input or []) if self.previous_response_id else required(self.input, "input")
        if isinstance(given, str):
            return [{"role": "user", "content": given}]
        for item in given:
            # The API lists arguments as text, and an object may hold a number that is too large for orjson.
            if isinstance(arguments := item.get("arguments"), dict):
                item["arguments"] = json.dumps(arguments, ensure_ascii=False)
        return given

    def request(self, caller: Caller, toolbox: Toolbox, earlier: list[Item], items: list[Item]) -> Request:
        caller.session = caller.session or self.prompt_cache_key or ""
        conversation = Conversation(
            messages=read_input(self.instructions, earlier, items),
            output=self._output(toolbox),
        )
        return self._request(caller, conversation, self.sampling(self.max_output_tokens))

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
            "metadata": without_nulls(self.metadata),
            "previous_response_id": self.previous_response_id or None,
        }

    def _output(self, toolbox: Toolbox) -> OutputSpec:
        choice, named, allowed_names = self.tool_choice or "auto", None, None
        if isinstance(choice, str):
            mode = choice
        elif choice["type"] == "allowed_tools":
            mode = required(choice.get("mode"), "tool_choice.mode")
            allowed = required(choice.get("tools"), "tool_choice.tools")
            meant = (
                toolbox.functions_named(
                    required(tool.get("name"), "tool_choice.tools"), tool.get("namespace")
                )
                for tool in allowed
                if not is_hosted(tool["type"])
            )
            allowed_names = tuple(dict.fromkeys(name for names in meant for name in names))
        else:
            mode, name = "required", required(choice.get("name"), "tool_choice.name")
            named, *others = toolbox.functions_named(name, choice.get("namespace"))
            if others:
                raise invalid("tool_choice", f"{name[:256]!r} could be {named!r} or {others[0]!r}")
        shape = (self.text or {}).get("format") or {"type": "text"}
        schema, strict = answer_schema(shape["type"], shape, "text.format.schema")
        return OutputSpec(
            tools=tuple(toolbox.functions),
            tool_choice=mode,
            named_tool=named,
            allowed_tools=allowed_names,
            parallel_calls=self.parallel_tool_calls is not False,
            response_schema=schema,
            strict_response=strict,
        )


class StatelessBody(ResponsesBody):
    """The body on a router whose store is off."""

    def find_unheeded(self, found: Unheeded, within: str = "") -> None:
        super().find_unheeded(found, within)
        if self.previous_response_id:
            found.refused["previous_response_id"] = STATELESS
