"""LoRA adapters are served by name, on the workers that list them."""

import asyncio

import pytest

from support.deployment import HELLO, MODEL, deploy, until
from support.scripted import fail_at
from support.two_models import OSS_SAYS, QWEN_SAYS, QWEN_TURN, ask, two_models
from thinkrelay.relay.handoff import STARTING


@pytest.fixture(scope="module")
async def d():
    async with deploy(prefill=0, decode=0) as deployment:
        for role in ("prefill", "decode"):
            for adapters in ([], ["sql"], ["sql", f"only-on-{role}"], []):
                deployment.add_shim(role, engine={"adapters": adapters})
        await deployment.add_router()
        yield deployment


async def listed(d):
    return {card["id"]: card.get("parent") for card in (await ask(d, "/v1/models"))[1]["data"]}


def adapters_run(d):
    return {
        (task.adapter, "sql" in shim.engine.capabilities.adapters)
        for shim in d.shims
        for task in shim.engine.served
    }


async def test_an_adapter_is_listed_once_a_pair_has_it(d):
    assert await listed(d) == {MODEL: None, "sql": MODEL}
    assert (await d.chat(model="python")).status == 404


async def test_both_legs_go_only_to_workers_that_have_the_adapter(d):
    script = d.write(QWEN_TURN)
    for number in range(12):
        reply = await d.chat(model="sql", headers={"x-session-id": str(number)})
        assert reply.summary == QWEN_SAYS and '"model":"sql"' in reply.text
    assert {task.adapter for task in script.prefills + script.decodes} == {"sql"}
    script = d.write(QWEN_TURN)
    for number in range(12):
        await d.chat(headers={"x-session-id": str(number)})
    assert {task.adapter for task in script.prefills + script.decodes} == {""}
    assert ("sql", False) not in adapters_run(d) and ("", False) in adapters_run(d)


async def test_a_stream_resumes_with_its_adapter(d):
    script = d.write(QWEN_TURN, before_step=fail_at(6), pause=0.002)
    assert (await d.chat(model="sql", stream=True)).summary == QWEN_SAYS
    assert [task.adapter for task in script.prefills + script.decodes] == ["sql"] * 4
    assert ("sql", False) not in adapters_run(d)


async def test_the_other_apis_take_an_adapter(d):
    script = d.write(QWEN_TURN)
    for path, body in {
        "/v1/responses": {"input": "Hi"},
        "/v1/messages": {"messages": HELLO, "max_tokens": 99},
    }.items():
        assert (await ask(d, path, {"model": "sql", **body}))[1]["model"] == "sql"
    assert [task.adapter for task in script.decodes] == ["sql"] * 2


async def test_an_adapter_with_no_pair_is_an_outage_and_never_the_base_model(d, monkeypatch):
    monkeypatch.setattr("thinkrelay.router.fleet.fleet.RECONNECT_GRACE_SECONDS", 0.01)
    script, reply = d.write(QWEN_TURN), await d.chat(model="only-on-decode")
    assert (reply.status, reply.error["code"], script.decodes) == (503, "no_worker", [])
    assert "has the adapter 'only-on-decode'" in reply.error["message"]


async def test_an_adapter_is_an_outage_and_no_unknown_model_while_its_restarted_engine_loads(monkeypatch):
    monkeypatch.setattr("thinkrelay.router.fleet.fleet.RECONNECT_GRACE_SECONDS", 0.01)
    async with deploy(prefill=0, decode=0) as d:
        d.add_shim("plain", engine={"features": []})
        shim = d.add_shim("plain", engine={"adapters": ["sql"]})
        await d.add_router()
        await shim.kill()
        monkeypatch.setattr(shim.engine, "describe", asyncio.Event().wait)
        shim.start()
        await until(lambda: d.fleet.workers[shim.address].problem == STARTING)
        assert [(await d.chat(**body)).status for body in ({"model": "sql"}, {"cache_salt": "a"})] == [
            503
        ] * 2


async def test_routing_does_not_take_one_adapters_cache_for_anothers():
    names, messages = [f"adapter-{n}" for n in range(16)], [{"role": "user", "content": "word " * 600}]
    async with deploy(prefill=0, decode=0, plain=4, engine={"adapters": names}) as d:

        async def worker_of(name):
            script = d.write(QWEN_TURN, step_tokens=99)
            await d.chat(model=name, messages=messages)
            return next(shim.address for shim in d.shims if script.decodes[0] in shim.engine.served)

        first = [await worker_of(name) for name in names]
        assert len(set(first)) > 1 and [await worker_of(name) for name in names] == first


async def test_adapters_come_and_go_and_never_take_another_name():
    async with two_models() as (d, oss):

        async def load(*names):
            for shim in d.shims + oss.shims:
                shim.engine.capabilities.adapters[:] = names
                await shim.kill()
                shim.start()
            workers = [*d.fleet.workers.values(), *oss.fleet.workers.values()]
            await until(lambda: all(w.usable and w.capabilities.adapters == list(names) for w in workers))

        await load("oss", "sql")
        assert [name for name, parent in (await listed(d)).items() if parent] == [
            "qwen:oss",
            "qwen:sql",
            "oss:oss",
            "oss:sql",
        ]
        assert "'qwen:sql' or 'oss:sql'" in (await d.chat(model="sql")).error["message"]
        assert (await d.chat(model="oss:sql")).summary == (await d.chat(model="oss")).summary == OSS_SAYS
        assert [task.adapter for task in oss.script.decodes] == ["sql", ""]
        await load()
        assert (await d.chat(model="oss:sql")).status == 404
