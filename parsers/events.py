"""What a parser makes of a choice's tokens. Events are built for every token, so they stay plain."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

# The reason is "unmet" if the model ended its turn before a forced call or a response schema had bound it.
FinishReason = Literal["stop", "length", "tool_calls", "unmet"]


@dataclass(slots=True)
class Reasoning:
    text: str


@dataclass(slots=True)
class Content:
    text: str


@dataclass(slots=True)
class CallStart:
    """Calls never overlap: any event but its own `Arguments` and `CallEnd` leaves this one unfinished."""

    index: int
    id: str
    name: str


@dataclass(slots=True)
class Arguments:
    """The next piece of a call's JSON text."""

    index: int
    text: str


@dataclass(slots=True)
class CallEnd:
    """An unfinished call has none, and must not be run."""

    index: int


@dataclass(slots=True)
class Finish:
    """The last event of every choice."""

    reason: FinishReason
    stop_string: str | None = None


Event = Reasoning | Content | CallStart | Arguments | CallEnd | Finish


@dataclass(slots=True)
class Call:
    id: str
    name: str
    arguments: str = ""
    complete: bool = False


@dataclass(slots=True)
class Collected:
    reasoning: str = ""
    content: str = ""
    calls: list[Call] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    stop_string: str | None = None


def collect(events: Iterable[Event]) -> Collected:
    whole = Collected()
    reasoning: list[str] = []
    content: list[str] = []
    arguments: list[list[str]] = []
    for event in events:
        match event:
            case Reasoning(text):
                reasoning.append(text)
            case Content(text):
                content.append(text)
            case CallStart(_, id, name):
                whole.calls.append(Call(id, name))
                arguments.append([])
            case Arguments(_, text):
                arguments[-1].append(text)
            case CallEnd():
                whole.calls[-1].complete = True
            case Finish(reason, stop_string):
                whole.finish_reason, whole.stop_string = reason, stop_string
    whole.reasoning, whole.content = "".join(reasoning), "".join(content)
    for call, pieces in zip(whole.calls, arguments, strict=True):
        call.arguments = "".join(pieces)
    return whole
