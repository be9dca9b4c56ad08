"""Tool loops with a Qwen3.5 that spells its words letter by letter, and a client that drops its thoughts."""

import re
import secrets

from support.deployment import MODEL
from support.seeing import CHAT
from support.turns import END, TOOLS


def spelled(d, text):
    """The ids of `text`, which no tokenizer would choose for it."""
    parts = re.split(r"(</?think>|</?tool_call>|<\|im_end\|>)", text)
    pieces = (piece for n, part in enumerate(parts) for piece in ([part] if n % 2 else part))
    return [id for piece in pieces for id in d.encode(piece)]


def call(note):
    function = f"<function=note>\n<parameter=text>\n{note}\n</parameter>\n</function>"
    return f"<tool_call>\n{function}\n</tool_call>{END}"


def turn(thought, note="kale"):
    return f"{thought}\n</think>\n\n{call(note)}"


class Loop:
    """One conversation. `so_far` is the last prompt, and then what the model wrote."""

    def __init__(self, d):
        self.d, self.steps, self.so_far = d, 0, []
        self.messages = [{"role": "user", "content": f"Label bed {secrets.token_hex(4)}."}]

    def write_next(self, *texts, **settings):
        self.steps += 1
        script = self.d.write(**{"step_tokens": 9} | settings)
        script.outputs = [spelled(self.d, text) for text in texts or [turn(f"Thought {self.steps}.")]]
        return script

    @property
    def prompt(self):
        return list(self.d.script.prefills[0].prompt)

    @property
    def text(self):
        return self.d.model.decode(self.prompt)

    def went_on(self, choice=0):
        """Whether the prompt began with all of the last turn. Its own turn is then the last."""
        last, self.so_far = self.so_far, self.prompt + self.d.script.outputs[choice]
        return self.prompt[: len(last)] == last

    async def post(self, path, body, url=None):
        async with self.d.http.post((url or self.d.url) + path, json={"model": MODEL} | body) as response:
            assert response.status == 200, await response.text()
            return await response.json()

    async def step(self, *texts, url=None, choice=0, result="Done.", script=None, **fields):
        """Make one turn on Chat Completions, and return whether its prompt went on from the last."""
        self.write_next(*texts, **script or {})
        self.answer = await self.post(CHAT, {"messages": self.messages, "tools": TOOLS} | fields, url)
        calls = self.answer["choices"][choice]["message"]["tool_calls"]
        self.messages.append({"role": "assistant", "tool_calls": calls})
        self.messages += [{"role": "tool", "tool_call_id": one["id"], "content": result} for one in calls]
        return self.went_on(choice)
