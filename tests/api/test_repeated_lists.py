"""A body whose earlier messages and tools are known decodes exactly as it would whole."""

import json
from random import Random

import pytest

from thinkrelay.model.allowance import run_within
from thinkrelay.router import limits
from thinkrelay.router.api.bodies import parse_body
from thinkrelay.router.api.chat.request import ChatBody
from thinkrelay.router.api.messages.request import MessagesBody
from thinkrelay.router.errors import ApiError

SEAMS = ['}, {"role": "user"', '"messages": [{"role": ', '"}], "tools": [{"name": ', "\\", "潮"]
SPACINGS = [{}, {"separators": (",", ":")}, {"separators": (",", ":"), "ensure_ascii": False}]


def message(random):
    text = "".join(random.choices([*SEAMS, "The tide turns. " * 20], k=random.randint(1, 12)))
    # Objects inside a message may look like messages and tools themselves.
    inner = [{"role": "user", "content": text}] * 2
    parts = [{"type": "text", "text": text, "messages": inner, "tools": inner}]
    return {"role": random.choice(["user", "assistant"]), "content": random.choice([text] * 9 + [parts])}


def tool(shape, number):
    described = {"name": f"tool{number}", "description": "Gives the tide. " * 50}
    return {"type": "function", "function": described} if shape is ChatBody else described


def on_the_loop(data, shape):
    return run_within(60, lambda: parse_body(data, shape))


def outcome(parse, data, shape):
    try:
        return dict(parse(data, shape))
    except ApiError as error:
        return error.field, error.message


@pytest.mark.parametrize("shape", [ChatBody, MessagesBody])
@pytest.mark.parametrize("spacing", SPACINGS)
def test_each_turn_decodes_only_its_last_messages_and_tools(shape, spacing):
    messages = [{"role": "user", "content": f"High water is at {n}. " * 20} for n in range(100)]
    tools = [tool(shape, number) for number in range(30)]
    turns = (json.dumps({"messages": messages[:n], "tools": tools}, **spacing) for n in (99, 100))
    before, after = (on_the_loop(turn.encode(), shape) for turn in turns)
    assert len(after.messages) == 100 and after.tools == tools
    assert all(one is other for one, other in zip(before.messages[:80], after.messages, strict=False))
    assert all(one is other for one, other in zip(before.tools[:20], after.tools, strict=False))


@pytest.mark.parametrize("shape", [ChatBody, MessagesBody])
@pytest.mark.parametrize("spacing", [*SPACINGS, {"indent": 1}])
def test_any_body_gives_what_it_would_whole(shape, spacing):
    random, messages = Random(0), []
    for _ in range(60):
        messages.append(message(random))
        fields = [("messages", messages), ("tools", [tool(shape, n) for n in range(random.randrange(20))])]
        fields += random.choice([[], [], [("metadata", {"messages": messages[:-1], "tools": messages})]])
        random.shuffle(fields)
        good = json.dumps(dict(fields), **spacing).encode()
        at = random.randrange(len(good))
        damaged = good[:at] + random.choice([b"", b"x", b'"', b"]", b","]) + good[at + 1 :]
        twice = good[:-1] + b', "messages": %b}' % random.choice(
            [b"null", b"[]", json.dumps(messages[:1]).encode()]
        )
        for data in (good, damaged, twice, good.replace(b'"user"', b'"usex"', 1), good):
            assert outcome(on_the_loop, data, shape) == outcome(parse_body, data, shape)


@pytest.mark.parametrize("excess", [0, 1])
def test_known_items_count_towards_the_limit(excess):
    tools = [tool(ChatBody, number) for number in range(limits.TOOLS + excess)]
    data = json.dumps({"messages": [], "tools": tools}).encode()
    assert outcome(on_the_loop, data, ChatBody) == (expected := outcome(parse_body, data, ChatBody))
    assert isinstance(expected, tuple) == bool(excess)


def test_the_limit_on_nesting_is_the_same():
    refused = set()
    for depth in range(limits.BODY_DEPTH - 5, limits.BODY_DEPTH):
        deep = b'{"role": "user", "content": "%b", "x": %b}' % (b"a" * 5000, b"[" * depth + b"]" * depth)
        data = b'{"messages": [%b, {"role": "user", "content": "Go"}]}' % deep
        expected = outcome(parse_body, data, ChatBody)
        assert outcome(on_the_loop, data, ChatBody) == expected
        refused.add(isinstance(expected, tuple))
    assert refused == {True, False}
