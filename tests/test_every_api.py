"""One table of turns gives the same prompt and the same result through every way in."""

import asyncio
import contextlib
import json
from dataclasses import dataclass, field, replace
from functools import partial

import anthropic
import openai
import pytest

from support.deployment import HELLO, MODEL, deploy
from support.rpc import HI
from support.scripted import fail_at
from support.tools import go_turn
from support.turns import END, SCHEMA, TOOLS, call
from thinkrelay.client import AsyncClient, Client, ThinkRelayError
from thinkrelay.proto import api_pb2 as api
from thinkrelay.proto import relay_pb2 as wire

MAX_TOKENS = 200


@dataclass
class Result:
    reasoning: str = ""
    content: str = ""
    calls: list = field(default_factory=list)  # each a name and its arguments' text
    ending: str = "stop"  # or "tool_calls", "length" or "error"


@dataclass
class Turn:
    output: str  # what the model writes
    result: Result
    family: str = "qwen3"
    thinking_off: bool = False
    fails_after: str | None = None  # the start of the output, after which workers fail
    failures: int = 10**6


def note(text):
    return ["note", json.dumps({"text": text}, ensure_ascii=False)]


THINK = "<think>\nIt is 3 °C.\n</think>\n\n"
TURNS = {
    "a thought": Turn(f"{THINK}Wear a 🧥.{END}", Result("It is 3 °C.", "Wear a 🧥.")),
    "parallel calls": Turn(
        f"{THINK}{call('a')}\n{call('é')}{END}",
        Result("It is 3 °C.", "", [note("a"), note("é")], "tool_calls"),
    ),
    "text around calls": Turn(
        f"{THINK}One,{call('a')}two,{call('b')}three.{END}",
        Result("It is 3 °C.", "One,two,three.", [note("a"), note("b")], "tool_calls"),
    ),
    "a cut call": Turn(
        THINK + call("a long note").partition(" note")[0],
        Result("It is 3 °C.", "", [["note", '{"text": "a long']], "length"),
    ),
    # Its template opens a thought whatever the switch says, and the prompt decides.
    "GLM-5.3 with thinking switched off": Turn(
        "Still thinking.</think>Noted.<tool_call>note<arg_key>text</arg_key><arg_value>a</arg_value>"
        "</tool_call><|observation|>",
        Result("Still thinking.", "Noted.", [note("a")], "tool_calls"),
        family="glm-5.3",
        thinking_off=True,
    ),
    "a worker error mid-stream": Turn(
        f"{THINK}Wear a coat.{END}",
        Result("It is 3 °C.", "Wear a", [], "error"),
        fails_after=f"{THINK}Wear a",
    ),
    "a worker error that the stream survives": Turn(
        f"{THINK}Wear a coat.{END}",
        Result("It is 3 °C.", "Wear a coat."),
        fails_after="<think>\nIt",
        failures=1,
    ),
}


async def chat_completions(d, turn, stream):
    switch = {"reasoning_effort": "none"} if turn.thinking_off else {}
    reply = await d.chat(tools=TOOLS, max_tokens=MAX_TOKENS, stream=stream, **switch)
    if not reply.choices:
        return Result(ending="error")
    choice = reply.choices[0]
    (ending,) = choice.finish_reasons + ["error"] * bool(reply.error)
    return Result(choice.reasoning, choice.content, choice.calls, ending)


async def responses(d, turn, stream):
    asked = {"model": MODEL, "input": "Hello", "max_output_tokens": MAX_TOKENS, "stream": stream}
    asked |= {"tools": [{"type": "function", "name": "note", "parameters": SCHEMA}]}
    asked |= {"reasoning": {"effort": "none"}} if turn.thinking_off else {}
    async with openai.AsyncOpenAI(base_url=f"{d.url}/v1", api_key="none", max_retries=0) as client:
        try:
            response = await client.responses.create(**asked)
        except openai.APIStatusError:
            return Result(ending="error")
        if stream:
            response = [event async for event in response][-1].response
    calls = [[item.name, item.arguments] for item in response.output if item.type == "function_call"]
    thought = "".join(
        part.text for item in response.output if item.type == "reasoning" for part in item.content
    )
    endings = {"completed": "tool_calls" if calls else "stop", "incomplete": "length", "failed": "error"}
    return Result(thought, response.output_text, calls, endings[response.status])


async def messages(d, turn, stream):
    asked = {"model": MODEL, "messages": HELLO, "max_tokens": MAX_TOKENS, "stream": stream}
    asked |= {"tools": [{"name": "note", "input_schema": SCHEMA}]}
    asked |= {"thinking": {"type": "disabled"}} if turn.thinking_off else {}
    endings = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}
    result = Result(ending=None)

    def add(part):
        result.reasoning += getattr(part, "thinking", "")
        result.content += getattr(part, "text", "")
        if getattr(part, "type", "") == "tool_use":
            result.calls.append([part.name, "" if stream else json.dumps(part.input, ensure_ascii=False)])
        elif hasattr(part, "partial_json"):
            result.calls[-1][1] += part.partial_json
        elif getattr(part, "stop_reason", None):
            result.ending = endings[part.stop_reason]

    async with anthropic.AsyncAnthropic(base_url=d.url, api_key="none", max_retries=0) as client:
        try:
            answer = await client.messages.create(**asked)
            if stream:
                async for event in answer:
                    add(getattr(event, "content_block", None) or getattr(event, "delta", None))
            else:
                for part in (*answer.content, answer):
                    add(part)
        except anthropic.APIStatusError:
            result.ending = "error"
    return result


def python_options(turn):
    return {"tools": TOOLS, "max_tokens": MAX_TOKENS, "thinking": False if turn.thinking_off else None}


async def python_result(answer):
    try:
        choice = (await answer).message
    except ThinkRelayError as error:
        choice = replace(error.partial.message, finish_reason=error.partial.message.finish_reason or "error")
    calls = [[made.name, made.arguments] for made in choice.tool_calls]
    return Result(choice.reasoning, choice.content, calls, choice.finish_reason)


async def python_asyncio(d, turn, stream):
    async with AsyncClient(d.grpc_address) as client:
        options = python_options(turn)
        return await python_result(
            client.stream(HELLO, **options).answer() if stream else client.chat(HELLO, **options)
        )


async def python_blocking(d, turn, stream):
    def ask():
        with Client(d.grpc_address) as client:
            options = python_options(turn)
            return client.stream(HELLO, **options).answer() if stream else client.chat(HELLO, **options)

    return await python_result(asyncio.to_thread(ask))


def from_own_engine(d, turn):
    """The tokens that a program would get from an engine that it dials itself, and how they end."""
    if turn.result.ending == "error":
        return d.encode(turn.fails_after), "error"
    return d.encode(turn.output), "length" if turn.result.ending == "length" else "stop"


async def prepare_and_parse(d, turn, stream):
    async def parse():
        ids, ending = from_own_engine(d, turn)
        async with client.parser(prepared) as parser:
            for step in [[id] for id in ids] if stream else [ids]:
                await parser.feed(step)
            if ending != "error":
                await parser.finish(cut=ending == "length")
        return parser.answer()

    async with AsyncClient(d.grpc_address) as client:
        prepared = await client.prepare(HELLO, **python_options(turn))
        assert prepared.prompt_ids == await prompt_of_chat_completions(d, turn)
        return await python_result(parse())


async def go(d, turn, stream, parse=False):
    request = {"messages": HI, "tools": [{"name": "note", "parameters_json": json.dumps(SCHEMA)}]}
    request |= {"sampling": {"max_tokens": MAX_TOKENS}} | ({"thinking": False} if turn.thinking_off else {})
    ids, ending = from_own_engine(d, turn)
    way = "parse" if parse else "stream" if stream else "chat"
    told = await go_turn(d, request, way=way, tokens=json.dumps(ids), ending=ending)
    (choice,) = (told["Answer"] or told["Error"]["Partial"])["Choices"]
    calls = [[made["Name"], made["Arguments"]] for made in choice["ToolCalls"] or ()]
    reason = api.FinishReason.Name(choice["FinishReason"]).removeprefix("FINISH_REASON_").lower()
    assert bool(told["Error"]) == (reason == "unspecified")
    return Result(choice["Reasoning"], choice["Content"], calls, "error" if told["Error"] else reason)


async def prompt_of_chat_completions(d, turn):
    script = d.write("Hi")
    await chat_completions(d, turn, stream=False)
    return list(script.prefills[0].prompt)


ANSWERING = (chat_completions, responses, messages, python_blocking, python_asyncio, go)
WAYS = {
    f"{way.__name__} {'streamed' if stream else 'whole'}": partial(way, stream=stream)
    for way in (*ANSWERING, prepare_and_parse)
    for stream in (True, False)
} | {"go prepare_and_parse": partial(go, stream=True, parse=True)}


@pytest.fixture(scope="module")
async def deployments():
    async with contextlib.AsyncExitStack() as stack:
        families = {turn.family for turn in TURNS.values()}
        yield {family: await stack.enter_async_context(deploy(family)) for family in families}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", TURNS)
async def test_the_same_turn_gives_the_same_result(deployments, name, way):
    turn = TURNS[name]
    d, wanted = deployments[turn.family], turn.result
    prompt = await prompt_of_chat_completions(d, turn)
    failure = turn.fails_after and fail_at(
        len(d.encode(turn.fails_after)), wire.OUTCOME_FAILED, turn.failures
    )
    script = d.write(turn.output, before_step=failure)

    result = await WAYS[way](d, turn)

    if "parse" not in way:
        assert list(script.prefills[0].prompt) == prompt
        if wanted.ending == "error" and "whole" in way:
            wanted = Result(ending="error")
    if wanted.ending == "length" and way == "messages whole":  # whose `input` is an object, not text
        wanted = replace(wanted, calls=[["note", json.dumps({"raw_arguments": wanted.calls[0][1]})]])
    assert result == wanted
