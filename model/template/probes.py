"""Small conversations that show what a template does. Each text is easy to find in a rendering."""

import json
from collections.abc import Callable, Sequence

from thinkrelay.model.template.renderer import Json
from thinkrelay.parsers import Tool
from thinkrelay.parsers.writer import WrittenCall

QUESTION, THOUGHT, REMARK, RESULT = "Probing question", "Probing thought", "Probing remark", "Probing result"
CALL_IDS = ("probeid00", "probeid01")  # Every template takes an id of nine letters and digits.
ARGUMENTS = ({"city": "Oslo", "days": 3}, {"city": "Lima", "days": 5})
TOOL = Tool(
    "probe_weather",
    {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Where"},
            "days": {"type": "integer", "description": "How long"},
        },
        "required": ["city", "days"],
    },
    "Probing description",
)
KEYS, VALUES = ("probea", "probeb"), ("Oslo", "Lima")
FIRST = WrittenCall(CALL_IDS[0], TOOL.name, dict(zip(KEYS, VALUES, strict=True)))
SECOND = WrittenCall(CALL_IDS[1], "probe_tides", FIRST.arguments)

# Gives a turn's calls as the model would write them, with nothing else; empty if it cannot.
CallWriter = Callable[[Sequence[WrittenCall]], str]


def tool_json(tool: Tool) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    stated = {key: value for key, value in function.items() if value is not None}
    return {"type": "function", "function": (stated | {"strict": True}) if tool.strict else stated}


def call_json(id: str, name: str, arguments: object) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def say(role: str, content: str) -> Json:
    return {"role": role, "content": content}


TOOLS = [tool_json(TOOL)]
ASK = say("user", QUESTION)


def tool_loop(*, as_text: bool, calls: int = 1, **fields: str) -> list[Json]:
    """A question, a turn of calls with any further `fields`, and their results."""
    made = [
        call_json(id, TOOL.name, json.dumps(arguments) if as_text else arguments)
        for id, arguments in zip(CALL_IDS[:calls], ARGUMENTS, strict=False)
    ]
    results = [say("tool", RESULT) | {"tool_call_id": id} for id in CALL_IDS[:calls]]
    return [ASK, say("assistant", "") | {"tool_calls": made} | fields, *results]


def with_arguments(write: CallWriter, **arguments: object) -> str:
    return write([FIRST._replace(arguments=arguments)])
