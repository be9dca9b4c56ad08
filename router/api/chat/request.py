"""A Chat Completions body, and its translation to a `Request`."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NotRequired

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

from thinkrelay.model import Conversation, ImagePart, Message, PastCall
from thinkrelay.parsers import OutputSpec, Tool
from thinkrelay.parsers.spec import Schema, ToolChoice
from thinkrelay.router import limits
from thinkrelay.router.api.chunks import ChunkParameters
from thinkrelay.router.api.conversation_fields import ConversationParameters
from thinkrelay.router.api.field_rule import Shape
from thinkrelay.router.api.fields import Items, required, tool_schema
from thinkrelay.router.api.known_fields import is_hosted, use
from thinkrelay.router.api.message_parts import ImageUrl, Piece, arguments_text, message_of, url_of
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import Caller, Request, left_out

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
    thinking: NotRequired[Any]
    refusal: NotRequired[str | None]
    tool_calls: NotRequired[Items[_Call] | None]
    tool_call_id: NotRequired[str | None]
    name: NotRequired[str | None]
    is_error: NotRequired[bool | None]


_PART = Shape.by(
    "type",
    {
        "text input_text output_text": Shape("text", harmless="logprobs"),
        "refusal": Shape("refusal"),
        " ".join(_IMAGE_PARTS): Shape(
            refused=dict.fromkeys(("source", "url", "image"), use("`image_url`")),
            inner={"image_url": Shape("url detail")},
        ),
    },
)
# Clients send back a whole answer, or give every message the same keys.
_ECHOED = "model reasoning reasoning_content thinking tool_call_id logprobs"
_CALL = Shape(harmless="name call_id arguments", inner={"function": Shape("name arguments")})
_MESSAGE = Shape.by(
    "role",
    {
        "system developer user": Shape("name", harmless=_ECHOED, inner={"content": _PART}),
        "assistant": Shape("name refusal", harmless=_ECHOED, inner={"content": _PART, "tool_calls": _CALL}),
        "tool": Shape("name is_error", harmless=f"{_ECHOED} call_id", inner={"content": _PART}),
    },
)
# A message with only these, and calls with only their usual keys, is spared the walk through `_MESSAGE`.
_USUAL_KEYS = frozenset(
    {"role", "content", "name", "tool_call_id", "reasoning", "reasoning_content", "tool_calls"}
)


def _early(message: _Message) -> _Message | Message:
    """Most messages can have no further fault. They are translated at once, which is quicker."""
    content, usual = message.get("content") or "", _USUAL_KEYS.issuperset(message)
    for call in message.get("tool_calls") or ():
        function = call["function"]
        usual = usual and message["role"] == "assistant" and len(function) == 2 and "arguments" in function
        usual = usual and len(call) == 3 and "id" in call and "type" in call
    if not isinstance(content, str) or (
        not usual and (message.get("is_error") or _MESSAGE.refusals(message))
    ):
        return message
    return _translated(message, content, ())


Messages = Annotated[Items[Annotated[_Message, AfterValidator(_early)]], Field(max_length=limits.MESSAGES)]


class _Function(TypedDict):
    name: str
    description: NotRequired[str | None]
    parameters: NotRequired[Schema | None]
    input_schema: NotRequired[Schema | None]
    strict: NotRequired[bool | None]


class _Tool(TypedDict):
    type: NotRequired[str | None]
    function: NotRequired[_Function | None]
    strict: NotRequired[bool | None]


class _AllowedTools(TypedDict):
    mode: Literal["auto", "required"]
    tools: Items[_Tool]


class _ToolChoice(TypedDict):
    type: Literal["function", "allowed_tools"]
    function: NotRequired[_Function | None]
    allowed_tools: NotRequired[_AllowedTools | None]


_FUNCTION = Shape("name description parameters input_schema strict")
_TOOL = Shape.by(
    "type", {"function": Shape("strict", harmless="name", inner={"function": _FUNCTION})}, default="function"
)
_TOOL_CHOICE = Shape.by(
    "type",
    {
        "function": Shape(inner={"function": _FUNCTION}),
        "allowed_tools": Shape(inner={"allowed_tools": Shape("mode tools")}),
    },
)


class ChatBody(ChunkParameters, ConversationParameters):
    api = "chat"
    shapes = {  # noqa: RUF012
        **ConversationParameters.shapes,
        "messages": _MESSAGE,
        "tools": _TOOL,
        "tool_choice": _TOOL_CHOICE,
    }

    messages: Messages
    tools: Annotated[list[_Tool], Field(max_length=limits.TOOLS, fail_fast=True)] | None = None
    tool_choice: ToolChoice | _ToolChoice | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None

    def request(self, caller: Caller) -> Request:
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs", "needs `logprobs: true`")
        if self.add_generation_prompt is bool(self.continue_final_message):
            raise invalid(
                "add_generation_prompt", "must be false exactly when `continue_final_message` is true"
            )
        conversation = Conversation(
            messages=[
                one if isinstance(one, Message) else _message(index, one)
                for index, one in enumerate(self.messages)
            ],
            output=self._output(),
            continue_final_message=bool(self.continue_final_message),
        )
        top_logprobs = (self.top_logprobs or 0) if self.logprobs else None
        request = self._request(caller, conversation, self.sampling(top_logprobs))
        request.reports_tokens = self.extras().need_tokens
        return request

    def _output(self) -> OutputSpec:
        tools = tuple(_functions(self.tools or [], "tools"))
        choice, named, allowed_names = self.tool_choice or "auto", None, None
        if isinstance(choice, str):
            mode = choice
        elif choice["type"] == "function" and (function := choice.get("function")):
            mode, named = "required", function["name"]
        elif choice["type"] == "allowed_tools" and (allowed := choice.get("allowed_tools")):
            functions = _functions(allowed["tools"], "tool_choice.allowed_tools.tools")
            mode, allowed_names = allowed["mode"], tuple(dict.fromkeys(one.name for one in functions))
        else:
            raise invalid(f"tool_choice.{choice['type']}", "Field required")
        return OutputSpec(
            tools=tools,
            tool_choice=mode,
            named_tool=named,
            allowed_tools=allowed_names,
            parallel_calls=self.parallel_tool_calls is not False,
        )


def _message(index: int, message: _Message) -> Message:
    role, content = message["role"], message.get("content") or ""
    pieces: list[Piece] = ["Error: "] if message.get("is_error") else []
    if isinstance(content, str):
        pieces.append(content)
    else:
        pieces += [_piece(index, at, part, role == "tool") for at, part in enumerate(content)]
    parts = message_of(role, pieces)
    return _translated(message, parts.content, parts.images)


def _translated(message: _Message, content: str, images: tuple[ImagePart, ...]) -> Message:
    role, calls, thought = message["role"], message.get("tool_calls"), ""
    if role == "assistant":
        content = content or message.get("refusal") or ""
        given = message.get("reasoning_content") or message.get("reasoning") or message.get("thinking")
        thought = given if isinstance(given, str) else ""
    return Message(
        role,
        content,
        thought,
        tuple(map(_past_call, calls)) if calls else (),
        message.get("tool_call_id") or "",
        message.get("name") or "",
        images,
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
    function = call["function"]
    arguments = function.get("arguments") or "{}"
    text = arguments if isinstance(arguments, str) else arguments_text(arguments)
    return PastCall(call.get("id") or "", function["name"], text)


def _functions(tools: list[_Tool], field: str) -> Iterator[Tool]:
    for index, tool in enumerate(tools):
        if (kind := tool.get("type") or "function") == "function":
            function = required(tool.get("function"), place := f"{field}[{index}].function")
            strict = bool(function.get("strict") or tool.get("strict"))
            yield Tool(function["name"], tool_schema(function, place), function.get("description"), strict)
        elif not is_hosted(kind):
            raise invalid(f"{field}[{index}].type", f"{kind[:64]!r} is not supported: only functions are")
