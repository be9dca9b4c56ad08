"""A Chat Completions body, and its translation to a `Request`."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NotRequired

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

from thinkrelay.model import Conversation, ImagePart, Message, PastCall
from thinkrelay.model.conversation import FixedMessage
from thinkrelay.parsers import OutputSpec, Tool
from thinkrelay.parsers.spec import Schema, ToolChoice
from thinkrelay.router import limits
from thinkrelay.router.api.chunks import ChunkParameters
from thinkrelay.router.api.conversation_fields import ConversationParameters
from thinkrelay.router.api.fields import Items, ResponseFormat, required, response_schema
from thinkrelay.router.api.history import ImageUrl, Piece, message_of, url_of
from thinkrelay.router.api.known_fields import ENGINE_FIELDS, OPENAI_BOOKKEEPING, Unsupported, is_hosted, only
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import Caller, Request
from thinkrelay.router.texts import left_out

_IMAGE_PARTS = ("image_url", "image", "input_image")
_MEDIA_PARTS = {
    **dict.fromkeys(("input_audio", "audio_url"), "audio"),
    "file": "file",
    "video_url": "video",
}


class _Part(TypedDict):
    type: str
    text: NotRequired[str | None]
    refusal: NotRequired[str | None]
    image_url: NotRequired[str | ImageUrl | None]


class _CalledFunction(TypedDict):
    name: str
    arguments: NotRequired[str | dict[str, Any] | None]


class _Call(TypedDict):
    id: NotRequired[str | None]
    function: _CalledFunction


class _Message(TypedDict):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: NotRequired[str | Items[_Part] | None]
    reasoning: NotRequired[str | None]
    reasoning_content: NotRequired[str | None]
    tool_calls: NotRequired[Items[_Call] | None]
    tool_call_id: NotRequired[str | None]
    name: NotRequired[str | None]
    function_call: NotRequired[Any]
    audio: NotRequired[Any]


def _early(message: _Message) -> _Message | Message:
    """Most messages can have no further fault. They are translated at once, and remembered in that form."""
    content = message.get("content") or ""
    if not isinstance(content, str) or message.get("function_call") or message.get("audio"):
        return message
    return _translated(message, content, ())


Messages = Annotated[Items[Annotated[_Message, AfterValidator(_early)]], Field(max_length=limits.MESSAGES)]


class _Function(TypedDict):
    name: str
    description: NotRequired[str | None]
    parameters: NotRequired[Schema | None]
    strict: NotRequired[bool | None]


class _Tool(TypedDict):
    type: NotRequired[str | None]
    function: NotRequired[_Function | None]


class _AllowedTools(TypedDict):
    mode: Literal["auto", "required"]
    tools: Items[_Tool]


class _ToolChoice(TypedDict):
    type: Literal["function", "allowed_tools"]
    function: NotRequired[_Function | None]
    allowed_tools: NotRequired[_AllowedTools | None]


class ChatBody(ChunkParameters, ConversationParameters):
    without_effect = OPENAI_BOOKKEEPING | {"prediction", "verbosity"}
    unsupported = ENGINE_FIELDS | {
        "modalities": only(["text"]),
        "audio": Unsupported(),
        "functions": Unsupported(why="this is not supported: use `tools`"),
        "function_call": Unsupported(("none", "auto"), "this is not supported: use `tool_choice`"),
        "web_search_options": Unsupported((), "this router runs no tools"),
    }

    messages: Messages
    tools: Annotated[list[_Tool], Field(max_length=limits.TOOLS, fail_fast=True)] | None = None
    tool_choice: ToolChoice | _ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    response_format: ResponseFormat | None = None
    max_completion_tokens: int | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None
    prompt_cache_key: str | None = None

    def request(self, caller: Caller) -> Request:
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs", "needs `logprobs: true`")
        if self.max_completion_tokens is not None and self.max_completion_tokens < 1:
            raise invalid("max_completion_tokens", f"must be at least 1, not {self.max_completion_tokens}")
        if self.add_generation_prompt is bool(self.continue_final_message):
            raise invalid(
                "add_generation_prompt", "must be false exactly when `continue_final_message` is true"
            )
        caller.session = caller.session or self.prompt_cache_key or ""
        conversation = Conversation(
            messages=[
                one if isinstance(one, Message) else _message(index, one)
                for index, one in enumerate(self.messages)
            ],
            output=self._output(),
            continue_final_message=bool(self.continue_final_message),
        )
        top_logprobs = (self.top_logprobs or 0) if self.logprobs else None
        request = self._request(caller, conversation, self.sampling(self.max_completion_tokens, top_logprobs))
        request.reports_tokens = self.extras().need_tokens
        return request

    def _output(self) -> OutputSpec:
        tools = tuple(map(_tool, _functions(self.tools or [], "tools")))
        choice, named, allowed_names = self.tool_choice or "auto", None, None
        if isinstance(choice, str):
            mode = choice
        elif choice["type"] == "function" and (function := choice.get("function")):
            mode, named = "required", function["name"]
        elif choice["type"] == "allowed_tools" and (allowed := choice.get("allowed_tools")):
            functions = _functions(allowed["tools"], "tool_choice.allowed_tools.tools")
            mode, allowed_names = allowed["mode"], tuple(dict.fromkeys(one["name"] for one in functions))
        else:
            raise invalid(f"tool_choice.{choice['type']}", "Field required")
        schema, strict = response_schema(self.response_format)
        return OutputSpec(
            tools=tools,
            tool_choice=mode,
            named_tool=named,
            allowed_tools=allowed_names,
            parallel_calls=self.parallel_tool_calls is not False,
            response_schema=schema,
            strict_response=strict,
        )


def _message(index: int, message: _Message) -> Message:
    role, content = message["role"], message.get("content") or ""
    images: tuple[ImagePart, ...] = ()
    if not isinstance(content, str):
        parts = message_of(role, [_piece(index, at, part, role == "tool") for at, part in enumerate(content)])
        content, images = parts.content, parts.images
    if message.get("function_call") or message.get("audio"):
        raise invalid(f"messages[{index}]", "`function_call` and `audio` are not supported")
    return _translated(message, content, images)


def _translated(message: _Message, content: str, images: tuple[ImagePart, ...]) -> Message:
    calls = message.get("tool_calls")
    return FixedMessage(
        role=message["role"],
        content=content,
        reasoning=message.get("reasoning_content") or message.get("reasoning") or "",
        calls=tuple(map(_past_call, calls)) if calls else (),
        call_id=message.get("tool_call_id") or "",
        name=message.get("name") or "",
        images=images,
    )


def _piece(message: int, position: int, part: _Part, is_result: bool) -> Piece:
    if part["type"] in _IMAGE_PARTS:
        return ImagePart(url_of(part.get("image_url")), f"messages[{message}].content[{position}]")
    if is_result and part["type"] in _MEDIA_PARTS:
        return left_out(_MEDIA_PARTS[part["type"]])
    text = part.get("refusal") if part["type"] == "refusal" else part.get("text")
    if part["type"] not in ("text", "input_text", "output_text", "refusal"):
        problem = f"only text and images are supported, not {part['type'][:64]!r}"
    elif text is None:
        problem = "a text part needs `text`"
    else:
        return text
    raise invalid(f"messages[{message}].content[{position}]", problem)


def _past_call(call: _Call) -> PastCall:
    arguments = call["function"].get("arguments") or "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return PastCall(call.get("id") or "", call["function"]["name"], text)


def _functions(tools: list[_Tool], field: str) -> Iterator[_Function]:
    for index, tool in enumerate(tools):
        if (kind := tool.get("type") or "function") == "function":
            yield required(tool.get("function"), f"{field}[{index}].function")
        elif not is_hosted(kind):
            raise invalid(f"{field}[{index}].type", f"{kind[:64]!r} is not supported: only functions are")


def _tool(function: _Function) -> Tool:
    return Tool(
        function["name"],
        function.get("parameters"),
        function.get("description"),
        bool(function.get("strict")),
    )
