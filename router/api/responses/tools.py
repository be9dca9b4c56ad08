"""Responses has function, custom and namespace tools. A model is offered them all as plain functions."""

from dataclasses import dataclass
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from thinkrelay.parsers import Tool
from thinkrelay.parsers.spec import Schema
from thinkrelay.router import limits
from thinkrelay.router.api.field_rule import Shape
from thinkrelay.router.api.fields import Items, required, tool_schema
from thinkrelay.router.api.known_fields import is_hosted
from thinkrelay.router.errors import invalid

CUSTOM_ARGUMENT = "input"
_CUSTOM_SCHEMA = {
    "type": "object",
    "properties": {CUSTOM_ARGUMENT: {"type": "string", "description": "The tool's whole input, as text."}},
    "required": [CUSTOM_ARGUMENT],
    "additionalProperties": False,
}


class _InputFormat(TypedDict):
    type: Literal["text", "grammar"]
    syntax: NotRequired[Literal["lark", "regex"] | None]
    definition: NotRequired[str | None]


class ToolParam(TypedDict):
    type: NotRequired[str | None]
    name: NotRequired[str | None]
    description: NotRequired[str | None]
    parameters: NotRequired[Schema | None]
    input_schema: NotRequired[Schema | None]
    strict: NotRequired[bool | None]
    format: NotRequired[_InputFormat | None]
    tools: NotRequired[Items["ToolParam"] | None]


_MEMBERS = {
    "function": Shape("name description parameters input_schema strict"),
    "custom": Shape("name description strict", inner={"format": Shape("syntax definition")}),
}
_NAMESPACE = Shape("name description", inner={"tools": Shape.by("type", _MEMBERS, default="function")})
TOOL = Shape.by("type", {**_MEMBERS, "namespace": _NAMESPACE}, default="function")


@dataclass(frozen=True, slots=True)
class Callee:
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    custom: bool = False


class Toolbox:
    def __init__(self, params: list[ToolParam]) -> None:
        self.declared: list[ToolParam] = []
        self.functions: list[Tool] = []
        self.callees: dict[str, Callee] = {}
        for index, param in enumerate(params):
            param["type"] = param.get("type") or "function"
            if param["type"] == "namespace":
                self._add_namespace(param, f"tools[{index}]")
            elif is_hosted(param["type"]):
                continue
            else:
                self._add(param, f"tools[{index}]")
            self.declared.append(param)

    def functions_named(self, name: str, namespace: str | None) -> list[str]:
        """What a tool choice means: a function, a namespace's members, or a member without its namespace."""
        flat = flat_name(name, namespace)
        if flat in self.callees:
            return [flat]
        meant = [key for key, callee in self.callees.items() if flat in (callee.name, callee.namespace)]
        return meant or [flat]

    def _add_namespace(self, param: ToolParam, field: str) -> None:
        namespace, about = required(param.get("name"), f"{field}.name"), param.get("description")
        for index, member in enumerate(required(param.get("tools"), f"{field}.tools")):
            # The namespace is described once, since its description may be long and its tools many.
            preface = f"About the {flat_name('*', namespace)} tools: {about}" if about and not index else None
            self._add(member, f"{field}.tools[{index}]", namespace, preface)

    def _add(
        self, param: ToolParam, field: str, namespace: str | None = None, preface: str | None = None
    ) -> None:
        if (kind := param.get("type") or "function") not in ("function", "custom"):
            problem = f"{kind[:64]!r} is not supported: only function, custom and namespace tools are"
            raise invalid(f"{field}.type", problem)
        callee = Callee(required(param.get("name"), f"{field}.name"), namespace, kind == "custom")
        name = flat_name(callee.name, namespace)
        if name in self.callees:
            raise invalid(field, f"another tool is also named {name[:256]!r}")
        if len(self.callees) == limits.TOOLS:
            raise invalid("tools", f"has more than {limits.TOOLS} tools, with the members of its namespaces")
        self.callees[name] = callee
        description = param.get("description")
        if (grammar := _grammar(param, field)) or preface:
            description = "\n\n".join(filter(None, [preface, description, grammar]))
        parameters = _CUSTOM_SCHEMA if callee.custom else tool_schema(param, field)
        self.functions.append(Tool(name, parameters, description, bool(param.get("strict"))))


def flat_name(name: str, namespace: str | None) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def _grammar(param: ToolParam, field: str) -> str | None:
    shape = param.get("format")
    if not shape or shape["type"] == "text":
        return None
    syntax = required(shape.get("syntax"), f"{field}.format.syntax")
    definition = required(shape.get("definition"), f"{field}.format.definition")
    return f"Pass the text as `{CUSTOM_ARGUMENT}`. It must match this {syntax} grammar:\n{definition}"
