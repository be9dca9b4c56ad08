"""The router and its shims before a real engine. `make test-vllm` and `make test-sglang` run this."""

import asyncio
import contextlib
import json
import os
import re
import statistics
import time
from dataclasses import replace

import jsonschema
import pytest
import torch
import transformers
from prometheus_client.parser import text_string_to_metric_families
from tokenizers import Tokenizer

from support.deployment import Reply
from support.processes import free_port
from support.real_engines.fleet import serve_pair
from support.real_engines.model import CLOSER, END, thinking_model
from support.real_engines.sglang import Sglang
from support.real_engines.vllm import Vllm
from support.turns import CUT_OFF
from thinkrelay.cli import demo
from thinkrelay.engines.protocol import EngineError
from thinkrelay.engines.remote import discard, one_token, probe
from thinkrelay.prefill_worker_shim.role import PrefillRole
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.checkpoint import tokenizer_fingerprint
from thinkrelay.relay.security import LinkSecurity
from thinkrelay.worker.shim import ShimConfig, serve_shim

pytestmark = pytest.mark.timeout(1200)

ENGINE = os.environ["REAL_ENGINE"]
ENGINES = {"vllm": [Vllm("http"), Vllm("grpc")], "sglang": [Sglang()]}[ENGINE]
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in ("weather", "time")]
FORCED = {"tools": TOOLS, "parallel_tool_calls": False, "max_tokens": 120}


def not_on(engine, reason):
    return pytest.mark.skipif(engine == ENGINE, reason=reason)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return thinking_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module", params=ENGINES, ids=lambda engine: engine.scheme)
async def fleet(request, folder):
    async with serve_pair(request.param, folder) as fleet:
        yield fleet


async def usage(fleet, role):
    return await fleet.engine.usage(fleet, role)


async def requests_on(adapter):
    load = await adapter.load()
    return load.running_requests + load.queued_requests


async def returns_to(fleet, role, before):
    deadline = time.monotonic() + 30
    while await usage(fleet, role) > before:
        assert time.monotonic() < deadline, f"the {role} engine still holds blocks"


async def test_the_engines_own_metrics_are_served_by_worker(fleet):
    """This comes first, since the routers that later tests add would share the workers' series."""
    await fleet.chat("Hi", max_tokens=2)
    async with fleet.http.get(f"{fleet.url}/metrics") as response:
        families = list(text_string_to_metric_families(await response.text()))
    assert len({family.name for family in families}) == len(families)
    name = f"{ENGINE}:time_to_first_token_seconds_count"
    workers = {one.labels["worker"] for family in families for one in family.samples if one.name == name}
    assert (fleet.shims["decode"] in workers) == (fleet.engine.scheme == "http")


async def test_greedy_output_equals_one_engines(fleet):
    fleet.add_shim("worker", fleet.engine.whole_engine(fleet))
    alone = await fleet.add_router(worker=fleet.shims["worker"])
    question = "Tell me about the sea."
    expected = await fleet.chat(question, url=alone, max_tokens=16)
    assert len(expected.summary[1].split()) > 8
    assert (await fleet.chat(question, max_tokens=16, stream=True)).summary == expected.summary


async def test_decode_answers_from_the_blocks_of_prefill(fleet):
    """Prefill is shown Italy where decode is shown Spain. Only blocks that have moved can say Rome."""
    tokenizer = Tokenizer.from_file(str(fleet.folder / "tokenizer.json"))
    (spain,), (italy,) = tokenizer.encode(" Spain").ids, tokenizer.encode(" Italy").ids
    engine = fleet.adapter("prefill")
    honest = engine.prefill
    engine.prefill = lambda task, ready: honest(
        replace(task, prompt=[italy if token == spain else token for token in task.prompt]), ready
    )
    address, stop = f"127.0.0.1:{free_port()}", asyncio.Event()
    config = ShimConfig(
        PrefillRole(), tokenizer_fingerprint(fleet.folder), address, LinkSecurity(), drain_timeout=1
    )
    running = asyncio.create_task(serve_shim(engine, config, stop))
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
    closing = Tokenizer.from_file(str(fleet.folder / "tokenizer.json")).encode(CUT_OFF).ids
    assert reply.usage["completion_tokens_details"]["reasoning_tokens"] == 6 + len(closing)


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


async def test_a_forced_call_is_whole_though_decode_is_killed_inside_it(fleet):
    """The rest has no grammar, so the small model needs the demo's earlier call to imitate."""
    kill = fleet.add_engine("decode", "doomed")
    fleet.add_shim("decode", fleet.engines["doomed"], "doomed")
    url = await fleet.add_router(
        "--admin-key", "k", prefill=fleet.shims["prefill"], decode=fleet.shims["doomed"]
    )
    asked = {
        "messages": [*demo.EARLIER_TURN, {"role": "user", "content": demo.QUESTION}],
        "tools": [{"type": "function", "function": demo.TOOL}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "thinking_token_budget": 32,
        "max_tokens": 120,
    }
    async with fleet.post("", url, **asked, stream=True, explain=True) as response:
        read = b""
        while "city" not in str([one.calls for one in Reply(200, response.headers, read).choices.values()]):
            assert not response.content.at_eof(), read
            read += await response.content.readline()
        kill()
        survivor = {"address": fleet.shims["decode"], "role": "decode"}
        async with fleet.http.post(
            f"{url}/admin/workers", json=survivor, headers={"x-api-key": "k"}
        ) as added:
            assert added.status == 201
        reply = Reply(response.status, response.headers, read + await response.read())
    _, content, [(name, arguments)], finish = reply.summary
    assert (content, name, finish) == ("", "get_weather", ["tool_calls"])
    jsonschema.validate(arguments, demo.TOOL["parameters"])
    *_, killed, last = reply.explain["choices"][0]["attempts"]
    had_grammar = [attempt["hand_off"]["constraint_mode"] != "none" for attempt in (killed, last)]
    assert (killed["outcome"], had_grammar) == ("crashed", [True, False])


async def test_a_text_model_offers_no_images(fleet):
    adapter = fleet.adapter("decode")
    try:
        assert wire.FEATURE_IMAGES not in (await adapter.describe()).features
    finally:
        await adapter.close()


async def test_two_sampled_choices_differ(fleet):
    reply = await fleet.chat("Invent a name.", n=2, temperature=2, max_tokens=8, ignore_eos=True)
    assert reply.choices[0] != reply.choices[1] and reply.usage["completion_tokens"] == 16


@not_on("sglang", "its seeded sampler needs a kernel that its wheel does not hold")
async def test_two_choices_differ_and_the_second_has_the_next_seed(fleet):
    sampled = {"temperature": 1.5, "max_tokens": 6}
    both = await fleet.chat("Invent a name.", n=2, seed=7, **sampled)
    second = await fleet.chat("Invent a name.", seed=8, **sampled)
    assert both.choices[0].content != both.choices[1].content == second.choices[0].content


async def test_logprobs_and_cached_tokens_reach_the_client(fleet):
    question = "Count to ten, slowly. " * 25  # more than one block
    await fleet.chat(question, max_tokens=1)
    reply = await fleet.chat(question, max_tokens=3, logprobs=True, top_logprobs=2)
    block, reusable = fleet.engine.block_tokens, reply.usage["prompt_tokens"] - 1
    assert reply.usage["prompt_tokens_details"]["cached_tokens"] == reusable // block * block > 0
    assert len(reply.choices[0].logprobs) == 3
    for entry in reply.choices[0].logprobs:
        best, next_best = entry["top_logprobs"]
        assert entry["token"] == best["token"] and 0 > entry["logprob"] > next_best["logprob"]


async def test_a_gathered_answer_has_the_tokens_and_logprobs_of_a_streamed_one(fleet):
    fields = {"max_tokens": 20, "min_tokens": 20, "logprobs": True, "top_logprobs": 2}
    whole, streamed = [await fleet.chat("Describe a forest.", stream=one, **fields) for one in (False, True)]
    assert whole.summary == streamed.summary and len(whole.choices[0].logprobs) == 20
    for one, other in zip(whole.choices[0].logprobs, streamed.choices[0].logprobs, strict=True):
        assert one["token"] == other["token"] and one["logprob"] == pytest.approx(other["logprob"], abs=0.1)


async def test_fields_score_prompts_in_lm_evals_shape_as_transformers_does(fleet):
    tokenizer = Tokenizer.from_file(str(fleet.folder / "tokenizer.json"))
    model = transformers.AutoModelForCausalLM.from_pretrained(fleet.folder, dtype=torch.float32)
    texts = ["The capital of France is a banana", "Count to ten, slowly. " * 25]  # more than one block
    prompts = [tokenizer.encode(text).ids for text in texts]
    body = {"prompt": prompts, "temperature": 0, "logprobs": 1, "echo": True}
    for max_tokens in (1, 0):  # The second time, the prefix cache holds the prompts.
        async with fleet.http.post(
            f"{fleet.url}/v1/completions", json=body | {"max_tokens": max_tokens}
        ) as reply:
            assert reply.status == 200, await reply.text()
            choices = (await reply.json())["choices"]
        for choice, prompt in zip(choices, prompts, strict=True):
            with torch.no_grad():
                expected = model(torch.tensor([prompt])).logits[0].log_softmax(-1)
            own = expected[range(len(prompt) - 1), prompt[1:]].tolist()
            best = expected.max(-1).values[: len(own) + max_tokens].tolist()
            given, tops = choice["logprobs"]["token_logprobs"], choice["logprobs"]["top_logprobs"]
            assert given[1:] == pytest.approx(own + best[len(own) :], abs=1e-2)
            assert [max(top.values()) for top in tops[1:]] == pytest.approx(best, abs=1e-2)


async def test_fields_hold_the_end_back_and_stop_at_a_token(fleet):
    reply = await fleet.chat("Hi", min_tokens=4, max_tokens=9, logit_bias={END: 100})
    assert reply.usage["completion_tokens"] == 5 and reply.choices[0].finish_reasons == ["stop"]
    [word] = Tokenizer.from_file(str(fleet.folder / "tokenizer.json")).encode(" Spain").ids
    for ignore_eos in (False, True):
        stopping = {"stop_token_ids": [word], "logit_bias": {word: 100}, "ignore_eos": ignore_eos}
        reply = await fleet.chat("Hi", max_tokens=9, return_token_ids=True, **stopping)
        assert reply.summary == ("", "", [], ["stop"])
        assert json.loads(reply.text)["choices"][0]["token_ids"] == [word]


async def test_fields_hold_an_answer_to_a_choice_or_a_regex_after_a_thought(fleet):
    thinking = {"thinking_token_budget": 8, "logit_bias": {END: -100, CLOSER: -100}, "max_tokens": 30}
    thinking["structured_outputs"] = {"choice": ["Rome", "Oslo"]}
    reply = await fleet.chat("Capital of Italy?", **thinking)
    assert reply.choices[0].content in ("Rome", "Oslo"), reply.text
    reply = await fleet.chat("Capital of Italy?", **thinking, enable_thinking=True)
    assert reply.summary[0] and reply.choices[0].content in ("Rome", "Oslo"), reply.text
    reply = await fleet.chat("A number?", enable_thinking=False, structured_outputs={"regex": r"\d{3}"})
    assert re.fullmatch(r"\d{3}", reply.summary[1])


@pytest.mark.parametrize("thinks", [False, True])
async def test_an_answer_follows_a_structural_tag_or_a_grammar(fleet, thinks):
    asked = {"thinking_token_budget": 8, "enable_thinking": thinks, "max_tokens": 60}
    content = {"type": "json_schema", "json_schema": {"enum": ["Rome", "Oslo"]}}
    tag = {"type": "tag", "begin": "<city>", "content": content, "end": "</city>"}
    reply = await fleet.chat("Capital?", response_format={"type": "structural_tag", "format": tag}, **asked)
    assert reply.summary[1] in ('<city>"Rome"</city>', '<city>"Oslo"</city>'), reply.text
    reply = await fleet.chat("A number?", structured_outputs={"grammar": 'root ::= "n=" [0-9]'}, **asked)
    assert re.fullmatch(r"n=\d", reply.summary[1]), reply.text


async def test_a_model_that_skips_its_thought_is_held_to_the_grammar(fleet):
    """The prompt leaves thinking to the model, and this one never learnt to."""
    thoughts = []

    async def answer(question, **asked):
        reply = await fleet.chat(question, max_tokens=60, explain=True, **asked)
        assert reply.explain["reasoning_prefill"]["tail"] == "undecided", reply.text
        assert reply.explain["choices"][0]["attempts"][0]["hand_off"]["constraint_mode"] == "prefixed"
        thought, content, _, finish = reply.summary
        thoughts.append(thought)
        assert finish == ["stop"], reply.text
        return content

    assert await answer("Capital of Italy?", structured_outputs={"choice": ["Rome", "Oslo"]}) in (
        "Rome",
        "Oslo",
    )
    assert re.fullmatch(r"\d{3}", await answer("A number?", structured_outputs={"regex": r"\d{3}"}))
    shaped = {"type": "json_schema", "json_schema": {"name": "capital", "schema": CITY}}
    jsonschema.validate(json.loads(await answer("Capital of Italy?", response_format=shaped)), CITY)
    assert "" in thoughts  # It may stray into one, which is then closed for it.


async def test_fields_salt_the_cache_and_carry_a_priority(fleet):
    async def cached(salt):
        reply = await fleet.chat("Name a salt, slowly. " * 25, max_tokens=1, cache_salt=salt)
        return reply.usage["prompt_tokens_details"]["cached_tokens"] if reply.usage else reply.error["param"]

    over_http = fleet.engine.scheme == "http"
    first, again, other = [await cached(salt) for salt in ("a/b", "a/b", "c")]
    assert (first == other == 0 < again) if over_http else (first == "cache_salt")
    # These SGLang engines are not started with priority scheduling.
    takes_priority = over_http and ENGINE == "vllm"
    assert (await fleet.chat("Hi", max_tokens=1, priority=-2)).status == (200 if takes_priority else 400)


async def test_a_cancel_frees_both_engines(fleet):
    before = {role: await usage(fleet, role) for role in ("prefill", "decode")}
    async with fleet.post("Tell a long story.", stream=True, max_tokens=900, ignore_eos=True) as response:
        while b'"content"' not in await response.content.readline():
            pass
        assert await usage(fleet, "decode") > before["decode"]
        response.close()
    for role, share in before.items():
        await returns_to(fleet, role, share)


@not_on("sglang", "its prefill holds no blocks until decode has come")
async def test_an_unused_hand_off_is_freed_before_its_lease_ends(fleet):
    prefill, decode = fleet.adapter("prefill"), fleet.adapter("decode")
    before, records = await usage(fleet, "prefill"), []
    await prefill.prefill(probe(range(500, 520), one_token()), records.append)
    assert await usage(fleet, "prefill") > before
    await decode.release(records[0])
    await returns_to(fleet, "prefill", before)
    await asyncio.gather(prefill.close(), decode.close())


@contextlib.asynccontextmanager
async def described(fleet, role):
    adapter = fleet.adapter(role)
    try:
        await adapter.describe()
        yield adapter
    finally:
        await adapter.close()


async def test_the_engines_figures_reach_the_routers_metrics(fleet):
    async def figure(name):
        async with fleet.http.get(f"{fleet.url}/metrics") as response:
            found = re.search(
                rf'^thinkrelay_engine_{name}{{.*"decode".*}} (\S+)', await response.text(), re.M
            )
        return float(found[1])

    async with described(fleet, "decode") as decode:
        assert (await decode.load()).cache_tokens >= 1024
    async with fleet.post("Count.", stream=True, max_tokens=900, ignore_eos=True), asyncio.timeout(120):
        while not (await figure("running_requests") == 1 and 0 < await figure("kv_usage_ratio") < 1):
            await asyncio.sleep(0.2)
        assert await figure("queued_requests") == 0


@not_on("vllm", "its decode reserves nothing while prefill runs")
async def test_two_long_prompts_at_once_are_no_outage_and_no_load_on_decode(fleet):
    """Decode has room for one of them, so the other waits, and a health check would wait behind it."""
    words = ("River", "Stone")
    answers = asyncio.gather(
        *(fleet.chat(f"{word} and sky. " * 220, max_tokens=2, explain=True) for word in words)
    )
    both_waited = []
    async with described(fleet, "decode") as decode:
        while not answers.done():
            load = await decode.load()
            async with fleet.http.get(f"{fleet.engines['decode']}/v1/loads") as response:
                if (await response.json())["loads"][0]["num_waiting_reqs"] == 2:
                    both_waited.append((load.queued_requests, load.kv_usage))
            await asyncio.sleep(0.2)
    for reply in await answers:
        assert reply.status == 200 and len(reply.explain["choices"][0]["attempts"]) == 1, reply.text
    assert statistics.mode(both_waited) == (0, 0)


@not_on("sglang", "its decode engine serves no lone request")
async def test_a_prompt_that_skips_prefill_gets_the_same_answer(fleet):
    shims = {role: fleet.shims[role] for role in ("prefill", "decode")}
    skipping, question = await fleet.add_router("--skip-prefill-below", 512, **shims), "Describe a hill."
    alone = await fleet.chat(question, url=skipping, max_tokens=12, explain=True)
    assert alone.explain["choices"][0]["attempts"][0]["hand_off"] is None
    assert alone.summary == (await fleet.chat(question, max_tokens=12)).summary


def constrained(kind, **fields):
    grammar = json.dumps({"type": "structural_tag", "format": {"type": kind, **fields}})
    task = replace(probe([9, 9], one_token()), grammar=grammar)
    task.sampling.max_tokens = 3
    return task


async def rejection(fleet, prefill_task, decode_task):
    """What decode says as it rejects its leg."""
    async with described(fleet, "prefill") as prefill, described(fleet, "decode") as decode:
        record = asyncio.get_running_loop().create_future()
        first = asyncio.create_task(prefill.prefill(prefill_task, record.set_result))
        with pytest.raises(EngineError) as caught:
            await decode.generate(decode_task, await record, discard)
        await asyncio.gather(first, return_exceptions=True)
    assert caught.value.outcome == wire.OUTCOME_REJECTED, caught.value
    return str(caught.value)


@not_on("vllm", "its prefill is given no grammar")
async def test_a_grammar_that_neither_leg_compiles_is_the_requests_fault(fleet):
    task = constrained("regex", pattern="(a")
    assert "parenthesis is not closed" in await rejection(fleet, task, task)


@not_on("vllm", "its decode samples the first token itself")
async def test_a_token_that_the_grammar_refuses_is_the_requests_fault(fleet):
    tasks = constrained("const_string", value="{"), constrained("const_string", value="abc")
    assert "accept_token failed" in await rejection(fleet, *tasks)


@not_on("vllm", "its prefill does not wait for decode")
async def test_a_prefill_that_waits_for_decode_is_load_until_it_is_cancelled(fleet):
    async with described(fleet, "prefill") as prefill, asyncio.timeout(60):
        waiting = asyncio.create_task(prefill.prefill(probe(range(500, 520), one_token()), lambda _: None))
        while not await requests_on(prefill):
            pass
        assert not waiting.done()
        waiting.cancel()
        while await requests_on(prefill):
            pass
