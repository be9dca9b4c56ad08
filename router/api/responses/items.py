"""A Responses request's `input`, as messages."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from thinkrelay.model import ImagePart, Message, PastCall, Role
from thinkrelay.router.api.field_rule import Shape
from thinkrelay.router.api.fields import Items, required, without_nulls
from thinkrelay.router.api.message_parts import (
    ImageUrl,
    MessageList,
    Piece,
    arguments_text,
    message_of,
    only_text,
    unseal,
    url_of,
)
from thinkrelay.router.api.responses.tools import CUSTOM_ARGUMENT, flat_name
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import left_out

STATELESS = "this router stores no responses: set `store` to false, and send every earlier item in `input`"
_TEXT_PARTS = ("input_text", "output_text", "text", "reasoning_text", "summary_text")
_MEDIA_PARTS = {"input_file": "file", "input_audio": "audio"}


class _Part(TypedDict):
    type: str
    text: NotRequired[str | None]
    refusal: NotRequired[str | None]
    image_url: NotRequired[str | ImageUrl | None]
    detail: NotRequired[str | None]


class Item(TypedDict, total=False):
    type: str | None
    id: str | None
    status: str | None
    role: Role | None
    content: str | Items[_Part] | None
    summary: Items[_Part] | None
    encrypted_content: str | None
    call_id: str | None
    name: str | None
    namespace: str | None
    arguments: str | dict[str, Any] | None
    input: str | None
    output: str | Items[_Part] | None


_PART = Shape.by(
    "type",
    {
        " ".join(_TEXT_PARTS): Shape("text", harmless="annotations logprobs"),
        "refusal": Shape("refusal"),
        "input_image": Shape("image_url detail"),
    },
)
ITEM = Shape.by(
    "type",
    {
        "message": Shape(harmless="phase model", inner={"content": _PART}),
        "reasoning": Shape(
            "encrypted_content", harmless="format model", inner={"content": _PART, "summary": _PART}
        ),
        "function_call": Shape("call_id name namespace arguments"),
        "custom_tool_call": Shape("call_id name namespace input"),
        "function_call_output custom_tool_call_output": Shape(
            "call_id", harmless="name namespace", inner={"output": _PART}
        ),
    },
    default="message",
)


def kind_of(item: Item) -> str:
    if kind := item.get("type"):
        return kind
    return "item_reference" if "id" in item and without_nulls(item).keys() == {"id"} else "message"


def read_input(earlier: list[Item], items: list[Item]) -> list[Message]:
    """`earlier` has the items of the stored responses that the request continues."""
    history = MessageList()
    for name, listed in (("previous_response_id", earlier), ("input", items)):
        for index, item in enumerate(listed):
            _read_item(history, item, f"{name}[{index}]")
    return history.messages()


def _read_item(history: MessageList, item: Item, field: str) -> None:
    match kind_of(item):
        case "message":
            _read_message(history, item, field)
        case "reasoning":
            if thought := _thought(item, field):
                history.turn.thoughts.append(thought)
        case "function_call":
            history.turn.calls.append(_call(item, item.get("arguments") or "{}", field))
        case "custom_tool_call":
            arguments = {CUSTOM_ARGUMENT: required(item.get("input"), f"{field}.input")}
            history.turn.calls.append(_call(item, arguments, field))
        case "function_call_output" | "custom_tool_call_output":
            output = _pieces(required(item.get("output"), f"{field}.output"), f"{field}.output", result=True)
            history.add(message_of("tool", output, required(item.get("call_id"), f"{field}.call_id")))
        case "item_reference":
            raise invalid(field, STATELESS)
        case other:
            raise invalid(f"{field}.type", f"items of type {other[:64]!r} are not supported")


def _read_message(history: MessageList, item: Item, field: str) -> None:
    role = required(item.get("role"), f"{field}.role")
    pieces = _pieces(required(item.get("content"), f"{field}.content"), f"{field}.content")
    if role == "tool":
        raise invalid(f"{field}.role", "a tool's result is an item of type `function_call_output`")
    if role != "assistant":
        history.add(message_of(role, pieces))
        return
    if history.turn.texts and not history.turn.calls:
        history.end_turn()
    history.turn.texts.append(only_text(pieces))


def _thought(item: Item, field: str) -> str:
    return (
        only_text(_pieces(item.get("content") or "", f"{field}.content"))
        or unseal(item.get("encrypted_content"))
        or only_text(_pieces(item.get("summary") or "", f"{field}.summary"))
    )


def _call(item: Item, arguments: str | dict[str, Any], field: str) -> PastCall:
    name = flat_name(required(item.get("name"), f"{field}.name"), item.get("namespace"))
    return PastCall(required(item.get("call_id"), f"{field}.call_id"), name, arguments_text(arguments))


def _pieces(content: str | list[_Part], field: str, *, result: bool = False) -> list[Piece]:
    if isinstance(content, str):
        return [content]
    if len(content) == 1 and content[0]["type"] in _TEXT_PARTS and (text := content[0].get("text")):
        return [text]
    return [_part(part, f"{field}[{index}]", result) for index, part in enumerate(content)]


def _part(part: _Part, field: str, result: bool) -> Piece:
    kind = part["type"]
    if kind in _TEXT_PARTS:
        return required(part.get("text"), f"{field}.text")
    if kind == "refusal":
        return required(part.get("refusal"), f"{field}.refusal")
    if kind == "input_image":
        return ImagePart(url_of(part.get("image_url")), field)
    if result and kind in _MEDIA_PARTS:
        return left_out(_MEDIA_PARTS[kind])
    raise invalid(field, f"only text and images are supported, not {kind[:64]!r}")
