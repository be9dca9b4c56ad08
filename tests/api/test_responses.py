"""The Responses API."""

import asyncio
import json
from dataclasses import replace

import openai
import pytest

from support.agent_apis import called, item_text, last_prompt, post, respond, write_all_but_the_end
from support.deployment import MODEL, deploy
from support.scripted import fail_at
from support.turns import END, NOTE, SCHEMA, THOUGHT, call, turn
from thinkrelay.router.api import sse

NOTE_TOOL = {"type": "function", "name": "note", "parameters": SCHEMA, "strict": False}
PATCH_TOOL = {
    "type": "custom",
    "name": "apply_patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: begin hunk+"},
}
SPACE = {"type": "namespace", "name": "crm", "description": "Customers.", "tools": [NOTE_TOOL, PATCH_TOOL]}
ASK = {"role": "user", "content": "Hello"}
SEALED = ["reasoning.encrypted_content"]


def outline(response):
    return [(item["type"], item_text(item).strip(), item["status"]) for item in response["output"]]


def result(call_id, output="done"):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


async def test_items_come_in_the_order_that_the_model_wrote_them(d, stream):
    script = d.write(
        f"<think>\nHm é.\n</think>\n\nFirst.\n{call('a')}\n{call('b')}\nLast.{END}", cached_tokens=5
    )
    response = await respond(d, tools=[NOTE_TOOL], stream=stream)
    assert outline(response) == [
        ("reasoning", "Hm é.", "completed"),
        ("message", "First.", "completed"),
        ("function_call", '{"text": "a"}', "completed"),
        ("function_call", '{"text": "b"}', "completed"),
        ("message", "Last.", "completed"),
    ]
    assert len({item["id"] for item in response["output"]}) == 5
    assert (response["status"], response["tools"]) == ("completed", [NOTE_TOOL])
    prompt, written = len(script.decodes[0].prompt), len(script.outputs[0])
    assert response["usage"] == {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": 5, "cache_write_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": len(d.encode("<think>\nHm é.\n</think>"))},
        "total_tokens": prompt + written,
    }


async def test_the_sdk_rebuilds_a_stream_and_its_items_go_back_as_history(d, gpt):
    released = write_all_but_the_end(d, turn())
    async with gpt.responses.stream(model=MODEL, input=[ASK], tools=[NOTE_TOOL]) as events:
        snapshots = []
        async for event in events:
            if event.type == "response.function_call_arguments.delta":
                snapshots.append(event.snapshot)
                released.set()
        response = await events.get_final_response()
    thought, use = response.output
    assert thought.content[0].text == THOUGHT
    assert len(snapshots) > 1 and json.loads(snapshots[-1]) == json.loads(use.arguments) == {"text": NOTE}
    d.write(f"Noted.{END}")
    history = [ASK, *response.output, result(use.call_id)]
    assert (await gpt.responses.create(model=MODEL, input=history, tools=[NOTE_TOOL])).output_text == "Noted."
    assert f"{turn()}\n<|im_start|>user\n<tool_response>\ndone" in last_prompt(d)


@pytest.mark.parametrize("kept", ["content", "encrypted_content"])
async def test_reasoning_survives_in_either_of_its_fields(d, stream, kept):
    d.write(turn("Été."))
    thought, use = (await respond(d, tools=[NOTE_TOOL], store=False, include=SEALED, stream=stream))["output"]
    await respond(d, input=[ASK, {"type": "reasoning", kept: thought[kept]}, use, result(use["call_id"])])
    assert turn("Été.") in last_prompt(d)


async def test_of_another_providers_reasoning_the_summary_is_used(d):
    d.write(f"Hi{END}")
    summary = [{"type": "summary_text", "text": "In short."}]
    use = {"type": "function_call", "call_id": "c", "name": "note", "arguments": '{"text": "cut'}
    thought = {"type": "reasoning", "encrypted_content": "gAAAAB", "summary": summary}
    await respond(d, input=[ASK, thought, use, result("c")])
    assert "<think>\nIn short.\n</think>" in last_prompt(d)


async def test_custom_and_namespace_tools_keep_their_shape_both_ways(d, stream):
    patch = '*** Begin\n+print("é\\n") 😀\n'
    written = "\n".join([called("apply_patch", input=patch), called("crm__note", text="x")])
    d.write(f"{written}\n{called('crm__apply_patch', input='y')}{END}")
    output = (await respond(d, tools=[PATCH_TOOL, SPACE], stream=stream))["output"]
    assert [(item["type"], item.get("namespace"), item["name"], item_text(item)) for item in output] == [
        ("custom_tool_call", None, "apply_patch", patch),
        ("function_call", "crm", "note", '{"text": "x"}'),
        ("custom_tool_call", "crm", "apply_patch", "y"),
    ]
    assert "start: begin hunk+" in last_prompt(d) and last_prompt(d).count("Customers.") == 1

    parts = [{"type": "input_text", "text": "ok"}, {"type": "input_image", "image_url": "data:,"}]
    answer = {"type": "custom_tool_call_output", "call_id": output[0]["call_id"], "output": parts}
    await respond(d, input=[ASK, *output[:2], answer], tools=[PATCH_TOOL, SPACE])
    assert written.replace("\\u00e9", "é").replace("\\ud83d\\ude00", "😀") in last_prompt(d)
    assert "<tool_response>\nok\n[image left out" in last_prompt(d)


async def test_developer_messages_keep_their_place_under_a_template_that_refuses_them():
    async with deploy("qwen3.5") as d:
        d.write(f"</think>Hi{END}")
        said = [{"role": "developer", "content": "Two."}, ASK, {"role": "developer", "content": "Three."}]
        await respond(d, instructions="One.", input=said)
    assert last_prompt(d).startswith(
        f"<|im_start|>system\nOne.\n\nTwo.{END}\n<|im_start|>user\nHello{END}\n<|im_start|>user\nThree.{END}"
    )


CHAT_NOTE = {"type": "function", "function": {"name": "note", "parameters": SCHEMA}}
OTHER = NOTE_TOOL | {"name": "other"}
SAME_AS_CHAT = [
    ({"tool_choice": "none"}, {"tool_choice": "none"}),
    ({"tool_choice": "required"}, {"tool_choice": "required"}),
    ({"tool_choice": {"type": "function", "name": "note"}}, {"tool_choice": CHAT_NOTE}),
    (
        {
            "tools": [NOTE_TOOL, OTHER],
            "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [NOTE_TOOL]},
        },
        {
            "tools": [
                CHAT_NOTE,
                {"type": "function", "function": {k: OTHER[k] for k in OTHER if k != "type"}},
            ],
            "tool_choice": {
                "type": "allowed_tools",
                "allowed_tools": {"mode": "required", "tools": [CHAT_NOTE]},
            },
        },
    ),
    ({"parallel_tool_calls": False}, {"parallel_tool_calls": False}),
    ({"text": {"format": {"type": "json_object"}}}, {"response_format": {"type": "json_object"}}),
    (
        {"text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}}},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    ),
    ({"reasoning": {"effort": "none"}}, {"reasoning_effort": "none"}),
    ({"max_output_tokens": 7, "temperature": 0.5}, {"max_tokens": 7, "temperature": 0.5}),
    ({"tools": [NOTE_TOOL, {"type": "web_search", "external_web_access": False}]}, {}),
]


@pytest.mark.parametrize(("ours", "chats"), SAME_AS_CHAT)
async def test_the_engine_is_asked_what_chat_would_ask(d, ours, chats):
    script = d.write(turn("A.", "b"))
    await post(d, "/v1/responses", **{"input": "Hello", "tools": [NOTE_TOOL], **ours})
    await d.chat(**{"tools": [CHAT_NOTE], **chats})
    first, second = (replace(task, id="", traceparent="", measured=None) for task in script.decodes)
    assert first == second


async def test_a_forced_custom_tool_may_be_named_without_its_namespace(d):
    script = d.write(called("crm__apply_patch", input="y") + END)
    await post(
        d, "/v1/responses", input="Hi", tools=[SPACE], tool_choice={"type": "custom", "name": "apply_patch"}
    )
    grammar = script.decodes[0].grammar
    assert "crm__apply_patch" in grammar and "crm__note" not in grammar


@pytest.mark.parametrize("ending", ["", END], ids=["token limit", "end token"])
async def test_a_cut_call_is_incomplete(d, stream, ending):
    d.write(turn().partition(" é")[0] + ending)
    response = await respond(d, tools=[NOTE_TOOL], stream=stream)
    assert outline(response)[1:] == [("function_call", '{"text": "line 0', "incomplete")]
    assert response["status"] == "incomplete"
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}


async def test_a_failure_inside_a_call_never_tells_the_client_to_run_it():
    async with deploy() as d:
        d.write(turn("A."), before_step=fail_at(40, times=99))
        _, events = await post(d, "/v1/responses", input="Hello", tools=[NOTE_TOOL], stream=True)
        response = await respond(d, tools=[NOTE_TOOL], stream=True)
    assert [e["item"]["type"] for e in events if e["type"] == "response.output_item.done"] == ["reasoning"]
    assert (response["status"], response["error"]["code"]) == ("failed", "server_error")
    assert [item["status"] for item in response["output"]] == ["completed", "incomplete"]


async def test_overflow_is_a_failed_response_in_a_stream_and_a_400_otherwise():
    async with deploy(engine={"context_length": 50}) as d:
        endings = []
        d.router.recorder.subscribe(lambda record: record.error and endings.append(record.error.code))
        status, body = await post(d, "/v1/responses", input="word " * 60)
        _, events = await post(d, "/v1/responses", input="word " * 60, stream=True)
        _, counted = await post(d, "/v1/responses/input_tokens", input="word " * 60)
    assert (status, body["error"]["code"], body["error"]["param"]) == (
        400,
        "context_length_exceeded",
        "input",
    )
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.failed")
    assert events[-1]["response"]["error"]["code"] == "context_length_exceeded"
    assert counted["input_tokens"] > 60
    assert endings == ["context_length_exceeded"] * 2


async def test_silence_is_filled_with_real_events_that_change_nothing(d, monkeypatch):
    monkeypatch.setattr(sse, "PING_SECONDS", 0.01)
    pinged, ping = asyncio.Event(), sse._SocketSink.send

    async def wait_for_a_ping(engine, position):
        if position:
            pinged.clear()
            await pinged.wait()

    def send(sink, data):
        if b'"delta":""' in data or data.startswith(b"event: response.in_progress"):
            pinged.set()
        ping(sink, data)

    monkeypatch.setattr(sse._SocketSink, "send", send)
    d.write(f"<think>\nA b.\n</think>\n\nHi you{END}", before_step=wait_for_a_ping)
    response = await respond(d, stream=True)
    assert outline(response) == [("reasoning", "A b.", "completed"), ("message", "Hi you", "completed")]


async def test_a_schema_is_repeated_with_its_large_numbers(d, stream):
    d.write(f"Hi{END}")
    tool = NOTE_TOOL | {"parameters": {"type": "object", "properties": {"n": {"maximum": 2**70}}}}
    assert (await respond(d, tools=[tool], stream=stream))["tools"] == [tool]


IMAGE = {"type": "input_image", "image_url": "data:,"}
REFUSED = [
    ({"conversation": "conv_1"}, "conversation"),
    ({"background": True}, "background"),
    ({"prompt": {"id": "p"}}, "prompt"),
    ({"input": []}, "input"),
    ({"input": [{"type": "item_reference"}]}, "input[0].id"),
    ({"input": [{"type": "web_search_call", "id": "w"}]}, "input[0].type"),
    ({"input": [{"role": "wizard", "content": "x"}]}, "input[0].role"),
    ({"input": [{"role": "user", "content": [IMAGE]}]}, "input[0].content[0]"),
    ({"input": [ASK, {"type": "function_call_output", "output": "x"}]}, "input[1].call_id"),
    ({"tools": [{"type": "local_shell"}]}, "tools[0].type"),
    ({"tools": [SPACE | {"tools": [SPACE]}]}, "tools[0].tools[0].type"),
    ({"tools": [SPACE, NOTE_TOOL | {"name": "crm__note"}]}, "tools[1]"),
    (
        {"tools": [SPACE, SPACE | {"name": "b"}], "tool_choice": {"type": "function", "name": "note"}},
        "tool_choice",
    ),
    ({"tools": [NOTE_TOOL], "tool_choice": {"type": "function", "name": "x"}}, "tool_choice"),
    ({"max_output_tokens": 0}, "max_output_tokens"),
    ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
    ({"include": ["message.output_text.logprobs"]}, "include"),
    ({"n": 2}, "n"),
    ({"tools": [SPACE | {"name": f"s{n}"} for n in range(600)]}, "tools"),
]


@pytest.mark.parametrize(("body", "field"), REFUSED)
async def test_a_refusal_names_the_field_in_this_apis_words(gpt, body, field):
    with pytest.raises(openai.BadRequestError) as refusal:
        await gpt.responses.create(model=MODEL, input="Hello", stream=True, extra_body=body)
    assert refusal.value.param == field
    assert refusal.value.body["message"].startswith(f"{field}: ")
