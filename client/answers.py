"""A whole answer, and how a stream is collected into one."""

import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from thinkrelay.client.events import (
    CallArguments,
    CallEnd,
    CallStart,
    Content,
    Event,
    Finish,
    Logprob,
    Reasoning,
    Tokens,
    read_event,
    read_logprob,
)
from thinkrelay.proto import api_pb2 as api


@dataclass(slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str = ""  # JSON text, as the model wrote it
    complete: bool = False  # if not, it was cut or is not JSON, and should not be run


@dataclass(slots=True)
class Choice:
    """Append it to the messages as it is, and the next turn's prompt has its reasoning and calls."""

    reasoning: str = ""
    content: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish_reason: str | None = None  # None only in the partial answer of an error
    stop_string: str | None = None
    logprobs: list[Logprob] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int = 0
    cached_tokens: int = 0  # part of the prompt's
    completion_tokens: int = 0
    reasoning_tokens: int = 0  # part of the completion's


@dataclass(slots=True)
class Answer:
    choices: list[Choice]
    usage: Usage = Usage()
    request_id: str = ""
    model: str = ""
    explanation: dict[str, Any] | None = None
    prompt_token_ids: list[int] = field(default_factory=list)
    prompt_logprobs: list[Logprob] = field(default_factory=list)  # The prompt's first token has none.

    @property
    def message(self) -> Choice:
        """The first choice."""
        return self.choices[0]


class Collector:
    def __init__(self) -> None:
        self._events: defaultdict[int, list[Event]] = defaultdict(list)
        self._rest = Answer([])
        self.complete = False

    def add(self, response: api.ChatResponse | api.ParseResponse) -> list[Event]:
        events = [event for event in map(read_event, response.events) if event]
        for event in events:
            self._events[event.choice].append(event)
        rest = self._rest
        if isinstance(response, api.ChatResponse):
            if response.request_id:
                rest.request_id, rest.model = response.request_id, response.model
                rest.prompt_token_ids = response.prompt_token_ids[:]
            rest.prompt_logprobs += map(read_logprob, response.prompt_logprobs)
        if response.HasField("usage"):
            used, self.complete = response.usage, True
            rest.usage = Usage(
                used.prompt_tokens, used.cached_tokens, used.completion_tokens, used.reasoning_tokens
            )
        if response.explanation_json:
            rest.explanation = json.loads(response.explanation_json)
        return events

    def answer(self) -> Answer:
        """As far as it has come."""
        count = max(self._events, default=0) + 1
        return replace(self._rest, choices=[_choice(self._events[index]) for index in range(count)])


def _choice(events: list[Event]) -> Choice:
    choice = Choice(
        reasoning="".join([event.text for event in events if isinstance(event, Reasoning)]),
        content="".join([event.text for event in events if isinstance(event, Content)]),
    )
    arguments: defaultdict[int, list[str]] = defaultdict(list)
    for event in events:
        match event:
            case CallStart(_, id, name):
                choice.tool_calls.append(ToolCall(id, name))
            case CallArguments(index, text):
                arguments[index].append(text)
            case CallEnd(index):
                choice.tool_calls[index].complete = True
            case Logprob():
                choice.logprobs.append(event)
            case Tokens(ids):
                choice.token_ids += ids
            case Finish(reason, stop_string):
                choice.finish_reason, choice.stop_string = reason, stop_string
    for index, pieces in arguments.items():
        choice.tool_calls[index].arguments = "".join(pieces)
    return choice
