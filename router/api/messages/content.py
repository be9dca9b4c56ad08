"""A Messages request's `system` and `messages`, as messages."""

from typing import Any, Literal, NotRequired, Required

from typing_extensions import TypedDict

from thinkrelay.model import ImagePart, Message, PastCall
from thinkrelay.router.api.conversation_fields import Effort
from thinkrelay.router.api.field_rule import Shape
from thinkrelay.router.api.fields import Items, required
from thinkrelay.router.api.known_fields import Refusal
from thinkrelay.router.api.message_parts import (
    MessageList,
    Piece,
    arguments_text,
    message_of,
    only_text,
    unseal,
)
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import joined, left_out


class _Source(TypedDict, total=False):
    type: str | None
    data: str | None
    url: str | None


class Block(TypedDict, total=False):
    type: Required[str]
    text: str | None
    thinking: str | None
    signature: str | None
    id: str | None
    name: str | None
    input: Any
    tool_use_id: str | None
    is_error: bool | None
    status: str | None
    content: str | Items["Block"] | None
    tool_name: str | None
    title: str | None
    context: str | None
    source: str | _Source | None


class _TurnConfig(TypedDict, total=False):
    effort: Effort | None


class MessageParam(TypedDict):
    role: Literal["user", "assistant", "system"]
    content: str | Items[Block]
    clear_at: NotRequired[Literal["never", "next_user_message"] | None]
    output_config: NotRequired[_TurnConfig | None]


_TEXT = Shape("text", harmless="logprobs")
_PIECES = {
    "text": _TEXT,
    "image": Shape(inner={"source": Shape("data url media_type")}),
    "document": Shape("source title context"),
    "search_result": Shape("source title", inner={"content": _TEXT}),
    "tool_reference": Shape("tool_name"),
}
_STATUS = Refusal("a call cannot stay open: send its result once it has ended", ("completed", "failed"))
BLOCK = Shape.by(
    "type",
    {
        **_PIECES,
        "thinking": Shape("thinking signature"),
        "tool_use": Shape("name input", harmless="caller"),
        "tool_result": Shape(
            "tool_use_id is_error",
            harmless="name",
            refused={"status": _STATUS},
            inner={"content": Shape.by("type", _PIECES)},
        ),
    },
)
TURN = Shape.by(
    "role",
    {
        "user": Shape(inner={"content": BLOCK}),
        "assistant": Shape(harmless="model container context_management", inner={"content": BLOCK}),
        "system": Shape("clear_at", inner={"content": BLOCK, "output_config": Shape("effort")}),
    },
)


def read_messages(turns: list[MessageParam]) -> tuple[list[Message], str | None]:
    """The messages, and the effort that the last `system` message to set one asks for."""
    history, effort = MessageList(), None
    last_user = next((at for at in reversed(range(len(turns))) if turns[at]["role"] == "user"), -1)
    for index, turn in enumerate(turns):
        role, field = turn["role"], f"messages[{index}].content"
        if role == "user":
            _read_user(history, _numbered(turn["content"], field))
        elif role == "assistant":
            _read_assistant(history, _numbered(turn["content"], field))
        else:
            effort = (turn.get("output_config") or {}).get("effort") or effort
            cleared = turn.get("clear_at") == "next_user_message" and index < last_user
            if not cleared and (text := system_text(turn["content"], field)):
                history.add(Message("system", text))
    return history.messages(), effort


def _numbered(content: str | list[Block], field: str) -> list[tuple[Block, str]]:
    if isinstance(content, str):
        return [({"type": "text", "text": content}, field)]
    return [(block, f"{field}[{index}]") for index, block in enumerate(content)]


def system_text(content: str | list[Block], field: str) -> str:
    return joined([_text(*block) for block in _numbered(content, field)])


def _read_user(history: MessageList, blocks: list[tuple[Block, str]]) -> None:
    """Results come first, since templates want them straight after their calls."""
    pieces: list[Piece] = []
    for block, field in blocks:
        if block["type"] == "tool_result":
            call_id = required(block.get("tool_use_id"), f"{field}.tool_use_id")
            result = _inner(block, field, result=True)
            if block.get("is_error") or block.get("status") == "failed":
                result.insert(0, "Error: ")
            history.add(message_of("tool", result, call_id))
        else:
            pieces.append(_piece(block, field))
    if pieces or not blocks:
        history.add(message_of("user", pieces))


def _read_assistant(history: MessageList, blocks: list[tuple[Block, str]]) -> None:
    turn = history.turn
    for block, field in blocks:
        if block["type"] == "thinking":
            if thought := block.get("thinking") or unseal(block.get("signature")):
                turn.thoughts.append(thought)
        elif block["type"] == "tool_use":
            id, name = required(block.get("id"), f"{field}.id"), required(block.get("name"), f"{field}.name")
            turn.calls.append(PastCall(id, name, arguments_text(block.get("input") or {})))
        elif block["type"] != "redacted_thinking":
            turn.texts.append(_text(block, field))


def _inner(block: Block, field: str, *, result: bool) -> list[Piece]:
    if isinstance(content := block.get("content") or [], str):
        return [content]
    return [_piece(*part, result=result) for part in _numbered(content, f"{field}.content")]


def _text(block: Block, field: str) -> str:
    return only_text([_piece(block, field)])


def _image_url(source: str | _Source | None) -> str:
    """The file's own header says what type it is, since clients often name the wrong one."""
    if not isinstance(source, dict):
        return ""
    return f"data:;base64,{data}" if (data := source.get("data")) else source.get("url") or ""


def _piece(block: Block, field: str, *, result: bool = False) -> Piece:
    kind, source, title = block["type"], block.get("source"), block.get("title") or ""
    if kind == "text":
        return required(block.get("text"), f"{field}.text")
    if kind == "image":
        return ImagePart(_image_url(source), field)
    if kind == "document" and isinstance(source, dict) and source.get("type") == "text":
        data = required(source.get("data"), f"{field}.source.data")
        return joined([title, block.get("context") or "", data])
    if kind == "search_result" and isinstance(source, str):
        return joined([title, source, only_text(_inner(block, field, result=result))])
    if result and kind == "tool_reference":
        return f"The tool {required(block.get('tool_name'), f'{field}.tool_name')} can be called."
    if result and kind == "document":
        return left_out(kind)
    raise invalid(field, f"only text and images are supported here, not {kind[:64]!r}")
