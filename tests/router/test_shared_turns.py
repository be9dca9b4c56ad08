"""Two routers continue each other's loops through a real Valkey."""

import pytest

from support.deployment import deploy
from support.loops import Loop, turn
from support.seeing import SEEING
from support.turns import TOOLS
from support.valkey import running_valkey
from thinkrelay.router.store.interface import StoreConfig


@pytest.fixture(scope="module")
def valkey():
    with running_valkey() as server:
        yield server


@pytest.fixture(scope="module")
async def d(valkey):
    async with deploy(SEEING, response_store=StoreConfig(valkey.url)) as deployment:
        deployment.urls = [
            deployment.url,
            await deployment.add_router(response_store=StoreConfig(valkey.url)),
        ]
        yield deployment


async def test_a_loop_that_alternates_between_routers_stays_exact(d):
    loop = Loop(d)
    for step in range(8):
        assert await loop.step(turn("Left."), turn("Right."), n=2, choice=step // 2 % 2, url=d.urls[step % 2])


async def test_a_router_takes_up_a_long_loop_that_it_has_never_seen(d):
    loop = Loop(d)
    for url in [d.urls[0]] * 20 + [d.urls[1]]:
        assert await loop.step(url=url)
    assert loop.text.count("Thought ") == 20


async def test_at_a_new_question_the_prompt_is_as_if_nothing_were_remembered(d):
    loop = Loop(d)
    for step in range(6):
        loop.messages += [{"role": "user", "content": "And the pots?"}] * (step % 3 > 0)
        body = {"messages": loop.messages, "tools": TOOLS, "cache_salt": "unknown"}
        unremembered = (await loop.post("/tokenize", body))["tokens"]
        went_on = await loop.step(url=d.urls[step % 2])
        assert loop.prompt == unremembered if step % 3 else went_on


async def test_a_turn_that_is_not_to_be_stored_stays_on_its_router_with_all_that_follow_it(d, valkey):
    loop, before = Loop(d), valkey.run("DBSIZE")
    await loop.step(url=d.urls[0], store=False)
    assert await loop.step(url=d.urls[0])
    assert valkey.run("DBSIZE") == before
    assert not await loop.step(url=d.urls[1]) and "Thought" not in loop.text


async def test_a_store_that_is_down_costs_only_the_other_router_s_turns(d, valkey):
    loop = Loop(d)
    await loop.step(url=d.urls[0])
    valkey.stop()
    assert await loop.step(url=d.urls[0])
    assert not await loop.step(url=d.urls[1])
    assert await loop.step(url=d.urls[1])
