"""The Go bindings against a real router."""

import asyncio

import pytest

from support.deployment import deploy, until
from support.rpc import HI, idle
from support.tools import go_program, go_turn, run
from support.turns import END


@pytest.fixture(scope="module")
async def d():
    async with deploy(api_keys=("right",)) as deployment:
        yield deployment


@pytest.mark.parametrize("way", ["chat", "parse"])
async def test_errors_carry_the_status_code_and_field(d, way):
    refused = await go_turn(d, {"messages": HI}, way=way, key="wrong")
    assert (refused["Status"], refused["Error"]["Code"]) == ("Unauthenticated", "invalid_api_key")
    refused = await go_turn(d, {"messages": HI, "n": 0}, way=way, key="right")
    assert (refused["Status"], refused["Error"]["Field"]) == (
        "InvalidArgument",
        "n" if way == "chat" else "request.n",
    )
    assert refused["Error"]["RequestID"] and not refused["ContextEnded"]


@pytest.mark.parametrize(
    ("flags", "status"), [({"timeout": "300ms"}, "DeadlineExceeded"), ({"way": "abandon"}, "Canceled")]
)
async def test_a_context_that_ends_frees_the_engines(d, flags, status):
    d.write("Hi there", pause=60)
    ended = await go_turn(d, {"messages": HI}, key="right", **flags)
    assert (ended["Status"], ended["ContextEnded"], ended["Answer"]) == (status, True, None)
    await until(lambda: idle(d))


async def test_the_example_completes_a_tool_loop_that_keeps_its_reasoning(d, monkeypatch):
    call = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
    first = f"<think>\nI must look.\n</think>\n\n{call}{END}"

    async def then_answer(engine, position):
        if len(script.prefills) == 2:
            script.outputs = [d.encode(f"It rains.{END}")]

    script = d.write(first, before_prefill=then_answer)
    monkeypatch.setenv("THINKRELAY_API_KEY", "right")
    output = await run(await asyncio.to_thread(go_program, "thinkrelay/example"), d.grpc_address)
    assert output.splitlines() == ["I must look.", 'get_weather({"city": "Oslo"})', "It rains."]
    assert first in d.model.decode(script.decodes[1].prompt)
