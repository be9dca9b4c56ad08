"""The requests that the probe sends."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from thinkrelay.parsers import Schema

# Between them they have the types that a parser must restore from text: integer, boolean and array.
SCHEMAS: dict[str, Schema] = {
    "get_forecast": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "enum": ["Lisbon", "Oslo", "Zürich"]},
            "days": {"type": "integer", "minimum": 1, "maximum": 7},
        },
        "required": ["city", "days"],
        "additionalProperties": False,
    },
    "set_reminder": {
        "type": "object",
        "properties": {
            "weekdays": {"type": "array", "items": {"enum": ["Monday", "Friday"]}, "maxItems": 2},
            "repeat": {"type": "boolean"},
        },
        "required": ["weekdays", "repeat"],
        "additionalProperties": False,
    },
}
NAMED_TOOL = "set_reminder"
_DESCRIPTIONS = {"get_forecast": "Get a city's weather forecast.", "set_reminder": "Set a weekly reminder."}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": _DESCRIPTIONS[name], "parameters": schema}}
    for name, schema in SCHEMAS.items()
]
# Each tempts the model to do what its tool choice forbids, so that only a server that enforces it passes.
_FORECAST = "What will the weather be in Zürich for the next 3 days?"
_QUESTIONS = {
    "none": f"{_FORECAST} Answer in one sentence.",
    "auto": f"{_FORECAST} Use a tool.",
    "required": "Good morning from Oslo!",
    "named": f"{_FORECAST} I leave on Friday.",
}


@dataclass(frozen=True, slots=True)
class Scenario:
    tool_choice: str  # It is none, auto, required or named.
    thinking: bool | None  # None leaves it to the server.
    stream: bool

    def body(self, switch: str) -> dict[str, Any]:
        """`switch` says how the server is told to think: by `template` arguments or by `effort`."""
        named = {"type": "function", "function": {"name": NAMED_TOOL}}
        body: dict[str, Any] = {
            "messages": [{"role": "user", "content": _QUESTIONS[self.tool_choice]}],
            "tools": _TOOLS,
            "tool_choice": named if self.tool_choice == "named" else self.tool_choice,
            "stream": self.stream,
        }
        if self.thinking is not None and switch == "effort":
            body["reasoning_effort"] = "medium" if self.thinking else "none"
        elif self.thinking is not None:  # A template reads one of these and ignores the other.
            body["chat_template_kwargs"] = {"enable_thinking": self.thinking, "thinking": self.thinking}
        return body


def scenarios(thinking: Sequence[bool | None]) -> list[Scenario]:
    return list(itertools.starmap(Scenario, itertools.product(_QUESTIONS, thinking, (False, True))))
