"""One request on each API: it is noticed, found by its caller's id, kept without keys, and sent again."""

import asyncio
import json
import logging
from types import SimpleNamespace

import grpc
import openai
import pytest

from support.captures import TIDE_SCHEMA, TIDE_TOOLS, pasted, run, saved
from support.deployment import HELLO, MODEL, deploy, until
from support.processes import free_port
from support.rpc import ask, read_all
from support.seeing import CHAT, SEEING, body, picture
from support.syntaxes import hermes
from support.turns import END
from thinkrelay.proto import api_pb2_grpc
from thinkrelay.router.records import log_lines
from thinkrelay.router.records.captures import CaptureConfig, without_keys

KEY, THOUGHT = "the-routers-key", "<think>\nHm.\n</think>\n\n"
AS_TEXT = f'{THOUGHT}```json\n{{"name": "get_tide", "arguments": {{"port": "Brest"}}}}\n```{END}'
AS_CALL = THOUGHT + hermes("get_tide", {"port": "Brest"}, 0) + END
MCP = {"type": "mcp", "server_label": "m", "authorization": "key-1", "headers": {"X-Key": "key-2"}}
MCP["server_url"] = "https://example.com/key-6/mcp"
BODIES = {
    "chat/completions": {"messages": HELLO, "tools": TIDE_TOOLS, "stream": True, "api_key": "key-3"}
    | {"stream_options": {"include_usage": True}, "cache_salt": "key-4"},
    "responses": {"input": "Hello", "tools": [{"type": "function", **TIDE_TOOLS[0]["function"]}, MCP]},
    "messages": {"messages": HELLO, "tools": [{"name": "get_tide", "input_schema": TIDE_SCHEMA}]}
    | {"max_tokens": 200, "stream": True},
}


@pytest.fixture(scope="module")
async def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures")
    async with deploy(captures=CaptureConfig(folder), keeps_requests=True, api_keys=(KEY,)) as live:
        live.folder = folder
        yield live


async def send(live, api, caller_id, **fields):
    headers = {"x-request-id": caller_id, "authorization": f"Bearer {KEY}"}
    if api != "grpc":
        asked = {"model": MODEL, **BODIES.get(api, {}), **fields}
        async with live.http.post(f"{live.url}/v1/{api}?key=key-5", json=asked, headers=headers) as response:
            await response.read()
            return response.headers["X-Request-Id"]
    async with grpc.aio.insecure_channel(live.grpc_address) as channel:
        request = ask(tools=[{"name": "get_tide", "parameters_json": json.dumps(TIDE_SCHEMA)}])
        call = api_pb2_grpc.ChatServiceStub(channel).Chat(request, metadata=tuple(headers.items()))
        return (await read_all(call))[0].request_id


async def capture_of(live, request_id):
    await until(lambda: list(live.folder.glob(f"*{request_id}*")))
    return next(live.folder.glob(f"*{request_id}*"))


async def resend(*arguments):
    result = await asyncio.to_thread(run, "replay", "--json", *arguments)
    return result.exit_code, json.loads(result.stdout.splitlines()[0])


@pytest.mark.parametrize("api", [*BODIES, "grpc"])
async def test_a_lost_call_is_kept_found_and_sent_again(live, api):
    live.write(AS_TEXT)
    file = await capture_of(live, await send(live, api, f"run/{api}"))
    kept, prompt = json.loads(file.read_text()), live.script.prefills[-1].prompt
    assert (kept["suspicious"], kept["request"]["caller_id"]) == (["call_as_text"], f"run/{api}")
    assert kept["prompt"] == live.model.decode(prompt)
    assert KEY not in file.read_text() and "key-" not in file.read_text()
    found = run("explain", live.folder, "--request-id", f"run/{api}", "--json")
    assert json.loads(found.stdout)["request"] == {
        **kept["request"],
        "time": kept["request"]["time"][:-6] + "Z",
    }

    again = (file, "--send", live.grpc_address if api == "grpc" else live.url)
    status, report = await resend(*again, "--api-key", KEY)
    assert (status, report["verdict"], report["suspicious"]) == (0, "same", ["call_as_text"])
    assert live.script.prefills[-1].prompt == prompt
    live.write(AS_CALL)
    status, report = await resend(*again, "--api-key", KEY)
    assert (status, report["suspicious"]) == (1, [])
    changed = {change["field"]: change["now"] for change in report["changes"]}
    assert changed == {
        "content": "",
        "calls[0]": 'get_tide({"port": "Brest"})',
        "finish_reason": "tool_calls",
    }
    status, report = await resend(*again)
    assert (status, report["verdict"]) == (2, "failed") and "key" in report["problem"]


CUT = THOUGHT + '<tool_call>\n{"name": "get_tide", "arguments": {"days": 2, "port": "Bre' + END
CUSTOM = {"tools": [{"type": "custom", "name": "patch"}]}


@pytest.mark.parametrize(
    ("api", "output", "fields"),
    [
        *((api, output, {}) for api in BODIES for output in (CUT, AS_CALL.replace('"Brest"', "Brest"))),
        ("messages", AS_TEXT, {"thinking": {"type": "adaptive", "display": "omitted"}}),
        ("responses", THOUGHT + '<tool_call>\n{"name": "patch", "arguments": {"input": "a b' + END, CUSTOM),
    ],
)
async def test_how_an_api_shows_an_odd_answer_is_no_difference(live, api, output, fields):
    live.write(output)
    file = await capture_of(live, await send(live, api, "odd", **fields))
    again = (file, "--send", live.url, "--api-key", KEY)
    status, report = await resend(*again)
    assert (status, report["changes"]) == (0, [])
    live.write(output.replace("2", "3").replace("Brest", "Oslo").replace("a b", "a c"))
    assert (await resend(*again))[0] == 1


async def test_each_choice_of_a_batch_of_completions_is_sent_again(tmp_path):
    async with deploy(captures=CaptureConfig(tmp_path, share=1), keeps_requests=True) as live:
        live.write(f"At noon.{END}")
        await send(live, "completions", "c", prompt=["High tide", "Low tide"], echo=True, stream=True)
        await until(lambda: len(list(tmp_path.glob("*.json"))) == 2)
        files = sorted(tmp_path.glob("*.json"))
        assert [(await resend(file, "--send", live.url))[0] for file in files] == [0, 0]
        live.write(f"At one.{END}")
        _, report = await resend(files[1], "--send", live.url)
    assert report["changes"] == [{"field": "content", "then": "At noon.", "now": "At one."}]


async def test_a_request_that_named_stored_items_is_kept_whole_and_found_by_its_responses_id(live):
    live.write(f"{THOUGHT}Which port?{END}")
    gpt = openai.AsyncOpenAI(base_url=f"{live.url}/v1", api_key=KEY)
    async with gpt:
        first = await gpt.responses.create(model=MODEL, **BODIES["responses"])
        live.write(AS_TEXT)
        named = [{"type": "item_reference", "id": first.output[1].id}, {"role": "user", "content": "Brest"}]
        more = BODIES["responses"] | {"input": named, "previous_response_id": first.id}
        second = await gpt.responses.create(model=MODEL, **more)
    prompt = live.script.prefills[-1].prompt
    await capture_of(live, second._request_id)
    async with deploy() as other:
        script = other.write(AS_TEXT)
        status, _ = await resend(live.folder, "--request-id", second.id, "--send", other.url)
    assert status == 0 and script.prefills[0].prompt == prompt


@pytest.mark.parametrize(
    ("output", "fields", "reason"),
    [
        (THOUGHT + END, {}, "empty_answer"),
        (THOUGHT + END, {"max_tokens": 3}, "thought_cut"),
        pytest.param(
            AS_CALL, {"max_tokens": 3, "tool_choice": "required"}, "forced_call_cut", marks=pytest.mark.slow
        ),
        (f"{THOUGHT}Noon.\n</think>\nOr one.{END}", {}, "leftover_marker"),
        ("<think>\nHm." + END, {"max_tokens": 7}, "thought_never_closed"),
    ],
)
async def test_each_reason_is_counted_and_captured(live, output, fields, reason):
    live.write(output)
    file = await capture_of(live, await send(live, "chat/completions", reason, **fields))
    assert json.loads(file.read_text())["suspicious"] == [reason]
    async with live.http.get(f"{live.url}/metrics") as response:
        assert f'reason="{reason}"}} 1.0' in await response.text()


async def test_a_raw_prompt_loses_no_call_and_a_request_is_kept_only_on_demand(tmp_path):
    async with deploy(captures=CaptureConfig(tmp_path, share=1)) as live:
        live.write(THOUGHT + END)
        await send(live, "completions", "\u202e <b>" + "x" * 500, prompt="Hello")
    (file,) = tmp_path.iterdir()
    kept = json.loads(file.read_text())
    assert (kept["suspicious"], kept["body"], kept["prompt"]) == ([], None, None)
    assert kept["request"]["caller_id"] == "___b_" + "x" * 123
    assert json.loads(run("explain", file, "--json").stdout)["suspicious"] == {}
    status, report = await resend(file, "--send", live.url)
    assert status == 2 and "--capture-requests" in report["problem"]


@pytest.mark.slow
async def test_a_kept_request_brings_its_image_again(tmp_path):
    async def measure(engine, position):
        engine.served[-1].measured(len(engine.served[-1].prompt) + 300)

    async with deploy(SEEING, captures=CaptureConfig(tmp_path), keeps_requests=True) as live:
        script = live.write(f"Hm.\n</think>\n\n{END}", before_prefill=measure)
        await live.chat(**body(CHAT, [picture("red")]))
        await until(lambda: list(tmp_path.glob("*.json")))
        status, report = await resend(tmp_path, "--send", live.url)
    assert (status, report["suspicious"]) == (0, ["empty_answer"])
    assert [image.data for task in script.decodes for image in task.images] == [picture("red")] * 2


async def test_a_server_that_is_not_there_is_named(live):
    live.write(AS_TEXT)
    file = await capture_of(live, await send(live, "responses", "gone"))
    status, report = await resend(file, "--send", f"127.0.0.1:{free_port()}")
    assert status == 2 and "no answer came from http://127.0.0.1" in report["problem"]


async def test_refusals_name_their_field_and_a_flood_of_one_kind_hides_no_other(live, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "thinkrelay")
    monkeypatch.setattr(log_lines, "time", clock := SimpleNamespace(monotonic=lambda: 1e12))
    for number in range(log_lines.MOST_LINES + 3):
        await send(live, "chat/completions", f"try-{number}", temperature="a-private-value")
    await send(live, "chat/completions", "other", model="a-private-value")
    clock.monotonic = lambda: 1e12 + log_lines.PERIOD_SECONDS
    last = await send(live, "messages", "later", top_p="a-private-value")
    *flood, other, later = [record.fields for record in caplog.records if record.msg == "request refused"]
    assert [(one["caller_id"], one["field"]) for one in flood] == [
        (f"try-{number}", "temperature") for number in range(log_lines.MOST_LINES)
    ]
    assert (other["status"], later["field"], later["left_out"], later["request_id"]) == (
        404,
        "top_p",
        3,
        last,
    )
    assert "private" not in json.dumps([*flood, other, later])


async def test_probe_holds_a_users_own_request_to_its_own_tools(live, tmp_path):
    async def findings(file):
        result = await asyncio.to_thread(
            run, "probe", live.url, "--api-key", KEY, "--request", file, "--json"
        )
        requests = json.loads(result.stdout)["requests"]
        assert [request["stream"] for request in requests] == [False, True]
        return {one["check"] for request in requests for one in request["findings"] if one["level"] == "fail"}

    (own := tmp_path / "request.json").write_text(json.dumps(BODIES["chat/completions"] | {"max_tokens": 99}))
    live.write(AS_CALL)
    assert await findings(own) == set() and live.script.decodes[-1].sampling.max_tokens <= 99
    live.write(AS_CALL.replace('"Brest"', "7"))
    assert await findings(own) == {"arguments"}
    live.write(AS_TEXT)
    assert await findings(await capture_of(live, await send(live, "chat/completions", "p"))) == {
        "call_as_text"
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("replay FILE --format qwen9", "unknown format 'qwen9'"),
        ("replay FILE --send 127.0.0.1:1 --strict", "the server parses"),
        ("replay FILE --request-id nobody", "--capture-keep all"),
        ("explain --request-id nobody", "needs a folder"),
        ("probe 127.0.0.1:1 --request FILE", "--capture-requests"),
        ("router --model x --worker 127.0.0.1:1 --capture-requests", "needs --capture DIR"),
    ],
)
def test_a_mistake_is_named(tmp_path, arguments, words):
    file = saved(pasted("qwen3", "Hello."), tmp_path / "capture.json")
    result = run(*arguments.replace("FILE", str(file)).split())
    assert result.exit_code == 2 and words in result.stderr


def test_another_table_reads_the_prompts_tail_for_itself(tmp_path):
    output = ' to=functions.get_tide<|channel|>commentary json<|message|>{"port": "Brest"}'
    file = saved(pasted("qwen3.5", output), tmp_path / "capture.json")
    (table := tmp_path / "mine.toml").write_text('extends = "gpt-oss"\n')
    assert run("replay", file, "--format", table, "--write-cases", tmp_path / "cases").exit_code == 1
    table.unlink()
    case = json.loads(run("explain", tmp_path / "cases" / file.name, "--json").stdout)
    assert (case["answer"]["calls"][0]["name"], case["changes"]) == ("get_tide", [])


@pytest.mark.parametrize("field", ["text", "output_config"])
@pytest.mark.parametrize("kind", ["json_schema", "structural_tag"])
def test_a_property_of_the_answers_format_is_not_taken_for_a_key(field, kind):
    schema = {"type": "json_schema", "json_schema": {"properties": {"password": {"type": "string"}}}}
    form = {"schema": schema["json_schema"]} if kind == "json_schema" else {"format": schema}
    body = {field: {"format": {"type": kind, **form}}}
    assert without_keys(body | {"api_key": "key-1"}) == body
