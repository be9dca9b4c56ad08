"""No client is led to run a call that fails its check, is broken or was cut. The real SDKs are the judges."""

import asyncio
import contextlib
import json
import random

import anthropic
import openai
import pytest

from support.agent_apis import called, message_events, respond, write_all_but_the_end
from support.deployment import HELLO, MODEL, deploy
from support.scripted import fail_at
from support.turns import END, NOTE
from thinkrelay.client import AsyncClient, ThinkRelayError
from thinkrelay.client.events import CallEnd
from thinkrelay.proto import relay_pb2 as wire

SCHEMA = {
    "type": "object",
    "properties": {"tags": {"type": "array", "items": {"type": "string"}, "uniqueItems": True}},
    "required": ["tags"],
    "additionalProperties": False,
}
GOOD, OTHER, BAD = {"tags": ["a}", "b"]}, {"tags": ["c"]}, {"tags": ["a", "a"]}
OPENING = '<tool_call>\n{"name": "tag", "arguments": '


def calls(*arguments):
    return "\n".join(called("tag", **one) for one in arguments) + END


def chat_tools(strict):
    return [{"type": "function", "function": {"name": "tag", "parameters": SCHEMA, "strict": strict}}]


def messages_body(strict, **more):
    tools = [{"name": "tag", "input_schema": SCHEMA, "strict": strict}]
    return {"model": MODEL, "messages": HELLO, "max_tokens": 500, "tools": tools} | more


# Each of these yields the arguments of a call at the earliest moment at which some client would run it.


async def chat(d, strict, forced=False):
    """The Vercel AI SDK runs a call as soon as its arguments parse."""
    asked = {"tools": chat_tools(strict), "tool_choice": "required" if forced else "auto"}
    async with openai.AsyncOpenAI(base_url=f"{d.url}/v1", api_key="none") as client:
        written = {}
        with contextlib.suppress(openai.APIError):
            async for chunk in await client.chat.completions.create(
                model=MODEL, messages=HELLO, stream=True, **asked
            ):
                for call in chunk.choices[0].delta.tool_calls or ():
                    written[call.index] = written.get(call.index, "") + call.function.arguments
                    with contextlib.suppress(ValueError):
                        yield json.loads(written[call.index])


async def responses(d, strict, forced=False):
    tools = [{"type": "function", "name": "tag", "parameters": SCHEMA, "strict": strict}]
    asked = {"tools": tools, "tool_choice": "required" if forced else "auto", "stream": True}
    async with openai.AsyncOpenAI(base_url=f"{d.url}/v1", api_key="none") as client:
        arguments = None
        async for event in await client.responses.create(model=MODEL, input="Hello", **asked):
            if event.type == "response.function_call_arguments.done":
                yield (arguments := json.loads(event.arguments))
            elif event.type == "response.output_item.done" and event.item.type == "function_call":
                assert (event.item.status == "completed") == (arguments is not None)
                arguments = None


async def messages(d, strict, forced=False):
    body = messages_body(strict, tool_choice={"type": "any" if forced else "auto"})
    async with anthropic.AsyncAnthropic(base_url=d.url, api_key="none") as client:
        with contextlib.suppress(anthropic.APIError, ValueError):  # The SDK raises the latter for bad JSON.
            async with client.messages.stream(**body) as events:
                async for event in events:
                    if event.type == "content_block_stop" and event.content_block.type == "tool_use":
                        yield event.content_block.input


async def grpc(d, strict, forced=False):
    async with AsyncClient(d.grpc_address) as client:
        stream = client.stream(HELLO, tools=chat_tools(strict), tool_choice="required" if forced else "auto")
        written = {}
        with contextlib.suppress(ThinkRelayError):
            async for event in stream:
                if isinstance(event, CallEnd):
                    yield json.loads(written[event.index])
                elif hasattr(event, "index"):
                    written[event.index] = written.get(event.index, "") + getattr(event, "text", "")


async def parser_service(d, strict):
    async with AsyncClient(d.grpc_address) as client:
        try:
            async with client.parser(await client.prepare(HELLO, tools=chat_tools(strict))) as parser:
                for id in (ids := d.script.outputs[0]):
                    await parser.feed([id])
                await parser.finish(cut=ids[-1] not in d.model.end_ids)
            answer = parser.answer()
        except ThinkRelayError as error:
            answer = error.partial
        for call in answer.message.tool_calls:
            if call.complete:
                yield json.loads(call.arguments)


GENERATING = pytest.mark.parametrize("way", [chat, responses, messages, grpc])
EVERY_WAY = pytest.mark.parametrize("way", [chat, responses, messages, grpc, parser_service])


async def run_by(way, *arguments, **options):
    return [call async for call in way(*arguments, **options)]


@EVERY_WAY
async def test_only_calls_that_pass_are_run(d, way):
    draw = random.Random(1)
    for _ in range(12):
        written = draw.choices([GOOD, OTHER, BAD], [2, 2, 1], k=draw.randint(1, 4))
        d.write(calls(*written), step_tokens=draw.choice([1, 3, 500]), pause=draw.choice([0, 0.001]))
        ran = await run_by(way, d, strict=True)
        assert ran == written[: len(ran)] and BAD not in ran
        assert ran == written or BAD in written


@GENERATING
async def test_a_checked_call_can_run_while_the_next_is_written(d, way):
    released, ran = write_all_but_the_end(d, calls(GOOD, {"tags": [NOTE]})), []
    async with asyncio.timeout(20):
        async for call in way(d, strict=True):
            released.set()
            ran.append(call)
    assert ran == [GOOD, {"tags": [NOTE]}]


@EVERY_WAY
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "rest",
    [
        '{"tags": ["a", "b',
        '{"tags": ["a", "b' + END,
        '{"tags": [oops]}}\n</tool_call>' + END,
        '{"tags": ["a"]\n</tool_call>' + END,
    ],
    ids=["cut by the limit", "cut by the end token", "broken", "left open"],
)
async def test_a_cut_or_broken_call_is_not_run(d, way, strict, rest):
    d.write(OPENING + rest)
    assert await run_by(way, d, strict) == []


@EVERY_WAY
async def test_a_call_that_is_cut_at_any_token_is_not_run_unchecked(d, way):
    ids = d.encode(calls(BAD))
    for count in range(len(ids) - 12, len(ids)):
        d.write("").outputs = [ids[:count]]
        assert await run_by(way, d, strict=True) == []


@GENERATING
@pytest.mark.parametrize("last", ["b", 7], ids=["sound", "against the schema"])
async def test_a_call_that_lost_its_grammar_is_run_only_if_the_answer_passes(way, last):
    async with deploy(decode=2) as d:
        arguments = {"tags": [NOTE, last]}
        script = d.write(calls(arguments), before_step=fail_at(40, wire.OUTCOME_FAILED), pause=0.002)
        assert await run_by(way, d, strict=False, forced=True) == [arguments] * (last == "b")
        assert not script.decodes[1].grammar


async def test_token_ids_come_whole_beside_held_calls(d):
    ids = d.write(calls(GOOD, OTHER), pause=0.001).outputs[0]
    reply = await d.chat(tools=chat_tools(True), stream=True, return_token_ids=True, logprobs=True)
    chunks = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")]
    assert [id for chunk in chunks for one in chunk["choices"] for id in one.get("token_ids", ())] == ids
    assert reply.summary[2:] == ([("tag", GOOD), ("tag", OTHER)], ["tool_calls"])
    assert len(reply.choices[0].logprobs) == len(ids)


@pytest.mark.parametrize(
    ("rest", "complete"),
    [
        ('{"input": "rm -r /tmp/', False),
        ('{"input": "echo "a" b"}}\n</tool_call>' + END, False),
        ('{"input": "a\nb"}}\n</tool_call>' + END, True),
    ],
    ids=["cut", "ended early by a quote", "with a raw newline"],
)
async def test_a_custom_call_is_done_only_with_all_of_its_input(d, gpt, rest, complete):
    d.write(OPENING + rest)
    asked = {"tools": [{"type": "custom", "name": "tag"}], "stream": True}
    events = [event async for event in await gpt.responses.create(model=MODEL, input="Hello", **asked)]
    assert any(event.type.endswith(".done") for event in events) == complete
    assert (await respond(d, **asked))["status"] == ("completed" if complete else "incomplete")


async def final_message(client, stream, body):
    if not stream:
        return await client.messages.create(**body)
    async with client.messages.stream(**body) as events:
        return await events.get_final_message()


async def test_a_broken_schema_is_a_stop_reason_of_messages_and_is_generated_once(d, stream):
    script = d.write(calls(BAD))
    async with anthropic.AsyncAnthropic(base_url=d.url, api_key="none") as client:
        message = await final_message(client, stream, messages_body(True))
    assert (message.stop_reason, len(script.decodes)) == ("schema_enforcement_failed", 1)
    await message_events(d, **messages_body(True))


async def test_the_sdks_do_not_retry_what_would_only_repeat(d):
    script = d.write(calls(BAD))
    async with openai.AsyncOpenAI(base_url=f"{d.url}/v1", api_key="none") as client:
        with pytest.raises(openai.InternalServerError, match="uniqueItems"):
            await client.chat.completions.create(model=MODEL, messages=HELLO, tools=chat_tools(True))
    assert len(script.decodes) == 1
    tools = [{"type": "function", "name": "tag", "parameters": SCHEMA, "strict": True}]
    assert (await respond(d, tools=tools, stream=True))["error"]["code"] == "invalid_prompt"

    script = d.write(f"No.{END}")
    async with anthropic.AsyncAnthropic(base_url=d.url, api_key="none") as client:
        with pytest.raises(anthropic.InternalServerError, match="forced call"):
            await client.messages.create(**messages_body(False, tool_choice={"type": "any"}))
    assert len(script.decodes) == 1


@pytest.mark.parametrize("ending", ["", END], ids=["token limit", "end token"])
async def test_a_cut_call_in_a_whole_message_is_its_raw_text(d, claude, ending):
    d.write(OPENING + '{"tags": ["a", "b' + ending)
    message = await claude.messages.create(**messages_body(False))
    assert (message.content[0].input, message.stop_reason) == (
        {"raw_arguments": '{"tags": ["a", "b'},
        "max_tokens",
    )


async def test_a_stream_does_not_ask_for_a_call_that_the_sdk_would_complete(d, claude):
    d.write(OPENING + '{"tags": ["a"\n</tool_call>' + END)
    assert (await final_message(claude, True, messages_body(False))).stop_reason == "max_tokens"
    await message_events(d, **messages_body(False))


async def test_messages_tells_a_full_context_from_the_requests_own_limit(stream):
    async with (
        deploy(engine={"context_length": 60}) as d,
        anthropic.AsyncAnthropic(base_url=d.url, api_key="none") as client,
    ):
        d.write("word " * 100 + END)
        for most, reason in {5: "max_tokens", 500: "model_context_window_exceeded"}.items():
            body = {"model": MODEL, "messages": HELLO, "max_tokens": most}
            assert (await final_message(client, stream, body)).stop_reason == reason
