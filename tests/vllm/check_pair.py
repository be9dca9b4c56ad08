"""The router and its shims before real vLLM. `make test-vllm` runs this; `make test` does not collect it."""

import asyncio
import contextlib
import re
import time
from dataclasses import replace

import aiohttp
import grpc
import pytest
from smg_grpc_proto.generated import vllm_engine_pb2 as pb
from smg_grpc_proto.generated import vllm_engine_pb2_grpc as rpc
from tokenizers import Tokenizer

from support.deployment import Reply
from support.processes import Processes, free_port
from support.vllm_pair import CLOSER, END, LEASE_SECONDS, start_engine, thinking_model
from thinkrelay.engines.remote import Target, discard, one_token, probe
from thinkrelay.engines.vllm.grpc import VllmGrpc
from thinkrelay.engines.vllm.http import VllmHttp
from thinkrelay.prefill_worker_shim.role import PrefillRole
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.handoff import tokenizer_fingerprint
from thinkrelay.relay.security import LinkSecurity
from thinkrelay.worker.shim import Shim

pytestmark = pytest.mark.timeout(1200)

ADAPTERS = {"http": VllmHttp, "grpc": VllmGrpc}
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in ("weather", "time")]
FORCED = {"tools": TOOLS, "parallel_tool_calls": False, "max_tokens": 120}


class Fleet:
    def __init__(self, scheme, folder, processes, http):
        self.scheme, self.folder, self.processes, self.http = scheme, folder, processes, http
        self.engines, self.shims = {}, {}

    def add_shim(self, role, engine):
        port = free_port()
        self.processes.start(
            *(role, "--model", self.folder, "--port", port, "--engine", "vllm", "--engine-url", engine),
            *("--kv-lease", LEASE_SECONDS, "--engine-timeout", 120),
        )
        self.shims[role] = f"127.0.0.1:{port}"

    async def add_router(self, **shims):
        port = free_port()
        self.processes.start(
            *("router", "--model", self.folder, "--served-model-name", "m"),
            *("--port", port, "--grpc-port", free_port()),
            *(word for role, address in shims.items() for word in (f"--{role}", address)),
        )
        await asyncio.to_thread(self.processes.wait_until_ready, f"http://127.0.0.1:{port}", 900)
        return f"http://127.0.0.1:{port}"

    def adapter(self, name, role):
        return ADAPTERS[self.scheme](
            Target(self.engines[name], role, self.folder, lease_seconds=LEASE_SECONDS)
        )

    def post(self, question, url=None, **body):
        body = {"model": "m", "messages": [{"role": "user", "content": question}], "temperature": 0, **body}
        return self.http.post(f"{url or self.url}/v1/chat/completions", json=body)

    async def chat(self, question, **body):
        async with self.post(question, **body) as response:
            return Reply(response.status, response.headers, await response.read())

    async def usage(self, name):
        """The share of an engine's blocks that is taken, by its own account."""
        plain = self.adapter(name, wire.ROLE_PLAIN)
        await plain.generate(probe([9], one_token()), None, discard)  # it reports only when it takes a step
        await plain.close()
        if self.scheme == "http":
            async with self.http.get(f"{self.engines[name]}/metrics") as response:
                return float(re.search(r"^vllm:kv_cache_usage_perc\S* (\S+)", await response.text(), re.M)[1])
        async with grpc.aio.insecure_channel(self.engines[name].removeprefix("grpc://")) as channel:
            return (await rpc.VllmEngineStub(channel).GetLoads(pb.GetLoadsRequest())).loads[0].token_usage

    async def returns_to(self, name, usage):
        deadline = time.monotonic() + 30
        while await self.usage(name) > usage:
            assert time.monotonic() < deadline, f"the {name} engine still holds blocks"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return thinking_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module", params=ADAPTERS)
async def fleet(request, folder):
    async with contextlib.AsyncExitStack() as stack:
        processes = stack.enter_context(Processes())
        fleet = Fleet(
            request.param, folder, processes, await stack.enter_async_context(aiohttp.ClientSession())
        )
        for role, kv_role in {"prefill": "kv_producer", "decode": "kv_consumer"}.items():
            fleet.engines[role] = start_engine(processes, stack, folder, fleet.scheme, kv_role)
            fleet.add_shim(role, fleet.engines[role])
        fleet.url = await fleet.add_router(**fleet.shims)
        yield fleet


async def test_greedy_output_equals_one_engines(fleet):
    fleet.add_shim("worker", fleet.engines["prefill"])
    alone = await fleet.add_router(worker=fleet.shims["worker"])
    question = "Tell me about the sea."
    expected = await fleet.chat(question, url=alone, max_tokens=16)
    assert len(expected.summary[1].split()) > 8
    assert (await fleet.chat(question, max_tokens=16, stream=True)).summary == expected.summary


async def test_decode_answers_from_the_blocks_of_prefill(fleet):
    """Prefill is shown Italy where decode is shown Spain. Only blocks that have moved can say Rome."""
    tokenizer = Tokenizer.from_file(str(fleet.folder / "tokenizer.json"))
    (spain,), (italy,) = tokenizer.encode(" Spain").ids, tokenizer.encode(" Italy").ids
    engine = fleet.adapter("prefill", wire.ROLE_PREFILL)
    honest = engine.prefill
    engine.prefill = lambda task, ready: honest(
        replace(task, prompt=[italy if token == spain else token for token in task.prompt]), ready
    )
    shim = Shim(PrefillRole(), engine, tokenizer_fingerprint(fleet.folder), LinkSecurity(), 120)
    address, stop = f"127.0.0.1:{free_port()}", asyncio.Event()
    shim.listen(address)
    running = asyncio.create_task(shim.run(stop, 1))
    try:
        swapping = await fleet.add_router(prefill=address, decode=fleet.shims["decode"])
        question = "What is the capital of Spain?"
        assert "Rome" in (await fleet.chat(question, url=swapping, max_tokens=10)).summary[1]
        assert "Madrid" in (await fleet.chat(question, max_tokens=10)).summary[1]
    finally:
        stop.set()
        await running


async def test_a_forced_call_follows_a_thought_that_its_budget_ends(fleet):
    # While a grammar waits, this small model would end its turn at once.
    thinking = {"thinking_token_budget": 6, "logit_bias": {END: -100}}
    reply = await fleet.chat("Weather in Oslo?", **FORCED, **thinking, tool_choice="required")
    thought, content, [(_, arguments)], finish = reply.summary
    assert thought and (content, finish) == ("", ["tool_calls"]) and arguments["city"] in ("Oslo", "Rome")
    assert reply.usage["completion_tokens_details"]["reasoning_tokens"] in (6, 7)


async def test_a_named_call_follows_a_thought_that_the_model_ends(fleet):
    named = {"type": "function", "function": {"name": "time"}}
    reply = await fleet.chat("Weather in Oslo?", **FORCED, tool_choice=named, logit_bias={CLOSER: 100})
    _, content, [(name, _)], finish = reply.summary
    assert (content, name, finish) == ("", "time", ["tool_calls"])


async def test_a_forced_call_with_thinking_off(fleet):
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    reply = await fleet.chat("Weather in Oslo?", **FORCED, **off, tool_choice="required", stream=True)
    thought, content, calls, finish = reply.summary
    assert (thought, content, len(calls), finish) == ("", "", 1, ["tool_calls"])


async def test_two_choices_differ_and_the_second_has_the_next_seed(fleet):
    sampled = {"temperature": 1.5, "max_tokens": 6}
    both = await fleet.chat("Invent a name.", n=2, seed=7, **sampled)
    second = await fleet.chat("Invent a name.", seed=8, **sampled)
    assert both.choices[0].content != both.choices[1].content == second.choices[0].content


async def test_logprobs_and_cached_tokens_reach_the_client(fleet):
    question = "Count to ten, slowly. " * 25  # more than one block
    await fleet.chat(question, max_tokens=1)
    reply = await fleet.chat(question, max_tokens=3, logprobs=True, top_logprobs=2)
    assert reply.usage["prompt_tokens_details"]["cached_tokens"] == 128
    assert len(reply.choices[0].logprobs) == 3
    for entry in reply.choices[0].logprobs:
        best, next_best = entry["top_logprobs"]
        assert entry["token"] == best["token"] and 0 > entry["logprob"] > next_best["logprob"]


async def test_a_cancel_frees_both_engines(fleet):
    before = {name: await fleet.usage(name) for name in fleet.engines}
    async with fleet.post("Tell a long story.", stream=True, max_tokens=900, ignore_eos=True) as response:
        while b'"content"' not in await response.content.readline():
            pass
        assert await fleet.usage("decode") > before["decode"]
        response.close()
    for name, usage in before.items():
        await fleet.returns_to(name, usage)


async def test_an_unused_hand_off_is_freed_before_its_lease_ends(fleet):
    prefill, decode = fleet.adapter("prefill", wire.ROLE_PREFILL), fleet.adapter("decode", wire.ROLE_DECODE)
    before, records = await fleet.usage("prefill"), []
    await prefill.prefill(probe(range(500, 520), one_token()), records.append)
    assert await fleet.usage("prefill") > before
    await decode.release(records[0])
    await fleet.returns_to("prefill", before)
    await asyncio.gather(prefill.close(), decode.close())
