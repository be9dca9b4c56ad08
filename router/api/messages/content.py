"""A Messages request's `system` and `messages`, as messages."""

import json
import re
from typing import Any, Literal, Required

from typing_extensions import TypedDict

from thinkrelay.model import ImagePart, Message, PastCall
from thinkrelay.router.api.fields import Items, required
from thinkrelay.router.api.history import History, Piece, message_of, only_text, unseal
from thinkrelay.router.errors import invalid
from thinkrelay.router.texts import joined, left_out

# Claude Code's differs from request to request, so no prefix that held it would ever be found in a cache.
_BILLING_HEADER = re.compile(r"\Ax-anthropic-billing-header:.*\n*")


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
    content: str | Items["Block"] | None
    tool_name: str | None
    title: str | None
    context: str | None
    source: str | _Source | None


class Turn(TypedDict):
    role: Literal["user", "assistant", "system"]
    content: str | Items[Block]


def read_messages(system: str | list[Block] | None, turns: list[Turn]) -> list[Message]:
    history = History()
    _read_system(history, _numbered(system or [], "system"))
    for index, turn in enumerate(turns):
        _READERS[turn["role"]](history, _numbered(turn["content"], f"messages[{index}].content"))
    return history.messages()


def _numbered(content: str | list[Block], field: str) -> list[tuple[Block, str]]:
    if isinstance(content, str):
        return [({"type": "text", "text": content}, field)]
    return [(block, f"{field}[{index}]") for index, block in enumerate(content)]


def _read_system(history: History, blocks: list[tuple[Block, str]]) -> None:
    if text := joined([_BILLING_HEADER.sub("", _text(*block)) for block in blocks]):
        history.add(Message("system", text))


def _read_user(history: History, blocks: list[tuple[Block, str]]) -> None:
    """Results come first, since templates want them straight after their calls."""
    pieces: list[Piece] = []
    for block, field in blocks:
        if block["type"] == "tool_result":
            call_id = required(block.get("tool_use_id"), f"{field}.tool_use_id")
            status = "Error: " if block.get("is_error") else ""
            history.add(message_of("tool", [status, *_inner(block, field, result=True)], call_id))
        else:
            pieces.append(_piece(block, field))
    if pieces or not blocks:
        history.add(message_of("user", pieces))


def _read_assistant(history: History, blocks: list[tuple[Block, str]]) -> None:
    turn = history.turn
    for block, field in blocks:
        if block["type"] == "thinking":
            if thought := block.get("thinking") or unseal(block.get("signature")):
                turn.thoughts.append(thought)
        elif block["type"] == "tool_use":
            id, name = required(block.get("id"), f"{field}.id"), required(block.get("name"), f"{field}.name")
            arguments = block.get("input") or {}
            text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
            turn.calls.append(PastCall(id, name, text))
        elif block["type"] != "redacted_thinking":
            turn.texts.append(_text(block, field))


_READERS = {"system": _read_system, "user": _read_user, "assistant": _read_assistant}


def _inner(block: Block, field: str, *, result: bool) -> list[Piece]:
    inner = _numbered(block.get("content") or [], f"{field}.content")
    return [_piece(*part, result=result) for part in inner]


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
