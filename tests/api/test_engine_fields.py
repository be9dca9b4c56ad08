"""The fields that users of vLLM and SGLang send, also where a choice takes more than one attempt."""

import asyncio
import itertools
import json

import pytest
from tokenizers.processors import TemplateProcessing

from support.deployment import HELLO, deploy, until
from support.scripted import fail_at
from support.turns import END, expected, turn
from support.turns import TOOLS as NOTE_TOOLS
from thinkrelay.proto import relay_pb2 as wire

WORDS = "one two three four five six"


async def pieces(d, path, **body):
    """The chunks of a stream, or a whole answer as the only one."""
    async with d.http.post(d.url + path, json=body) as response:
        assert response.status == 200, await response.text()
        lines = [line.removeprefix("data: ") for line in (await response.text()).splitlines()]
    return [json.loads(line) for line in lines if line.startswith("{")]


def gathered(chunks, read, index=0):
    choices = [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]
    return [value for choice in choices for value in read(choice) or ()]


def text_of(chunks, index=0):
    return "".join(gathered(chunks, lambda choice: choice["text"], index))


def column(chunks, name, index=0):
    return gathered(chunks, lambda choice: choice["logprobs"] and choice["logprobs"][name], index)


async def test_a_resumed_choice_keeps_its_salt_and_priority_and_owes_only_the_rest_of_min_tokens(d):
    script = d.write(f"{WORDS}{END}", before_step=fail_at(2, wire.OUTCOME_FAILED))
    assert (await d.chat(min_tokens=5, priority=-3, cache_salt="mine")).summary[1] == WORDS
    assert [task.sampling.min_tokens for task in script.decodes] == [5, 3]
    [(priority, salt)] = {(task.priority, task.cache_salt) for task in script.prefills + script.decodes}
    await d.chat(cache_salt="yours")
    assert priority == -3 and salt not in ("", script.decodes[-1].cache_salt)


@pytest.mark.parametrize(
    ("fields", "content"),
    [
        ({"stop": "b"}, "a "),
        ({"stop": "b", "include_stop_str_in_output": True}, "a b"),
        ({"stop": "b", "min_tokens": 2}, "a b c "),
    ],
)
async def test_stop_strings(d, stream, fields, content):
    d.write(f"a b c b d{END}")
    assert (await d.chat(stream=stream, **fields)).choices[0].content == content


@pytest.mark.parametrize("kept", [False, True])
async def test_a_stop_token_ends_the_answer_even_where_the_engine_runs_on(d, stream, kept):
    script, stop = d.write(f"one{END} two three four", step_tokens=5), d.encode(" three")
    reply = await d.chat(stream=stream, stop_token_ids=stop, ignore_eos=True, include_stop_str_in_output=kept)
    assert reply.summary[1:] == ("one two" + " three" * kept, [], ["stop"])
    assert reply.usage["completion_tokens"] == 4 and script.decodes[0].sampling.stop_token_ids == stop
    await d.chat(stop_token_ids=stop)
    assert set(script.decodes[-1].sampling.stop_token_ids) == {*stop, *d.model.end_ids}


@pytest.mark.parametrize("failure", [None, 1, 70])
async def test_token_ids_and_running_usage_hold_every_token_once(d, stream, failure):
    script = d.write(turn(), step_tokens=2, before_step=failure and fail_at(failure, wire.OUTCOME_FAILED))
    options = {"include_usage": True, "continuous_usage_stats": True}
    body = {"messages": HELLO, "tools": NOTE_TOOLS, "stream": stream, "stream_options": options}
    chunks = await pieces(d, "/v1/chat/completions", **body, return_token_ids=True)
    assert chunks[0]["prompt_token_ids"] == list(script.prefills[0].prompt)
    assert gathered(chunks, lambda choice: choice.get("token_ids")) == script.outputs[0]
    counts = [chunk["usage"]["completion_tokens"] for chunk in chunks]
    sent = [len(gathered([chunk], lambda choice: choice.get("token_ids"))) for chunk in chunks]
    assert counts == list(itertools.accumulate(sent))


async def test_token_ids_include_the_closer_that_a_budget_forces(d, stream):
    script = d.write(turn())
    body = {"messages": HELLO, "stream": stream, "thinking_token_budget": 4, "return_token_ids": True}
    ids = gathered(await pieces(d, "/v1/chat/completions", **body), lambda choice: choice.get("token_ids"))
    first, resumed = (list(task.prompt) for task in script.decodes)
    assert d.model.decode(resumed).endswith("</think>\n\n") and (first + ids)[: len(resumed)] == resumed
    assert len(ids) == len(script.outputs[0])


async def test_a_batch_gives_n_choices_for_each_prompt_in_order(d, stream):
    script, prompts = d.write(*(f" {word}{END}" for word in WORDS.split())), ["A", "B b b"]
    body = {"prompt": prompts, "n": 2, "seed": 7, "echo": True, "return_token_ids": True, "stream": stream}
    chunks = await pieces(d, "/v1/completions", **body, stream_options={"include_usage": True})
    assert [text_of(chunks, index) for index in range(4)] == ["A one", "A two", "B b b three", "B b b four"]
    assert gathered(chunks, lambda choice: choice.get("prompt_token_ids"), 3) == d.encode("B b b")
    assert gathered(chunks, lambda choice: choice.get("token_ids"), 3) == script.outputs[3]
    assert sorted(task.sampling.seed for task in script.decodes) == [7, 7, 8, 8]
    assert chunks[-1]["usage"]["prompt_tokens"] == 4


@pytest.mark.parametrize("max_tokens", [0, 1, 3])
@pytest.mark.parametrize("fails", [False, True])
async def test_echo_scores_the_prompt_before_the_answer(d, stream, max_tokens, fails):
    script = d.write(f" {WORDS}", before_step=fail_at(0, wire.OUTCOME_FAILED) if fails else None)
    prompt, answer = d.encode("café is open"), script.outputs[0][:max_tokens]
    body = {"prompt": [prompt], "echo": True, "logprobs": 1, "max_tokens": max_tokens, "stream": stream}
    chunks = await pieces(d, "/v1/completions", **body)
    assert text_of(chunks) == d.model.decode(prompt + answer)
    assert column(chunks, "token_logprobs") == [None, *(-token / 64 for token in (prompt + answer)[1:])]
    assert column(chunks, "text_offset")[len(prompt) - 1 :] == [7, 12, 16, 20][: max_tokens + 1]
    assert chunks[-1]["choices"][0]["finish_reason"] == "length"
    assert len(script.prefills) == 1 + fails + (max_tokens > 1)


async def test_a_bare_echo_asks_no_worker(d, stream):
    script = d.write("more")
    assert (
        text_of(await pieces(d, "/v1/completions", prompt="Hi", echo=True, max_tokens=0, stream=stream))
        == "Hi"
    )
    assert not script.prefills


async def test_a_job_goes_only_to_workers_that_know_its_fields_and_blocks_no_other():
    async with deploy(engine={"features": []}) as d:
        new = [d.add_shim("prefill"), d.add_shim("decode", engine={"max_running": 1})]
        await d.add_router()
        release, served = asyncio.Event(), new[1].engine.served

        async def hold(engine, position):
            if engine is new[1].engine:
                await release.wait()

        d.write(turn(), before_step=hold)
        waiting = []
        for count, priority in enumerate((1, 9, -4, 2)):
            waiting.append(asyncio.create_task(d.chat(tools=NOTE_TOOLS, priority=priority)))
            await until(lambda count=count: served and d.fleet.queued == count)
        assert (await d.chat(tools=NOTE_TOOLS)).summary == expected()
        release.set()
        assert [reply.summary for reply in await asyncio.gather(*waiting)] == [expected()] * 4
        assert [task.priority for task in served] == [1, -4, 2, 9]
        assert not any(task.priority for shim in d.shims[:2] for task in shim.engine.served)

        await new[1].kill()
        await until(lambda: not d.fleet.workers[new[1].address].usable)
        reply = await d.chat(priority=1)
        assert (reply.status, reply.error["code"]) == (503, "no_worker") and "priority" in reply.error[
            "message"
        ]


@pytest.mark.parametrize(
    ("path", "body", "by_default"),
    [("/v1/completions", {"prompt": WORDS}, True), ("/v1/chat/completions", {"messages": HELLO}, False)],
)
async def test_add_special_tokens_decides_whether_the_tokenizers_start_token_comes_first(
    d, monkeypatch, path, body, by_default
):
    [start] = d.encode("<|endoftext|>")
    adds_start = TemplateProcessing(single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", start)])
    monkeypatch.setattr(d.model.tokenizer, "post_processor", adds_start)
    script = d.write(f"{WORDS}{END}")
    for asked in (True, False, None):
        await pieces(d, path, add_special_tokens=asked, **body)
    added, bare, default = (list(task.prompt) for task in script.prefills)
    assert added == [start, *bare] and default == (added if by_default else bare)
