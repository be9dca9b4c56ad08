"""Every route answers alike whether its work is done on the event loop or in a helper."""

import asyncio
import json
import os
import re
import signal
from unittest import mock

import grpc
import orjson
import psutil
import pytest

from support.deployment import HELLO, MODEL, deploy, until
from support.turns import END, TOOLS
from thinkrelay.model import Model
from thinkrelay.proto import api_pb2 as api
from thinkrelay.proto import api_pb2_grpc as rpc
from thinkrelay.router import pipeline
from thinkrelay.router.api.long_replies import Sliced, pieces
from thinkrelay.router.limits import Limits
from thinkrelay.router.prepare.child import Bounds
from thinkrelay.router.prepare.helpers import Helpers
from thinkrelay.schema.parameter_types import ParameterTypes

CHAT = "/v1/chat/completions"
TOOL = {"type": "function", **TOOLS[0]["function"], "strict": False}
BODIES = [
    (CHAT, {"messages": HELLO, "tools": TOOLS, "n": 2, "logprobs": True, "top_logprobs": 2}),
    (CHAT, {"messages": HELLO, "temperature": "warm"}),
    (CHAT, {"messages": HELLO, "temperature": 9}),
    ("/v1/completions", {"prompt": "Once", "logprobs": 1}),
    ("/v1/messages", {"messages": HELLO, "max_tokens": 9}),
    ("/v1/messages", {"messages": [{"role": "user", "content": "a " * 140_000}], "max_tokens": 9}),
    ("/v1/messages/count_tokens", {"messages": HELLO}),
    ("/v1/responses", {"input": "Hello", "tools": [TOOL], "metadata": {"a": "b"}}),
    ("/v1/responses/input_tokens", {"input": "Hello"}),
    ("/tokenize", {"prompt": "Hello there"}),
    ("/tokenize", {"messages": HELLO}),
    ("/detokenize", {"tokens": [100, 200]}),
]


@pytest.fixture(scope="module")
async def d():
    async with deploy(limits=Limits(body_bytes=2_000_000, open_bytes=3_000_000)) as deployment:
        yield deployment


def in_helpers():
    return mock.patch.object(pipeline, "SHORT_BYTES", 0)


@pytest.mark.parametrize(("path", "body"), BODIES, ids=[path for path, _ in BODIES])
async def test_a_helper_changes_no_http_answer(d, path, body):
    async def answer():
        async with d.http.post(d.url + path, json={"model": MODEL, **body}) as response:
            text = (await response.text()).replace(response.headers["X-Request-Id"], "")
            return response.status, re.sub(r'"(created|created_at|completed_at)":\d+|_[0-9a-f]{24}', "", text)

    d.write(f"Hi{END}")
    usual = await answer()
    with in_helpers():
        assert await answer() == usual
    assert usual[0] in (200, 400)


async def test_a_helper_changes_no_grpc_answer(d):
    asked = api.ChatRequest(
        messages=[api.Message(role=api.ROLE_USER, content="Hello")], whole=True, stop=["x"]
    )

    async def answers(channel):
        parser = rpc.ParserServiceStub(channel)
        prepared = await parser.Prepare(api.PrepareRequest(request=asked))
        steps = [
            api.ParseRequest(parser_state=prepared.parser_state, token_ids=d.encode("Hi")),
            api.ParseRequest(token_ids=d.encode(" there, x"), ending=api.ENDING_STOP),
        ]
        parsed = [one async for one in parser.Parse(iter(steps))]
        return prepared, parsed, [list(one.events) async for one in rpc.ChatServiceStub(channel).Chat(asked)]

    d.write(f"Hi{END}")
    async with grpc.aio.insecure_channel(d.grpc_address) as channel:
        usual = await answers(channel)
        with in_helpers():
            assert await answers(channel) == usual


async def test_the_router_is_not_ready_until_a_helper_is(tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    helpers = Helpers([], preload=gate.read_text)
    helpers.start()
    with mock.patch("thinkrelay.router.server.helpers_for", return_value=helpers):
        async with deploy() as d:
            async with d.http.get(f"{d.url}/readyz") as response:
                assert (response.status, await response.json()) == (503, {"status": "starting"})
            gate.write_text("")
            await until(lambda: d.router.ready)


async def test_large_bodies_that_are_still_arriving_leave_room_for_small_ones(d):
    go_on, held = asyncio.Event(), d.router.admission.bytes
    padded = json.dumps({"messages": HELLO}).encode() + b" " * 1_400_000

    async def body():
        yield padded
        await go_on.wait()

    d.write(f"Hi{END}")
    first = asyncio.ensure_future(d.http.post(d.url + CHAT, data=body()))
    await until(lambda: held.total == len(padded))
    async with d.http.post(d.url + CHAT, data=padded[:1_000_000]) as second:
        assert (second.status, second.headers["Retry-After"]) == (429, "1")
    assert (await d.chat()).status == 200
    go_on.set()
    async with await first as response:
        assert response.status == 200
    await until(lambda: held.total == 0)


async def test_a_long_answer_goes_out_in_chunks(d):
    script = d.write(f"{'word ' * 400}{END}", step_tokens=100)
    reply = await d.chat(n=2, logprobs=True, top_logprobs=20)
    assert reply.headers["Transfer-Encoding"] == "chunked"
    assert [len(choice.logprobs) for choice in reply.choices.values()] == [len(script.outputs[0])] * 2


async def test_the_largest_answer_ends_when_there_is_no_memory_for_all(monkeypatch):
    monkeypatch.setattr("thinkrelay.router.admission.admission.ANSWER_CHECK_SECONDS", 0.01)
    go_on = asyncio.Event()

    async def wait_at_100(engine, position):
        if position == 100:
            await go_on.wait()

    async with deploy(limits=Limits(answer_bytes=50_000)) as d:
        d.write(f"{'word ' * 200}{END}", step_tokens=50, before_step=wait_at_100)
        small = asyncio.create_task(d.chat())
        await until(d.busy)
        assert (await d.chat(n=8)).error["code"] == "answer_too_large"
        go_on.set()
        assert (await small).status == 200


@pytest.mark.parametrize("step", [1, 2, 100])
def test_sliced_json_is_the_same_json_and_is_made_late(step):
    made = []

    def value(array):
        rows = ({"n": made.append(n) or n, "text": "\0]", "inner": array(range(n))} for n in range(5))
        return {"rows": array(rows), "none": array([]), "end": [None]}

    written = pieces(value(lambda items: Sliced(items, step)))
    first = next(written)
    assert not made
    assert first + b"".join(written) == orjson.dumps(value(list))


@pytest.mark.parametrize("numbers", [[10_007], range(8000, 12_000)], ids=["small", "large"])
async def test_a_schemas_types_are_worked_out_by_a_helper(numbers):
    options = [{"const": str(number), "title": f"Item {number}"} for number in numbers]
    schema = {"type": "object", "properties": {"sku": {"$ref": "#/$defs/sku"}}}
    schema["$defs"] = {"sku": {"oneOf": options}}
    tools = [{"type": "function", "function": {"name": "order", "parameters": schema}}]
    call = "<tool_call>\n<function=order>\n<parameter=sku>\n10007\n</parameter>\n</function>\n</tool_call>"
    async with deploy("qwen3.5") as d:
        d.write(f"Hm.\n</think>\n\n{call}{END}")
        with mock.patch.object(ParameterTypes, "of", wraps=ParameterTypes.of) as here:
            assert (await d.chat(tools=tools)).summary[2] == [("order", {"sku": "10007"})]
    assert mock.call(schema) not in here.call_args_list


def offering(*parameters, **more):
    functions = ({"name": f"f{n}", "parameters": one, **more} for n, one in enumerate(parameters))
    return {"messages": HELLO, "tools": [{"type": "function", "function": one} for one in functions]}


FLAT = {"type": "object", "properties": {"sizes": {"type": "array", "items": {"enum": ["S", "M"]}}}}
CHEAP = offering(FLAT)
MAY_BE_COSTLY = {
    "long": {"messages": [{"role": "user", "content": "word " * 1000}]},
    "many messages": {"messages": HELLO * 40},
    "many tools": offering(*[FLAT] * 9),
    "many parameters": offering({"properties": dict.fromkeys(range(200), True)}),
    "nested parameters": offering({"properties": {"order": FLAT}}),
    "a reference": offering({"properties": {"next": {"$ref": "#"}}}),
    "a pattern": offering({"patternProperties": {"^a+$": {}}}),
    "a strict tool": offering(FLAT, strict=True),
    "a forced call": CHEAP | {"tool_choice": "required"},
    "format": {"messages": HELLO, "response_format": {"type": "json_object"}},
    "regex": {"messages": HELLO, "structured_outputs": {"regex": "a+"}},
    "variables": CHEAP | {"chat_template_kwargs": {"times": 10**9}},
}


async def rendered_on_loop(d, body):
    await ask_tokenize(d, MAY_BE_COSTLY["long"])  # A helper that is there already has no mock in it.
    with mock.patch.object(Model, "render", autospec=True, side_effect=Model.render) as here:
        await ask_tokenize(d, body)
    return here.called


async def ask_tokenize(d, body):
    """Its keywords are spelled with escapes, so only decoding shows what the body holds."""
    data = json.dumps(body).replace("$ref", "\\u0024ref")
    async with d.http.post(f"{d.url}/tokenize", data=data) as response:
        assert response.status == 200, await response.text()


@pytest.mark.parametrize("body", MAY_BE_COSTLY.values(), ids=MAY_BE_COSTLY)
async def test_only_what_is_sure_to_be_cheap_is_rendered_on_the_loop(d, body):
    assert await rendered_on_loop(d, CHEAP) and not await rendered_on_loop(d, body)


async def test_with_a_quick_tokenizer_a_longer_body_is_rendered_on_the_loop(d, monkeypatch):
    await ask_tokenize(d, MAY_BE_COSTLY["long"])
    monkeypatch.setattr(d.router.models, "tokenize_quickly", True)
    assert await rendered_on_loop(d, MAY_BE_COSTLY["long"])
    assert not await rendered_on_loop(d, {"messages": [{"role": "user", "content": "word " * 4000}]})
    for words, on_loop in [(100, True), (1000, False)]:  # A raw prompt is always tokenized the slow way.
        with mock.patch.object(Model, "encode", autospec=True, side_effect=Model.encode) as here:
            await ask_tokenize(d, {"prompt": "word " * words})
        assert here.called == on_loop


async def test_a_vendors_code_never_runs_on_the_loop(d, monkeypatch):
    monkeypatch.setattr(d.router.models.find("").model, "checkpoint_code", mock.Mock())
    assert not await rendered_on_loop(d, CHEAP)


async def test_a_frozen_fork_server_shows_in_readiness_and_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr("thinkrelay.router.prepare.helpers.FROZEN_SECONDS", 0.5)
    helpers = Helpers([], preload=int)
    helpers.start()
    with mock.patch("thinkrelay.router.server.helpers_for", return_value=helpers):
        async with deploy() as d:
            await until(lambda: d.router.ready)
            frozen = await helpers.run(os.getppid, Bounds(60, 2**28))
            os.killpg(frozen, signal.SIGSTOP)
            waiting = asyncio.create_task(helpers.run(os.getppid, Bounds(60, 2**28)))
            await until(lambda: not d.router.ready)
            assert await waiting != frozen and not psutil.pid_exists(frozen)
            await until(lambda: d.router.ready)
