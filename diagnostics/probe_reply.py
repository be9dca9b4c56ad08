"""A Chat Completions reply from any server, streamed or whole, read as a client would read it."""

import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from thinkrelay.parsers import Call


class Unreadable(Exception):
    """The reply holds no answer to check. `check` names what failed."""

    def __init__(self, check: str, problem: str) -> None:
        super().__init__(problem)
        self.check = check


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True)


class _Function(_Strict):
    name: str | None = None
    arguments: str | None = None


class _Call(_Strict):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Message(_Strict):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(_Strict):
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None


class _Body(_Strict):
    choices: list[_Choice] | None = None
    error: Any = None


@dataclass
class Reply:
    reasoning: str = ""
    content: str = ""
    calls: dict[int, Call] = field(default_factory=dict)
    finish_reasons: list[str] = field(default_factory=list)
    stream_faults: list[str] = field(default_factory=list)

    @property
    def cut(self) -> bool:
        return self.finish_reasons[-1:] == ["length"]

    def add(self, part: _Message, finish_reason: str | None, streamed: bool) -> None:
        reasoning = part.reasoning_content or part.reasoning or ""
        if self.finish_reasons and (reasoning or part.content or part.tool_calls):
            self.stream_faults.append("the answer goes on after its finish reason")
        self.reasoning += reasoning
        self.content += part.content or ""
        for position, piece in enumerate(part.tool_calls or ()):
            index = piece.index if streamed else position
            if index is None:
                raise Unreadable("shape", "a streamed tool call has no index")
            call, function = self.calls.setdefault(index, Call("", "")), piece.function or _Function()
            call.id = call.id or piece.id or ""
            call.name += function.name or ""
            call.arguments += function.arguments or ""
        self.finish_reasons += filter(None, [finish_reason])


def read_whole(text: str) -> Reply:
    choices, reply = _choices(text), Reply()
    if len(choices) != 1 or choices[0].message is None:
        raise Unreadable("shape", "the body does not hold one choice with a message")
    reply.add(choices[0].message, choices[0].finish_reason, streamed=False)
    return reply


def read_stream(text: str) -> Reply:
    reply, events = Reply(), _events(text)
    for event in events:
        for choice in _choices(event) if event != "[DONE]" else ():
            reply.add(choice.delta or _Message(), choice.finish_reason, streamed=True)
    if "[DONE]" not in events:
        reply.stream_faults.append("the stream ends without [DONE]")
    elif "[DONE]" in events[:-1]:
        reply.stream_faults.append("the stream goes on after [DONE]")
    if len(reply.finish_reasons) > 1:
        reply.stream_faults.append(f"the stream has {len(reply.finish_reasons)} finish reasons")
    return reply


def _events(text: str) -> list[str]:
    """The data of each server-sent event. One that no blank line has ended never arrived."""
    *blocks, _ = re.sub(r"\r\n?", "\n", text).split("\n\n")
    events = ("\n".join(re.findall(r"^data: ?(.*)$", block, re.MULTILINE)) for block in blocks)
    return [event.strip() for event in events if event.strip()]


def _choices(text: str) -> list[_Choice]:
    try:
        body = _Body.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise Unreadable("shape", f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}") from None
    if body.error:
        raise Unreadable("status", f"the server sent an error: {body.error}")
    return body.choices or []
