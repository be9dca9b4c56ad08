"""Requests and the turns that answer them. Each seed picks another stretch of text."""

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_LIBRARY = Path(json.__file__).parent.parent
SOURCE = "".join(path.read_text(encoding="utf-8") for path in sorted(_LIBRARY.glob("*.py")))
CHARACTERS_A_TOKEN = 4.5


class Family(NamedTuple):
    name: str
    served_as: str
    parsers: tuple[str, str]  # These are SMG's for its thoughts and its calls.
    turn: str


QWEN = Family(
    "qwen3.5",
    "Qwen/Qwen3.5-35B-A3B",
    ("qwen3", "qwen_xml"),
    "{thought}\n</think>\n\n<tool_call>\n<function=write0>\n"
    "<parameter=text>\n{argument}\n</parameter>\n</function>\n</tool_call><|im_end|>",
)
GLM = Family(
    "glm-5.3",
    "zai-org/GLM-5.3",
    ("glm45", "glm47_moe"),
    "{thought}</think><tool_call>write0"
    "<arg_key>text</arg_key><arg_value>{argument}</arg_value></tool_call><|observation|>",
)


def prose(tokens, seed):
    """About that many tokens of real code and English, from Python's own library."""
    size = int(tokens * CHARACTERS_A_TOKEN)
    start = random.Random(str(seed)).randrange(len(SOURCE) - size)
    return f"# {SOURCE[start : start + size].strip()}"


def plain_prose(tokens, seed):
    """Without what may begin the thought's closer, which a parser rightly holds for a step."""
    return " ".join(prose(tokens, seed).replace("<", " ").split())


def _tool(number):
    fields = {key: {"type": "string", "description": prose(20, (number, key))} for key in ("path", "text")}
    schema = {"type": "object", "properties": fields, "required": ["text"]}
    function = {"name": f"write{number}", "description": prose(60, number), "parameters": schema}
    return {"type": "function", "function": function}


TOOLS = [_tool(number) for number in range(300)]


@dataclass
class Work:
    """Requests sent `together` at a time, each answered with the same turn, a token every `step`."""

    requests: list[dict]
    together: int
    step: float = 0.0
    thought: str = "Short."
    argument: str = "done"
    later_turns: int = 0  # If there are any, only they are timed. Each returns the last answer and a result.
    family: Family = QWEN

    @property
    def unit(self):
        return "token" if self.step else "request"

    @property
    def turn(self):
        return self.family.turn.format(thought=self.thought, argument=self.argument)


def ask(seed, tokens=20, tools=1, steps=0, **fields):
    """A conversation that already has `steps` calls and their results, of about 400 tokens each."""
    request = {"messages": [{"role": "user", "content": prose(tokens, seed)}], "tools": TOOLS[:tools]}
    for step in range(steps):
        add_step(request, f"call_{step}", json.dumps({"text": prose(50, (step, seed))}), (seed, step))
    return request | fields


def add_step(request, call_id, arguments, seed, **said):
    call = {"id": call_id, "type": "function", "function": {"name": "write0", "arguments": arguments}}
    request["messages"] += [
        {"role": "assistant", "content": "", "tool_calls": [call], **said},
        {"role": "tool", "tool_call_id": call_id, "content": prose(300, seed)},
    ]


def asks(count, seed, tokens=20, tools=1, **fields):
    return [ask((seed, number), tokens, tools, **fields) for number in range(count)]


def agents(seed, count, steps, later_turns, tools=20, family=QWEN):
    return Work(asks(count, seed, 2000, tools, steps=steps), 4, later_turns=later_turns, family=family)


WORKS = {
    "reasoning": lambda seed: Work(asks(128, seed), 128, 0.04, thought=prose(250, seed)),
    "call": lambda seed: Work(asks(128, seed), 128, 0.04, argument=prose(250, seed)),
    "long-call": lambda seed: Work(asks(8, seed), 8, 0.002, argument=prose(7000, seed)),
    "whole": lambda seed: Work(asks(128, seed, stream=False), 128, 0.04, thought=prose(250, seed)),
    "short": lambda seed: Work(asks(256, seed), 8),
    "new-prompt": lambda seed: Work(asks(96, seed, 1700, 2), 8),
    "agents": lambda seed: agents(seed, 100, steps=60, later_turns=2),
    "many-tools": lambda seed: agents(seed, 8, steps=10, later_turns=6, tools=300),
    "long-agents": lambda seed: agents(seed, 4, steps=250, later_turns=6, family=GLM),
}
