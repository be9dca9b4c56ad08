"""A Messages request's `system` and `messages`, as messages."""

import json
import re
from typing import Any, Literal, Required

from typing_extensions import TypedDict

from thinkrelay.model import Message, PastCall
from thinkrelay.router.api.fields import Items, required
from thinkrelay.router.api.history import History, joined, left_out, unseal
from thinkrelay.router.errors import invalid

# Claude Code's differs from request to request, so no prefix that held it would ever be found in a cache.
_BILLING_HEADER = re.compile(r"\Ax-anthropic-billing-header:.*\n*")


class _Source(TypedDict, total=False):
    type: str | None
    data: str | None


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
    texts = []
    for block, field in blocks:
        if block["type"] == "tool_result":
            call_id = required(block.get("tool_use_id"), f"{field}.tool_use_id")
            text = _inner_text(block, field, result=True)
            history.add(Message("tool", f"Error: {text}" if block.get("is_error") else text, call_id=call_id))
        else:
            texts.append(_text(block, field))
    if texts or not blocks:
        history.add(Message("user", joined(texts)))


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


def _inner_text(block: Block, field: str, *, result: bool) -> str:
    inner = _numbered(block.get("content") or [], f"{field}.content")
    return joined([_text(*part, result=result) for part in inner])


def _text(block: Block, field: str, *, result: bool = False) -> str:
    kind, source, title = block["type"], block.get("source"), block.get("title") or ""
    if kind == "text":
        return required(block.get("text"), f"{field}.text")
    if kind == "document" and isinstance(source, dict) and source.get("type") == "text":
        data = required(source.get("data"), f"{field}.source.data")
        return joined([title, block.get("context") or "", data])
    if kind == "search_result" and isinstance(source, str):
        return joined([title, source, _inner_text(block, field, result=result)])
    if result and kind == "tool_reference":
        return f"The tool {required(block.get('tool_name'), f'{field}.tool_name')} can be called."
    if result and kind in ("image", "document"):
        return left_out(kind)
    raise invalid(field, f"only text is supported here, not {kind[:64]!r}")
