"""A loop's next prompt is the last one and then the model's own tokens, on every API."""

import json
import re
from dataclasses import replace

import pytest

from support.deployment import deploy
from support.loops import Loop, call, spelled, turn
from support.scripted import fail_at
from support.seeing import CHAT, MESSAGES, RESPONSES, SEEING, part, picture
from support.turns import END, SCHEMA, TOOLS
from thinkrelay.client import AsyncClient
from thinkrelay.router.limits import TURN_MEMORY_BYTES


@pytest.fixture(scope="module")
async def d():
    async with deploy(SEEING, decode=2) as deployment:
        yield deployment


@pytest.fixture
def loop(d):
    return Loop(d)


async def test_tokenize_and_usage_agree_with_the_prompt_on_chat(loop):
    for _ in range(3):
        counted = await loop.post("/tokenize", {"messages": loop.messages, "tools": TOOLS})
        assert await loop.step()
        assert counted["tokens"] == loop.prompt
        assert loop.answer["usage"]["prompt_tokens"] == len(loop.prompt)
    assert "Thought 1." in loop.text and "Thought 2." in loop.text


@pytest.mark.parametrize("stored", [True, False])
async def test_a_loop_on_responses(loop, stored):
    body = {"input": loop.messages, "tools": [{"type": "function", "name": "note", "parameters": SCHEMA}]}
    for _ in range(3):
        counted = await loop.post(f"{RESPONSES}/input_tokens", body)
        loop.write_next()
        answer = await loop.post(RESPONSES, body | {"store": stored})
        assert loop.went_on()
        assert counted["input_tokens"] == answer["usage"]["input_tokens"] == len(loop.prompt)
        made = answer["output"][-1]
        result = {"type": "function_call_output", "call_id": made["call_id"], "output": "Done."}
        if stored:
            body |= {"input": [result], "previous_response_id": answer["id"]}
        else:
            body["input"] += [made, result]


async def test_a_loop_on_messages(loop):
    body = {"messages": loop.messages, "tools": [{"name": "note", "input_schema": SCHEMA}], "max_tokens": 999}
    for _ in range(3):
        counted = await loop.post(f"{MESSAGES}/count_tokens", body)
        loop.write_next()
        answer = await loop.post(MESSAGES, body)
        assert loop.went_on()
        assert counted["input_tokens"] == answer["usage"]["input_tokens"] == len(loop.prompt)
        made = answer["content"][-1]
        result = {"type": "tool_result", "tool_use_id": made["id"], "content": "Done."}
        loop.messages += [{"role": "assistant", "content": [made]}, {"role": "user", "content": [result]}]


async def test_a_loop_on_grpc(d, loop):
    async with AsyncClient(d.grpc_address) as client:
        for _ in range(3):
            prepared = await client.prepare(loop.messages, tools=TOOLS)
            loop.write_next()
            answer = await client.chat(loop.messages, tools=TOOLS)
            assert loop.went_on()
            assert prepared.prompt_ids == loop.prompt and answer.usage.prompt_tokens == len(loop.prompt)
            result = {"role": "tool", "tool_call_id": answer.message.tool_calls[0].id, "content": "Done."}
            loop.messages += [replace(answer.message, reasoning=""), result]


async def test_images_keep_their_order_and_another_image_is_another_conversation(d, loop):
    files = [picture(colour) for colour in ("red", "green", "blue")]
    loop.messages[0]["content"] = [part(CHAT, loop.messages[0]["content"]), part(CHAT, files[0])]
    for file in (*files[1:], files[0]):
        assert await loop.step(result=[part(CHAT, file)])
    assert [image.data for image in d.script.prefills[0].images] == files
    assert loop.prompt.count(d.model.image_placeholder) == 3

    loop.messages[0]["content"][1] = part(CHAT, picture("white"))
    assert not await loop.step() and "Thought" not in loop.text


@pytest.mark.parametrize("choice", [0, 2])
async def test_the_choice_that_comes_back_is_the_one_that_goes_on(loop, choice):
    for step in range(3):
        assert await loop.step(*(turn(f"Way {step}.{n}") for n in range(3)), n=3, choice=choice)
    assert loop.text.count("Way ") == 2


async def test_a_turn_that_two_workers_wrote_goes_on_whole(d, loop):
    for _ in range(3):
        assert await loop.step(script={"before_step": fail_at(18)})
        assert len(d.script.decodes) == 2


@pytest.mark.parametrize(
    ("thought", "fields"), [("On and on. " * 9, {"thinking_token_budget": 12}), (f"It is kale.{END}", {})]
)
async def test_a_closer_that_the_router_wrote_stays_in_the_turn(d, loop, thought, fields):
    async def answer_once_closed(engine, position):
        first, last = d.script.prefills[0], d.script.prefills[-1]
        if written := list(last.prompt)[len(first.prompt) :]:
            d.script.outputs = [written + spelled(d, call("kale"))]

    for _ in range(3):
        assert await loop.step(thought, script={"before_prefill": answer_once_closed}, **fields)
    assert loop.text.count(f"{thought[:11]}") == 2 and loop.text.count("\n</think>\n\n<tool_call>") == 2


async def test_a_recovered_turn_is_written_by_the_template_with_its_thought(loop):
    await loop.step(turn("Hasty.").replace("</function>\n", ""))
    assert not await loop.step()
    assert turn("Hasty.") in loop.text
    assert await loop.step()


@pytest.mark.parametrize("options", [{}, {"script": {"before_step": fail_at(9)}}])
async def test_the_same_thought_may_come_back_and_another_is_shown_as_sent(loop, options):
    await loop.step(**options)
    loop.messages[-2]["reasoning_content"] = loop.answer["choices"][0]["message"]["reasoning_content"]
    assert await loop.step()
    loop.messages[-2]["reasoning_content"] = "Second thoughts."
    assert not await loop.step() and "Second thoughts." in loop.text and "Thought 2." not in loop.text


async def test_a_hidden_thought_returns_to_the_model_also_in_a_recovered_turn(loop):
    await loop.step(turn("Hasty.").replace("</function>\n", ""), include_reasoning=False)
    await loop.step(include_reasoning=False)
    assert "Hasty." in loop.text


async def test_a_thousand_conversations_of_32_000_tokens_fit_the_default_memory(d, loop):
    async def held():
        async with d.http.get(f"{d.url}/metrics") as response:
            return float(re.search(r"^thinkrelay_turn_memory_bytes (.*)", await response.text(), re.M)[1])

    before = await held()
    while len(loop.so_far) < 32_000:
        assert await loop.step(result="word " * 400, script={"step_tokens": 99})
    assert loop.steps > 60 and 4 * 32_000 < await held() - before < TURN_MEMORY_BYTES / 1000


async def test_another_salt_gets_no_thought(loop):
    await loop.step(cache_salt="one")
    assert not await loop.step(cache_salt="two") and "Thought 1." not in loop.text


async def test_an_edited_call_costs_only_the_turns_from_there_on(loop):
    for _ in range(3):
        await loop.step()
    loop.messages[3]["tool_calls"][0]["function"]["arguments"] = json.dumps({"text": "leeks"})
    assert not await loop.step()
    assert "leeks" in loop.text and [n for n in (1, 2, 3) if f"Thought {n}." in loop.text] == [1]


async def test_thoughts_that_alone_overflow_the_context_are_left_out():
    async with deploy(SEEING, engine={"context_length": 1500}) as d:
        loop = Loop(d)
        await loop.step(turn("Long. " * 120), result="word " * 700)
        assert not await loop.step() and "Long." not in loop.text


async def test_with_no_memory_a_loop_is_rendered_as_sent():
    async with deploy(SEEING, turn_memory=0) as d:
        loop = Loop(d)
        await loop.step()
        assert not await loop.step() and "Thought 1." not in loop.text
