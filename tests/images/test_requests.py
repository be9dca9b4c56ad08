"""Images on their way from each API to both workers, and what the router makes of their length."""

import hashlib
import json

import pytest

from support.agent_apis import last_prompt, message_events, post
from support.collector import collecting
from support.deployment import deploy, until
from support.scripted import ScriptedEngine, fail_at
from support.seeing import APIS, CHAT, MESSAGES, PAD, RESPONSES, SEEING, body, data_url, picture
from support.tools import go_turn
from support.turns import END, TOOLS
from thinkrelay.client import AsyncClient, InvalidRequest
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.prepare.image_fetch import ImageOptions
from thinkrelay.router.records.captures import CaptureConfig
from thinkrelay.telemetry.environment import tracer_from_environment

RED, BLUE = picture("red"), picture("blue")
SHOWN = f"<|vision_start|>{PAD}<|vision_end|>"
NOTE = "[image left out: this model reads only text]"
ANSWER = f"Hm.\n</think>\n\nOne is red, and the other one is blue.{END}"
ADDED = 300  # The engines make each image so much longer.
BLIND = {"features": [wire.FEATURE_MIN_TOKENS]}


def write(d, output=ANSWER, **settings):
    async def measure(engine, position):
        task = engine.served[-1]
        task.measured(len(task.prompt) + ADDED * len(task.images))

    return d.write(output, before_prefill=measure, **settings)


def files(task):
    return [image.data for image in task.images]


async def test_every_api_gives_both_workers_the_same_prompt_and_files(d):
    script = write(d)
    asked, result = ["See", RED, f"not {PAD}"], ["Shot", BLUE]
    for api in APIS:
        _, answer = await post(d, api, **body(api, asked, result))
        usage = answer["usage"]
        assert (
            usage.get("prompt_tokens", usage.get("input_tokens"))
            == len(script.decodes[-1].prompt) + 2 * ADDED
        )
    async with AsyncClient(d.grpc_address) as client:
        messages = body(CHAT, asked, result)["messages"]
        messages[0]["content"][1] = {"image": RED}
        answer, prepared = await client.chat(messages), await client.prepare(messages)

    assert f"See{SHOWN}not {PAD}" in last_prompt(d) and f"Shot{SHOWN}\n</tool_response>" in last_prompt(d)
    assert answer.usage.prompt_tokens == len(prepared.prompt_ids) + 2 * ADDED
    assert prepared.prompt_ids.count(prepared.image_placeholder_id) == 2
    assert len(script.prefills) == len(script.decodes) == 4
    for task in [*script.prefills, *script.decodes]:
        assert (list(task.prompt), files(task)) == (prepared.prompt_ids, [RED, BLUE])
    assert [(one.data, one.digest) for one in prepared.images] == [
        (one.data, one.digest) for one in task.images
    ]
    assert task.images[0].digest == hashlib.sha256(RED).digest()


async def test_the_go_bindings_send_a_file(d):
    script = write(d)
    parts = [{"image": data_url(RED).split(",")[1]}, {"text": "?"}]
    await go_turn(d, {"messages": [{"role": "ROLE_USER", "content": "See", "parts": parts}]})
    assert files(script.decodes[0]) == [RED] and f"See{SHOWN}?" in last_prompt(d)


async def test_files_follow_their_placeholders_when_results_are_put_in_order(d):
    script = write(d)
    ask, calls, result = body(CHAT, ["Look"], [RED])["messages"]
    calls["tool_calls"].insert(0, {"id": "first", "function": {"name": "look"}})
    other = body(CHAT, ["Look"], [BLUE])["messages"][2] | {"tool_call_id": "first"}
    await d.chat(messages=[ask, calls, result, other])
    assert files(script.decodes[0]) == [BLUE, RED]


async def test_a_body_that_takes_a_helper_to_decode_keeps_its_images(d):
    script, large = write(d), picture(None, size=(400, 400))
    assert (await d.chat(**body(CHAT, [large, "or"], [RED]))).status == 200
    assert files(script.decodes[0]) == [large, RED] and f"{SHOWN}or" in last_prompt(d)


async def test_a_resumed_stream_takes_its_images_along_and_counts_them_once(d):
    script = write(d, before_step=fail_at(8, wire.OUTCOME_FAILED), cached_tokens=ADDED)
    reply = await d.chat(**body(CHAT, [RED, BLUE]), stream=True)
    assert reply.summary[1] == "One is red, and the other one is blue."
    assert [files(task) for task in [*script.prefills, *script.decodes]] == [[RED, BLUE]] * 4
    assert reply.usage["prompt_tokens"] == len(script.prefills[0].prompt) + 2 * ADDED
    assert reply.usage["prompt_tokens_details"]["cached_tokens"] == ADDED


async def test_a_stored_response_keeps_its_image_for_the_next_turn(d):
    script = write(d)
    _, first = await post(d, RESPONSES, **body(RESPONSES, [RED]))
    await post(d, RESPONSES, previous_response_id=first["id"], **body(RESPONSES, [BLUE]))
    assert files(script.decodes[1]) == [RED, BLUE]


async def test_counting_routes_agree_with_usage(d):
    script = write(d)
    start = (await message_events(d, **body(MESSAGES, [RED, "?"])))[0]
    ids = list(script.prefills[0].prompt)
    assert start["message"]["usage"]["input_tokens"] == len(ids) + ADDED
    for api, route in ((MESSAGES, "count_tokens"), (RESPONSES, "input_tokens")):
        assert (await post(d, f"{api}/{route}", **body(api, [RED, "?"])))[1]["input_tokens"] == len(
            ids
        ) + ADDED
    assert [task.sampling.max_tokens for task in script.decodes[1:]] == [1, 1]
    assert (await post(d, "/tokenize", **body(CHAT, [RED, "?"])))[1]["tokens"] == ids

    forced = {
        "tools": [TOOLS[0]["function"] | {"type": "function", "strict": True}],
        "tool_choice": "required",
    }
    script = write(d, END)
    _, counted = await post(d, f"{RESPONSES}/input_tokens", **body(RESPONSES, [RED]), **forced)
    assert counted["input_tokens"] == len(script.prefills[0].prompt) + ADDED


async def test_images_use_up_the_context():
    async with deploy(SEEING, engine={"context_length": 2 * ADDED}) as d:
        script = write(d, "word " * 2 * ADDED)
        reply = await d.chat(**body(CHAT, [RED]))
        assert (reply.usage["total_tokens"], reply.summary[3]) == (2 * ADDED, ["length"])

        refused = await d.chat(**body(CHAT, [RED, BLUE]), stream=True)
        length = len(script.prefills[1].prompt) + 2 * ADDED
        assert (refused.status, refused.error["code"]) == (400, "context_length_exceeded")
        assert f"{length} tokens" in refused.error["message"] and len(script.decodes) == 1
        _, counted = await post(d, f"{MESSAGES}/count_tokens", **body(MESSAGES, [RED, BLUE]))
        assert counted["input_tokens"] == length
        await until(lambda: not any(worker.active for worker in d.fleet.workers.values()))


async def test_only_users_and_tools_show_images(d):
    for api in APIS:
        ((key, [turn]),) = body(api, [RED]).items()
        for role in ("system", "assistant"):
            status, answer = await post(d, api, **{key: [turn | {"role": role}, turn]})
            assert status == 400 and f"{key}[0].content[0]: only a user's" in answer["error"]["message"]
    by_id = {"role": "user", "content": [{"type": "input_image", "file_id": "file-1"}]}
    assert "stores no files" in (await post(d, RESPONSES, input=[by_id]))[1]["error"]["message"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"family": "qwen3"}, "template"), ({"family": SEEING, "engine": BLIND}, "workers")],
)
async def test_an_unseen_image_is_a_note_in_a_result_and_a_refusal_from_a_user(settings, cause):
    async with deploy(**settings) as d:
        script = d.write(ANSWER)
        for api in APIS:
            assert (await post(d, api, **body(api, ["Look"], ["Shot", b"broken", "taken"])))[0] == 200
            assert f"Shot\n{NOTE}\ntaken" in last_prompt(d)
            status, answer = await post(d, api, **body(api, ["Look", RED]))
            message = answer["error"]["message"]
            assert status == 400 and "[0].content[1]: " in message
            assert cause in message and "--note-unseen-images" in message
        async with AsyncClient(d.grpc_address) as client:
            with pytest.raises(InvalidRequest, match="--note-unseen-images") as raised:
                await client.chat(body(CHAT, ["Look", RED])["messages"])
            assert raised.value.field == "messages[0].parts[1]"

        await d.add_router(images=ImageOptions(notes_unseen=True))
        for api in APIS:
            assert (await post(d, api, **body(api, ["Look", RED])))[0] == 200
            assert f"user\nLook\n{NOTE}{END}" in last_prompt(d)
        _, counted = await post(d, f"{MESSAGES}/count_tokens", **body(MESSAGES, ["Look", RED]))
        assert counted["input_tokens"] == len(script.decodes[-1].prompt) and len(script.decodes) == 6
        assert not any(task.images for task in script.decodes)


async def test_images_go_only_to_workers_that_take_them_and_each_is_its_own_conversation():
    async with deploy(SEEING, prefill=0, decode=0) as d:
        blind = [d.add_shim(role, engine=ScriptedEngine(d, **BLIND)) for role in ("prefill", "decode")]
        seeing = [d.add_shim("prefill") for _ in range(4)]
        d.add_shim("decode")
        await d.add_router()
        write(d)
        pictures = [picture((shade, 0, 0), size=(512, 512)) for shade in range(16)]
        for file in pictures * 2:
            assert (await d.chat(**body(CHAT, [file, "What is this?"]))).status == 200
        assert not any(shim.engine.served for shim in blind)
        homes = [{task.images[0].digest for task in shim.engine.served} for shim in seeing]
        assert sum(map(len, homes)) == len(pictures) and sum(map(bool, homes)) > 1


@pytest.mark.slow
async def test_captures_and_traces_hold_only_a_hash_and_a_size(tmp_path, monkeypatch):
    async with collecting() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.http_url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
        with tracer_from_environment("router") as tracer:
            async with deploy(SEEING, tracer=tracer, captures=CaptureConfig(tmp_path, share=1)) as d:
                write(d)
                await d.chat(**body(CHAT, [RED]))
                await until(lambda: any(span.name == "thinkrelay.parse" for span in collector.spans()))
        spans, digest = collector.spans(), hashlib.sha256(RED).hexdigest()
    [capture] = [file.read_text() for file in tmp_path.rglob("*.json")]
    shown = {"sha256": digest, "bytes": len(RED), "media_type": "image/png", "width": 32, "height": 32}
    assert json.loads(capture)["request"]["images"] == [shown]
    assert f"sha256:{digest} {len(RED)}" in repr(spans)
    assert data_url(RED)[30:60] not in capture + repr(spans)
