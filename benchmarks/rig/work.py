"""Requests and the turns that answer them. Each seed picks another stretch of text."""

import json
import random
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

_LIBRARY = Path(json.__file__).parent.parent
SOURCE = "".join(path.read_text(encoding="utf-8") for path in sorted(_LIBRARY.glob("*.py")))
CHARACTERS_A_TOKEN = 4.5
CONVERSATIONS = 4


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


TOOLS = [_tool(number) for number in range(20)]


@dataclass
class Work:
    """Requests sent `together` at a time, each answered with the same turn, a token every `step`."""

    requests: list[dict]
    together: int
    step: float = 0.0
    thought: str = "Short."
    argument: str = "done"

    @property
    def unit(self):
        return "token" if self.step else "request"

    @property
    def turn(self):
        call = f"<function=write0>\n<parameter=text>\n{self.argument}\n</parameter>\n</function>"
        return f"{self.thought}\n</think>\n\n<tool_call>\n{call}\n</tool_call><|im_end|>"


def ask(seed, tokens=20, tools=1, **fields):
    return {"messages": [{"role": "user", "content": prose(tokens, seed)}], "tools": TOOLS[:tools], **fields}


def asks(count, seed, tokens=20, tools=1, **fields):
    return [ask((seed, number), tokens, tools, **fields) for number in range(count)]


def agent_turns(seed):
    """One conversation of about 32,000 tokens that grows by a call and its result each turn."""
    messages = [{"role": "system", "content": prose(2000, seed)}, {"role": "user", "content": "Fix it."}]
    for turn in range(70):
        function = {"name": "write0", "arguments": json.dumps({"text": prose(50, (seed, turn))})}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        messages += [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": prose(300, (turn, seed))},
        ]
        if turn >= 40:
            yield {"messages": list(messages), "tools": TOOLS}


def agents(seed):
    """Several conversations, whose turns arrive together."""
    turns = zip(*(agent_turns((seed, number)) for number in range(CONVERSATIONS)), strict=True)
    return Work(list(chain.from_iterable(turns)), CONVERSATIONS)


WORKS = {
    "reasoning": lambda seed: Work(asks(128, seed), 128, 0.04, thought=prose(250, seed)),
    "call": lambda seed: Work(asks(128, seed), 128, 0.04, argument=prose(250, seed)),
    "long-call": lambda seed: Work(asks(8, seed), 8, 0.002, argument=prose(7000, seed)),
    "new-prompt": lambda seed: Work(asks(96, seed, 1700, 2), 8),
    "agent-turn": agents,
}
