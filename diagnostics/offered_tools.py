"""Reads the tools that a user gives a command."""

from pydantic import TypeAdapter, ValidationError

from thinkrelay.diagnostics.capture import read_json
from thinkrelay.parsers import Tool


def read_tools(text: str) -> list[Tool]:
    """A list of tools, one tool, or a request with `tools`, in OpenAI's, Anthropic's or MCP's shape."""
    listed = read_json(text)
    return tools_from(listed.get("tools", [listed]) if isinstance(listed, dict) else listed)


def tools_from(listed: object) -> list[Tool]:
    if not isinstance(listed, list):
        raise ValueError("it must be a list of tools, or a request that has one")
    return [_tool(index, entry) for index, entry in enumerate(listed)]


def _tool(index: int, entry: object) -> Tool:
    function = entry.get("function", entry) if isinstance(entry, dict) else None
    if not isinstance(function, dict):
        raise ValueError(f"tools[{index}] must be an object")
    schema = function.get("parameters") or function.get("input_schema") or function.get("inputSchema")
    try:
        return TypeAdapter(Tool).validate_python(
            function | {"parameters": schema, "strict": function.get("strict") or False}
        )
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"tools[{index}].{first['loc'][0]}: {first['msg']}") from None
