"""What a request allows or demands of the model's output."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from thinkrelay.schema.parameter_types import ParameterTypes
from thinkrelay.schema.reading import Schema as Schema

ToolChoice = Literal["none", "auto", "required"]


@dataclass(frozen=True)
class Tool:
    name: str
    parameters: Schema | None = None
    description: str | None = None
    strict: bool = False

    @cached_property
    def types(self) -> ParameterTypes:
        """Worked out on first use, and then kept, also when the tool is pickled."""
        return ParameterTypes.of(self.parameters)


@dataclass(frozen=True)
class OutputSpec:
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = "auto"
    named_tool: str | None = None  # Under "required", this tool must be called, and only once.
    parallel_calls: bool = True
    response_schema: Schema | None = None  # {"type": "object"} asks for any JSON object.
    stop: tuple[str, ...] = ()
    earlier_calls: int = 0  # Some formats number their call ids through the whole conversation.
    response_regex: str | None = None  # The whole answer matches this.
    response_choices: tuple[str, ...] = ()  # The whole answer is one of these.
    keeps_stop: bool = False  # The stop string that ends the answer is part of it.
    stop_after: int = 0  # Stop strings count only after so many tokens.
    strict_response: bool = False  # An answer that breaks `response_schema` is an error.
    allowed_tools: tuple[str, ...] | None = None  # Only these may be called, though the prompt shows all.
    omitted_demands: tuple[str, ...] = ()  # The request's `Constraint.omitted`, each of which is a decision.
    response_tag: Schema | None = None  # The whole answer follows this structural tag of xgrammar's.

    @cached_property
    def tools_by_name(self) -> dict[str, Tool]:
        return {tool.name: tool for tool in self.tools}

    @cached_property
    def callable_tools(self) -> tuple[Tool, ...]:
        """The tools that `tool_choice`, `named_tool` and `allowed_tools` allow."""
        if self.tool_choice == "none":
            return ()
        tools = self.tools
        if self.allowed_tools is not None:
            allowed = set(self.allowed_tools)
            tools = tuple(tool for tool in tools if tool.name in allowed)
        if self.named_tool is not None:
            tools = tuple(tool for tool in tools if tool.name == self.named_tool)
        return tools

    @cached_property
    def demands_text(self) -> bool:
        """Whether the answer is held to a regular expression, a list of choices or a structural tag."""
        return self.response_regex is not None or bool(self.response_choices) or self.response_tag is not None

    @cached_property
    def allows_prose(self) -> bool:
        """Whether the answer may be any text."""
        return self.tool_choice != "required" and self.response_schema is None and not self.demands_text

    @cached_property
    def strict(self) -> bool:
        """Whether some schema is a promise to the client."""
        return self.strict_response or self._has_strict_tool

    @cached_property
    def constrained(self) -> bool:
        """Whether a grammar holds the model to this."""
        if not self.allows_prose:
            return True
        tools = self.callable_tools
        some_ruled_out = len(tools) < len(self.tools)
        return bool(tools) and (some_ruled_out or not self.parallel_calls or self._has_strict_tool)

    @cached_property
    def _has_strict_tool(self) -> bool:
        return any(tool.strict for tool in self.callable_tools)
