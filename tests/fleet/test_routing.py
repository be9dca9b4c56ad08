"""Prefill follows the cache, and decode the load."""

import asyncio

from support.deployment import deploy, until
from support.turns import END

DOCUMENT = {"role": "system", "content": " ".join(f"Clause {n} applies." for n in range(200))}


def user(text):
    return {"role": "user", "content": text}


async def prefiller(d, messages, **settings):
    script = d.write(f"Hi{END}")
    assert (await d.chat(messages=messages, **settings)).status == 200
    return next(shim for shim in d.pool("prefill") if script.prefills[0] in shim.engine.served)


async def test_new_questions_on_a_cached_document_go_to_its_worker():
    async with deploy(prefill=4) as d:
        assert len({await prefiller(d, [DOCUMENT, user(f"Question {n}")]) for n in range(8)}) == 1


async def test_a_session_key_outranks_the_text():
    async with deploy(prefill=4) as d:
        assert len({await prefiller(d, [user(f"Question {n}")], prompt_cache_key="a") for n in range(8)}) == 1


async def test_an_overloaded_worker_gives_way():
    async with deploy(prefill=2) as d:
        gate = asyncio.Event()
        script = d.write(f"Hi{END}", before_prefill=lambda engine, position: gate.wait())
        answers = asyncio.gather(*(d.chat() for _ in range(20)))
        await until(lambda: len(script.prefills) == 20)
        assert min(len(shim.engine.running) for shim in d.pool("prefill")) >= 6
        gate.set()
        await answers


async def test_round_robin_ignores_the_cache():
    async with deploy(prefill=3, routing="round-robin") as d:
        assert len({await prefiller(d, [DOCUMENT, user("Why?")]) for _ in range(3)}) == 3


async def test_decode_goes_to_the_least_load_even_if_another_router_made_it():
    async with deploy(decode=2) as d:
        d.write(f"Hi{END}", pause=60)
        held = asyncio.create_task(d.chat(n=3))
        await until(lambda: d.busy() and len(d.busy()[0].engine.running) == 3)
        (loaded,) = d.busy()
        await d.add_router()
        d.write(f"Hi{END}")
        for _ in range(4):
            await d.chat()
        assert len(loaded.engine.served) == 3
        held.cancel()
