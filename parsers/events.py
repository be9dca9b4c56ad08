"""What a parser makes of a choice's tokens. Events are built for every token, so they stay plain."""

from dataclasses import dataclass
from typing import Literal

# "unmet": the model ended its turn before a forced call or a response schema had bound it.
FinishReason = Literal["stop", "length", "tool_calls", "unmet"]


@dataclass(slots=True)
class Reasoning:
    text: str


@dataclass(slots=True)
class Content:
    text: str


@dataclass(slots=True)
class CallStart:
    """Calls never overlap: nothing but its own `Arguments` comes until this one ends or the turn does."""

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
    """A call that was cut has none."""

    index: int


@dataclass(slots=True)
class Finish:
    """The last event of every choice."""

    reason: FinishReason
    stop_string: str | None = None


Event = Reasoning | Content | CallStart | Arguments | CallEnd | Finish
