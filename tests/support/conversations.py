"""Conversations for tests of the prompt stage."""

import json

from thinkrelay.model import Conversation, Message, PastCall
from thinkrelay.parsers import OutputSpec, Tool

PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TIDE = Tool("get_tide", PORT, "High tide at a port")
ASK = Message("user", "When is high tide?")


def call(id="call00001", **arguments):
    return PastCall(id, TIDE.name, json.dumps(arguments or {"port": "Ostby"}, ensure_ascii=False))


def result(content="At noon.", id="call00001"):
    return Message("tool", content, call_id=id)


def chat(*messages, tools=(TIDE,), **fields):
    return Conversation(list(messages), OutputSpec(tools=tools), **fields)


def text_of(model, conversation):
    return model.decode(model.render(conversation).ids)
