"""A set of tools is checked and packed once, and is never taken for another."""

import copy
import json
import pickle
from dataclasses import replace
from unittest import mock

import pytest

from support.deployment import HELLO, deploy
from support.turns import END
from thinkrelay.model.cache import Cache
from thinkrelay.parsers import Tool
from thinkrelay.router.errors import ApiError
from thinkrelay.router.prepare import toolsets
from thinkrelay.router.prepare.toolsets import checked_digest, with_types


def taking(**kinds):
    return {"type": "object", "properties": {key: {"type": kind} for key, kind in kinds.items()}}


TIDE = Tool("get_tide", taking(port="string", days="integer"), "Looks up a tide.")
MOON = Tool("get_moon")


def typed(tools):
    return with_types(tools, checked_digest(tools))


def written(tools):
    return json.dumps([(one.name, one.parameters, one.description, one.strict) for one in tools])


def test_a_known_set_is_not_checked_again():
    first = typed((TIDE, MOON))
    with mock.patch.object(toolsets, "check_tools") as check:
        again = typed(copy.deepcopy((TIDE, MOON)))
    assert not check.called and again is first


@pytest.mark.parametrize(
    "tools",
    [
        (MOON, TIDE),
        (TIDE,),
        (replace(TIDE, name="get_tides"), MOON),
        (replace(TIDE, description="Looks up a tide"), MOON),
        (replace(TIDE, strict=True), MOON),
        (replace(TIDE, parameters=taking(port="string", days="string")), MOON),
        (replace(TIDE, parameters=taking(days="integer", port="string")), MOON),
    ],
)
def test_any_change_makes_another_set(tools):
    known, changed = typed((TIDE, MOON)), typed(tools)
    assert written(known) != written(changed) == written(tools)


def test_a_faulty_set_is_refused_every_time():
    for _ in range(2):
        with pytest.raises(ApiError, match="another tool is also named"):
            typed((TIDE, TIDE))


@pytest.mark.parametrize("padding", [0, 100_000], ids=["packed", "too large to pack"])
def test_a_set_reaches_a_process_that_has_never_seen_it(padding, monkeypatch):
    tools = (replace(TIDE, description="x" * padding), MOON)
    sent = pickle.dumps(typed(tools))
    monkeypatch.setattr(toolsets, "_packed_sets", Cache(2**20))
    received = pickle.loads(sent)
    assert written(received) == written(tools)
    assert received[0].types.admitted("days").types == {"integer"}
    assert (pickle.loads(sent) is received) == (not padding)


async def test_a_value_has_the_type_that_this_requests_tool_gives_it():
    call = "<tool_call>\n<function=f>\n<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>"
    async with deploy("qwen3.5") as d:
        for kind, value in [("integer", 2), ("string", "2")] * 2:
            d.write(f"Hm.\n</think>\n\n{call}{END}")
            function = {"name": "f", "parameters": taking(days=kind), "description": "word " * 4000}
            reply = await d.chat(tools=[{"type": "function", "function": function}])
            assert reply.summary[2] == [("f", {"days": value})]


async def test_counting_tokens_works_out_no_types():
    tools = [{"type": "function", "function": {"name": "only_counted", "parameters": taking(days="integer")}}]
    async with deploy() as d:
        with mock.patch.object(toolsets, "_packed", wraps=toolsets._packed) as packed:
            async with d.http.post(f"{d.url}/tokenize", json={"messages": HELLO, "tools": tools}) as response:
                assert response.status == 200 and not packed.called
            d.write(f"Hi.{END}")
            assert (await d.chat(tools=tools)).status == 200 and packed.called
