"""An answer that nobody streams crosses the link in a few pieces, unless the router may have to stop it."""

import asyncio
from unittest import mock

import pytest

from support.deployment import deploy
from support.scripted import fail_at
from support.turns import TOOLS, expected, turn
from thinkrelay.relay import outbox
from thinkrelay.router.generation.intake import Intake
from thinkrelay.router.limits import Limits


@pytest.fixture(scope="module")
async def d():
    with mock.patch.object(outbox, "HOLD_SECONDS", 3600):
        async with deploy(decode=2) as deployment:
            yield deployment


async def test_only_the_first_token_travels_alone_and_every_token_keeps_its_logprob(d):
    [ids] = d.write(turn(), pause=0.003).outputs
    with mock.patch.object(Intake, "take", autospec=True, side_effect=Intake.take) as take:
        reply = await d.chat(tools=TOOLS, logprobs=True)
    assert reply.summary == expected() and take.call_count <= 2
    assert [entry["logprob"] for entry in reply.choices[0].logprobs] == [-token / 64 for token in ids]
    assert d.script.decodes[0].stream_interval > 1


async def test_it_goes_on_from_the_last_token_of_a_failed_engine(d):
    d.write(turn(), before_step=fail_at(20))
    reply = await d.chat(tools=TOOLS, explain=True)
    assert reply.summary == expected()
    assert [attempt["position"] for attempt in reply.explain["choices"][0]["attempts"]] == [0, 20]


@pytest.mark.parametrize("how", ["stop string", "stop token", "budget"])
async def test_the_router_stops_an_engine_that_would_write_no_more(d, how):
    async def hang_in_the_first_attempt(engine, at):
        if at == 40 and len(d.script.decodes) == 1:
            await asyncio.Event().wait()

    text = turn() if how == "budget" else "One two three" + " four" * 50
    d.write(text, before_step=hang_in_the_first_attempt)
    fields = {
        "stop string": {"stop": "three"},
        "stop token": {"stop_token_ids": d.encode(" three"), "ignore_eos": True},
        "budget": {"thinking_token_budget": 10},
    }[how]
    reply = await asyncio.wait_for(d.chat(tools=TOOLS, **fields), 20)
    assert reply.status == 200 and d.script.decodes[0].stream_interval is None


async def test_a_short_token_timeout_takes_no_held_token_for_a_stall():
    async with deploy(limits=Limits(token_timeout=2)) as d:
        d.write(turn())
        assert (await d.chat(tools=TOOLS)).summary == expected()
        assert d.script.decodes[0].stream_interval is None
