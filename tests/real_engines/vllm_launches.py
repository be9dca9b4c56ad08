"""A real vLLM pair behind an API key and with speculative decoding. `make test-vllm` runs this."""

import asyncio
import re

import psutil
import pytest

from support.real_engines.fleet import Fleet
from support.real_engines.model import thinking_model
from support.real_engines.vllm import Vllm

pytestmark = pytest.mark.timeout(1200)

KEY = "engine-secret"
SPECULATION = '{"method":"ngram","num_speculative_tokens":3,"prompt_lookup_min":2,"prompt_lookup_max":4}'


@pytest.fixture(scope="module")
async def fleet(tmp_path_factory):
    engine = Vllm("http", f"--api-key {KEY} --speculative-config {SPECULATION}")
    async with Fleet(engine, thinking_model(tmp_path_factory.mktemp("model"))) as fleet:
        for role in ("prefill", "decode"):
            fleet.add_engine(role)
            fleet.add_shim(role, fleet.engines[role], flags=("--engine-key", KEY))
        fleet.url = await fleet.add_router(**fleet.shims)
        yield fleet


async def test_drafted_tokens_are_served_and_counted_in_the_engines_metrics(fleet):
    reply = await fleet.chat("Repeat this: one two three four five six seven eight.", max_tokens=16)
    assert reply.status == 200 and reply.summary[1], reply.text
    async with fleet.http.get(f"{fleet.url}/metrics") as response:
        series = f'vllm:spec_decode_num_draft_tokens_total{{worker="{fleet.shims["decode"]}"'
        [drafted] = [line for line in (await response.text()).splitlines() if line.startswith(series)]
    assert float(drafted.split()[-1]) > 0


async def test_a_grammar_holds_under_speculation(fleet):
    reply = await fleet.chat(
        "Capital of Italy?", structured_outputs={"choice": ["Rome", "Oslo"]}, max_tokens=60
    )
    assert reply.choices[0].content in ("Rome", "Oslo"), reply.text


async def test_the_router_refuses_the_bias_that_the_engine_would(fleet):
    reply = await fleet.chat("Hi", logit_bias={5: 1})
    assert (reply.status, reply.error["param"]) == (400, "logit_bias")


async def test_a_shim_without_the_key_exits_and_names_its_flag(fleet):
    shim = fleet.add_shim("decode", fleet.engines["decode"], "keyless")
    assert await asyncio.to_thread(shim.wait) and "--engine-key" in shim.output()


async def test_a_dead_core_is_a_crash_though_the_front_end_answers_for_it(fleet):
    """This ends the decode engine, so it comes last."""
    [engine] = [one for one in fleet.processes.started if "kv_consumer" in " ".join(one.args)]
    [core] = [one for one in psutil.Process(engine.pid).children() if "EngineCor" in one.name()]
    async with fleet.post("Count.", stream=True, max_tokens=900, ignore_eos=True) as response:
        while b'"content"' not in await response.content.readline():
            assert not response.content.at_eof()
        core.kill()
        router = next(one for one in fleet.processes.started if "router" in one.args)
        async with asyncio.timeout(60):
            while not (cause := re.search(r'"cause": "(\w+)"', router.output())):
                await asyncio.sleep(0.2)
    assert cause[1] == "crashed"
