"""Seeded histories and tools as agents send them. Each text is a word that occurs once."""

import json
from dataclasses import dataclass, field
from itertools import count

from thinkrelay.model import Message, PastCall
from thinkrelay.parsers import Tool

NAMES = ("get_tide", "get_wind")
IDS = {
    "distinct": lambda turn, place: f"call{turn:03}{place:02}",
    "long": lambda turn, place: f"toolu_{turn}_{place}_0123456789abcdef",
    "reused by turns": lambda turn, place: f"call0000{place}",
    "all alike": lambda turn, place: "call",
    "missing": lambda turn, place: "",
}


@dataclass
class RandomHistory:
    """`markup` is what may leak into an answer. With `calls` false, the assistant only answers."""

    dice: object
    markup: list[str]
    calls: bool = True
    messages: list[Message] = field(default_factory=list)
    words: list[str] = field(default_factory=list)  # The prompt must hold each of these once.
    pairs: list[tuple[str, str]] = field(default_factory=list)  # a call's argument, and its result
    turns: count = field(default_factory=count)

    def __post_init__(self):
        dice = self.dice
        self.ids = dice.choice(list(IDS))
        for _ in range(dice.choice([0, 1, 1, 2])):
            self.say("system", "developer")
        steps = [self.question, self.question, self.answer, self.note]
        steps += [self.round, self.round, self.round, self.stray] * self.calls
        if dice.random() < 0.7:
            self.question()
        for _ in range(dice.randint(not self.messages, 5)):
            dice.choice(steps)()
        if self.messages[-1].role == "assistant":
            self.question()

    def word(self, kind):
        self.words.append(f"{kind}{len(self.words)}x")
        return self.words[-1]

    def say(self, *roles):
        role = self.dice.choice(roles)
        self.messages.append(Message(role, self.word(role)))

    def question(self):
        self.say("user")

    def note(self):
        self.say("system", "developer", "user")

    def stray(self):
        self.messages.append(Message("tool", self.word("stray"), call_id="unknown01"))

    def answer(self):
        chance, thought = self.dice.random(), self.dice.choice(["", "Hm."])
        if chance < 0.3 and self.markup:
            leaked = " ".join(self.dice.choices(self.markup, k=2))
            text = f"{self.word('answer')} {leaked} {self.word('answer')}"
            self.messages.append(Message("assistant", text, "Hm."))
        else:
            self.messages.append(Message("assistant", "" if chance > 0.9 else self.word("answer"), thought))

    def round(self):
        dice, turn = self.dice, next(self.turns)
        calls, results = [], []
        for place in range(dice.choice([1, 1, 2, 3])):
            id, pair = IDS[self.ids](turn, place), (self.word("argument"), self.word("result"))
            arguments = dice.choice([{"port": pair[0]}, {"port": {"near": [pair[0], 1.5, None]}}])
            calls.append(PastCall(id, dice.choice(NAMES), json.dumps(arguments)))
            results.append(Message("tool", pair[1], call_id=id))
            self.pairs.append(pair)
        if self.ids not in ("all alike", "missing"):
            dice.shuffle(results)
            if dice.random() < 0.2:
                dice.choice(results).call_id = dice.choice(["", "mangled01"])
        for group in [[call] for call in calls] if dice.random() < 0.15 else [calls]:
            text = self.word("remark") if dice.random() < 0.5 else ""
            self.messages.append(Message("assistant", text, dice.choice(["", "Hm."]), tuple(group)))
        for result in results:
            if dice.random() < 0.2:
                self.say("system", "developer", "user", "assistant")
            self.messages.append(result)


class RandomTools:
    def __init__(self, dice):
        self.dice = dice
        self.words = []  # The prompt must hold each of these.
        self.tools = tuple(self.tool(name) for name in NAMES)

    def word(self, kind):
        self.words.append(f"{kind}{len(self.words)}y")
        return self.words[-1]

    def tool(self, name):
        self.definitions = {}
        parameters = self.object(0)
        chance = self.dice.random()
        if chance < 0.2:
            parameters = (
                self.referred(parameters) if chance < 0.1 else {"oneOf": [parameters, self.object(1)]}
            )
        return Tool(
            name, parameters | ({"$defs": self.definitions} if self.definitions else {}), self.word("use")
        )

    def object(self, depth):
        properties = {self.word("key"): self.schema(depth + 1) for _ in range(self.dice.randint(0, 2))}
        if self.dice.random() < 0.3:
            keyword = self.dice.choice(["items", "type", "description", "properties", "required", "enum"])
            properties[keyword] = {"type": "string", "description": self.word("about")}
        required = {"required": list(properties)[:1]} if self.dice.random() < 0.7 else {}
        return {"type": "object", "properties": properties} | required

    def referred(self, schema):
        name = f"Model{len(self.definitions)}"
        reference = {"$ref": f"#/$defs/{name}"}
        if isinstance(schema, dict) and "properties" in schema and self.dice.random() < 0.4:
            schema["properties"][self.word("child")] = {"type": "array", "items": reference}
        self.definitions[name] = schema
        return reference

    def schema(self, depth):
        def inner():
            return self.schema(depth + 1)

        leaves = [
            lambda: True,
            lambda: {"description": self.word("about")},
            lambda: {"type": self.dice.choice(["array", "object", "integer", ["integer", "null"]])},
            lambda: {"type": "string", "enum": [self.word("value")], "description": self.word("about")},
            lambda: {"type": ["string", "null"], "enum": [self.word("value"), None], "default": None},
            lambda: {"enum": [self.word("value"), 3], "default": 3},
            lambda: {"const": self.word("value")},
        ]
        nested = [
            lambda: self.object(depth),
            lambda: self.referred(self.object(depth)),
            lambda: {"allOf": [self.referred(inner())], "description": self.word("about")},
            lambda: {"anyOf": [inner(), {"type": "null"}], "default": None},
            lambda: {self.dice.choice(["anyOf", "oneOf"]): [inner(), inner()]},
            lambda: {"type": "array", "items": inner()},
            lambda: {"type": "array", self.dice.choice(["items", "prefixItems"]): [inner(), inner()]},
            lambda: {"type": "object", "additionalProperties": inner()},
        ]
        return self.dice.choice(leaves + nested * 2 * (depth < 3))()
