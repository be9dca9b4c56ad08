"""A stream may last for minutes, so it keeps nothing of its request's text."""

import gc

import pytest

from support.agent_apis import post
from support.turns import END
from thinkrelay.model import Message
from thinkrelay.router.api.field_rule import Parameters

MARK = "a text that only this test sends"
SAID = [{"role": "user", "content": MARK}]


@pytest.mark.parametrize(("path", "body"), [("responses", {"input": SAID}), ("messages", {"messages": SAID})])
async def test_a_stream_holds_neither_its_body_nor_its_messages(d, path, body):
    held = []

    def alive():
        return [one for one in gc.get_objects() if type(one) is Message or Parameters in type(one).__mro__]

    async def look(engine, position):
        if position == 1:
            held.append([one for one in alive() if MARK in repr(one)])

    d.write(f"Hi{END}", before_step=look)
    await post(d, f"/v1/{path}", **body, stream=True)
    assert held == [[]]
