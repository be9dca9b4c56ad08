"""The requests that the probe sends."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from thinkrelay.diagnostics.capture import VERSION_KEY, Capture, read_json
from thinkrelay.diagnostics.offered_tools import tools_from
from thinkrelay.parsers import Schema, Tool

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
class OwnRequest:
    """A user's Chat Completions request, which the probe sends in place of its own."""

    body: dict[str, Any]
    tools: tuple[Tool, ...]
    tool_choice: str
    named_tool: str | None

    @classmethod
    def read(cls, text: str) -> "OwnRequest":
        """From a request's body or a capture that holds one. A `ValueError` says why not."""
        body = read_json(text)
        if isinstance(body, dict) and VERSION_KEY in body:
            capture = Capture.loads(text)
            if not (capture.body and capture.request):
                raise ValueError("the capture holds no request: start the router with --capture-requests")
            if capture.request.api != "chat":
                raise ValueError(f"it came by {capture.request.api}: use `thinkrelay replay --send` for it")
            body = capture.body
        if not (isinstance(body, dict) and isinstance(body.get("messages"), list)):
            raise ValueError("it must be the body of a Chat Completions request, with `messages`")
        tools = tuple(tools_from(body.get("tools") or []))
        mode, named = _tool_choice(body.get("tool_choice") or ("auto" if tools else "none"))
        return cls({name: value for name, value in body.items() if name != "n"}, tools, mode, named)


@dataclass(frozen=True, slots=True)
class Scenario:
    tool_choice: str  # It is none, auto, required or named.
    thinking: bool | None  # None leaves it to the server.
    stream: bool
    own: OwnRequest | None = None

    @property
    def tools(self) -> Sequence[Tool]:
        return self.own.tools if self.own else [Tool(name, schema) for name, schema in SCHEMAS.items()]

    @property
    def named_tool(self) -> str | None:
        return self.own.named_tool if self.own else NAMED_TOOL

    def body(self, switch: str) -> dict[str, Any]:
        """`switch` says how the server is told to think: by `template` arguments or by `effort`."""
        body = (self.own.body if self.own else self._question()) | {"stream": self.stream}
        if not self.stream:
            body.pop("stream_options", None)
        if self.thinking is not None and switch == "effort":
            body["reasoning_effort"] = "medium" if self.thinking else "none"
        elif self.thinking is not None:  # A template reads one of these and ignores the other.
            switches = {"enable_thinking": self.thinking, "thinking": self.thinking}
            others = body.get("chat_template_kwargs")
            body["chat_template_kwargs"] = others | switches if isinstance(others, dict) else switches
        return body

    def _question(self) -> dict[str, Any]:
        named = {"type": "function", "function": {"name": NAMED_TOOL}}
        return {
            "messages": [{"role": "user", "content": _QUESTIONS[self.tool_choice]}],
            "tools": _TOOLS,
            "tool_choice": named if self.tool_choice == "named" else self.tool_choice,
        }


def scenarios(thinking: Sequence[bool | None], own: OwnRequest | None = None) -> list[Scenario]:
    choices = [own.tool_choice] if own else list(_QUESTIONS)
    return [Scenario(*one, own) for one in itertools.product(choices, thinking, (False, True))]


def _tool_choice(given: Any) -> tuple[str, str | None]:
    """The mode, and the tool that it names."""
    if given in ("none", "auto", "required"):
        return given, None
    try:
        if "allowed_tools" in given:
            return "required" if given["allowed_tools"]["mode"] == "required" else "auto", None
        return "named", given["function"]["name"]
    except (LookupError, TypeError):
        raise ValueError("tool_choice must be none, auto, required, a function or allowed_tools") from None
