"""What a request allows or demands of the model's output."""

from dataclasses import dataclass
from typing import Any, Literal

Schema = dict[str, Any]
ToolChoice = Literal["none", "auto", "required"]


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    parameters: Schema | None = None
    description: str | None = None
    strict: bool = False


@dataclass(frozen=True, slots=True)
class OutputSpec:
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = "auto"
    named_tool: str | None = None  # with "required": the one tool that must be called, once
    parallel_calls: bool = True
    response_schema: Schema | None = None  # {"type": "object"} asks for any JSON object
    stop: tuple[str, ...] = ()
    earlier_calls: int = 0  # in the conversation; some formats number their call ids
