"""The Messages API."""

import asyncio
import json
from dataclasses import replace

import anthropic
import pytest

from support.agent_apis import last_prompt, message_events, post, write_all_but_the_end
from support.deployment import HELLO, MODEL, deploy
from support.scripted import fail_at
from support.turns import END, NOTE, SCHEMA, THOUGHT, TOOLS, call, turn
from thinkrelay.router.api import sse
from thinkrelay.router.api.messages.response import MessageStream

NOTE_TOOL = {"name": "note", "input_schema": SCHEMA}


@pytest.fixture
def ask(claude, stream):
    async def ask(**body):
        body = {"model": MODEL, "max_tokens": 1000, "messages": HELLO, **body}
        if stream:
            async with claude.messages.stream(**body) as events:
                return await events.get_final_message()
        message = await claude.messages.create(**body)
        anthropic.types.Message.model_validate(message.to_dict(), strict=True)
        return message

    return ask


def outline(message):
    held = {"thinking": "thinking", "text": "text", "tool_use": "input"}
    return [(block.type, getattr(block, held[block.type])) for block in message.content]


def text(words):
    return {"type": "text", "text": words}


def result(use, **fields):
    return {"type": "tool_result", "tool_use_id": use.id, "content": "done", **fields}


async def test_blocks_come_in_the_order_that_the_model_wrote_them(d, ask):
    script = d.write(
        f"<think>\nHm é.\n</think>\n\nFirst.\n{call('a')}\n{call('b')}Last.{END}", cached_tokens=5
    )
    message = await ask(tools=[NOTE_TOOL])
    assert [(kind, held.strip() if kind == "text" else held) for kind, held in outline(message)] == [
        ("thinking", "Hm é."),
        ("text", "First."),
        ("tool_use", {"text": "a"}),
        ("tool_use", {"text": "b"}),
        ("text", "Last."),
    ]
    assert message.stop_reason == "tool_use" and message.content[0].signature
    usage = message.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (len(script.decodes[0].prompt) - 5, 5)
    assert usage.output_tokens == len(script.outputs[0])


async def test_events_have_the_sdks_types_and_the_first_already_counts_cache_reads(d):
    script = d.write(f"<think>\nHm.\n</think>\n\nFirst.\n{call()}{END}", cached_tokens=5)
    events = await message_events(d, tools=[NOTE_TOOL])
    assert events[0]["message"]["usage"]["input_tokens"] == len(script.decodes[0].prompt) - 5
    pieces = [event["delta"]["partial_json"] for event in events if "partial_json" in event.get("delta", ())]
    assert json.loads("".join(pieces)) == {"text": NOTE}


async def test_arguments_arrive_before_the_model_has_finished_them(d, claude):
    released = write_all_but_the_end(d, turn())
    async with claude.messages.stream(
        model=MODEL, max_tokens=999, messages=HELLO, tools=[NOTE_TOOL]
    ) as events:
        inputs = [released.set() or event.snapshot async for event in events if event.type == "input_json"]
    assert (inputs[0], inputs[-1]) == ({}, {"text": NOTE})


@pytest.mark.parametrize("display", ["summarized", "omitted"])
async def test_a_tool_loop_keeps_its_thought(d, ask, display):
    d.write(turn())
    first = await ask(tools=[NOTE_TOOL], thinking={"type": "adaptive", "display": display})
    assert first.content[0].thinking == ("" if display == "omitted" else THOUGHT)
    history = [
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result(first.content[1])]},
    ]
    await ask(tools=[NOTE_TOOL], messages=HELLO + history)
    assert f"{turn()}\n<|im_start|>user\n<tool_response>\ndone" in last_prompt(d)


async def test_what_claude_code_sends_gives_a_stable_prompt_that_is_counted_exactly(d):
    script = d.write(f"Hi{END}")
    shot = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    failed = {"type": "tool_result", "tool_use_id": "t", "is_error": True, "content": [text("No."), shot]}
    body = {
        "system": [text("x-anthropic-billing-header: cch=1f2e;"), text("One."), text("Two.")],
        "messages": [
            *HELLO,
            {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}, text("Well.")]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "note", "input": {}}]},
            {"role": "user", "content": [text("Go on.") | {"cache_control": {"type": "ephemeral"}}, failed]},
            {"role": "system", "content": "Late."},
        ],
        "thinking": {"type": "adaptive"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "metadata": {"user_id": "u"},
        "next_years_field": 1,
    }
    status, _ = await post(d, "/v1/messages?beta=true", **body, max_tokens=32000)
    assert status == 200
    assert last_prompt(d).split("<|im_start|>")[1:] == [
        f"system\nOne.\nTwo.{END}\n",
        f"user\nHello{END}\n",
        f'assistant\nWell.\n<tool_call>\n{{"name": "note", "arguments": {{}}}}\n</tool_call>{END}\n',
        "user\n<tool_response>\nError: No.\n[image left out: this model reads only text]\n"
        f"</tool_response>{END}\n",
        f"user\nGo on.{END}\n",
        f"system\nLate.{END}\n",
        "assistant\n",
    ]
    counted = await post(d, "/v1/messages/count_tokens?beta=true", **body)
    assert counted == (200, {"input_tokens": len(script.decodes[0].prompt)})


async def test_a_last_assistant_message_is_continued(d, ask):
    d.write(f" blue.{END}")
    message = await ask(messages=[*HELLO, {"role": "assistant", "content": "The sky is"}])
    assert last_prompt(d).endswith("The sky is")
    assert (outline(message), message.stop_reason) == ([("text", " blue.")], "end_turn")
    await ask(messages=[*HELLO, {"role": "assistant", "content": ""}])
    assert last_prompt(d).endswith(f"Hello{END}\n<|im_start|>assistant\n")


async def test_a_stop_sequence_is_named_and_matches_only_in_text(d, ask):
    d.write(f"<think>\nSTOP here?\n</think>\n\nOne STOP two{END}")
    message = await ask(stop_sequences=["never", "STOP"])
    assert outline(message) == [("thinking", "STOP here?"), ("text", "One ")]
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", "STOP")


async def test_a_whole_call_keeps_its_digits_and_a_broken_one_its_text(d):
    calls = (
        f'<tool_call>\n{{"name": "note", "arguments": {{"n": {n}}}}}\n</tool_call>' for n in (2**70, "oops")
    )
    d.write("\n".join(calls) + END)
    _, message = await post(d, "/v1/messages", messages=HELLO, tools=[NOTE_TOOL])
    assert [block["input"] for block in message["content"]] == [
        {"n": 2**70},
        {"raw_arguments": '{"n": oops}'},
    ]


SAME_AS_CHAT = [
    ({"tool_choice": {"type": "none"}}, {"tool_choice": "none"}),
    ({"tool_choice": {"type": "any"}}, {"tool_choice": "required"}),
    ({"tool_choice": {"type": "tool", "name": "note"}}, {"tool_choice": TOOLS[0]}),
    ({"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}, {"parallel_tool_calls": False}),
    (
        {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    ),
    ({"thinking": {"type": "disabled"}}, {"reasoning_effort": "none"}),
    ({"max_tokens": 7, "top_k": 3}, {"max_tokens": 7, "top_k": 3}),
]


@pytest.mark.parametrize(("ours", "chats"), SAME_AS_CHAT)
async def test_the_engine_is_asked_what_chat_would_ask(d, ours, chats):
    script = d.write(turn("A.", "b"))
    await post(d, "/v1/messages", messages=HELLO, tools=[NOTE_TOOL], **ours)
    await d.chat(tools=TOOLS, **chats)
    first, second = (replace(task, id="", traceparent="") for task in script.decodes)
    assert first == second


async def test_budget_tokens_closes_the_thought(d, ask):
    d.write(f"<think>\n{THOUGHT}{END}")  # After the router's closer, the rest of this is the answer.
    message = await ask(thinking={"type": "enabled", "budget_tokens": 8})
    assert [block.type for block in message.content] == ["thinking", "text"]
    assert THOUGHT.startswith(message.content[0].thinking) and len(d.encode(message.content[0].thinking)) <= 8


async def test_adaptive_thinking_suits_a_model_that_cannot_think():
    async with deploy("plain") as d:
        d.write(f"Hi{END}")
        _, message = await post(d, "/v1/messages", messages=HELLO, thinking={"type": "adaptive"})
    assert message["content"] == [text("Hi")]


async def test_silence_is_filled_with_ping_events(d, monkeypatch):
    pinged, ping = asyncio.Event(), MessageStream.ping
    monkeypatch.setattr(sse, "PING_SECONDS", 0.01)
    monkeypatch.setattr(MessageStream, "ping", lambda stream: pinged.set() or ping(stream))
    d.write(f"Hi you{END}", before_step=lambda engine, at: pinged.wait() if at else asyncio.sleep(0))
    assert {"type": "ping"} in await message_events(d)


async def test_a_failure_after_the_headers_is_an_error_event():
    async with deploy() as d:
        d.write(turn("A."), before_step=fail_at(40, times=99))
        events = await message_events(d, tools=[NOTE_TOOL])
    assert [event["type"] for event in events[-2:]] == ["content_block_delta", "error"]


async def test_overflow_has_the_wording_that_claude_code_compacts_on(stream):
    long = [{"role": "user", "content": "word " * 60}]
    async with deploy(engine={"context_length": 50}) as d:
        status, body = await post(d, "/v1/messages", messages=long, stream=stream)
        _, counted = await post(d, "/v1/messages/count_tokens", messages=long)
    message = f"prompt is too long: {counted['input_tokens']} tokens > 49 maximum"
    assert (status, body) == (
        400,
        {"type": "error", "error": {"type": "invalid_request_error", "message": message}},
    )


async def test_models_and_unknown_routes_have_anthropics_form(claude):
    (model,) = [model async for model in claude.models.list()]
    assert anthropic.types.ModelInfo.model_validate(model.to_dict()).id == MODEL
    for request in (
        claude.messages.batches.list(),
        claude.messages.count_tokens(model="other", messages=HELLO),
    ):
        with pytest.raises(anthropic.NotFoundError) as refusal:
            await request
        assert refusal.value.body["error"]["type"] == "not_found_error"


USE = {"type": "tool_use", "id": "t", "name": "note", "input": {}}
REFUSED = [
    ({"messages": [], "system": "Hi"}, "messages"),
    (
        {"messages": [{"role": "user", "content": [{"type": "image", "source": {}}]}]},
        "messages[0].content[0]",
    ),
    (
        {"messages": [{"role": "user", "content": [{"type": "tool_result"}]}]},
        "messages[0].content[0].tool_use_id",
    ),
    ({"messages": [*HELLO, {"role": "assistant", "content": [USE]}]}, "messages"),
    ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "tools[0].type"),
    ({"tools": [{"name": "note"}]}, "tools[0].input_schema"),
    ({"tools": [NOTE_TOOL], "tool_choice": {"type": "tool"}}, "tool_choice.name"),
    ({"mcp_servers": [{"name": "a"}]}, "mcp_servers"),
    ({"thinking": {"type": "enabled", "budget_tokens": -1}}, "thinking.budget_tokens"),
    ({"stop_sequences": [""]}, "stop_sequences"),
    ({"max_tokens": 0}, "max_tokens"),
]


@pytest.mark.parametrize(("body", "field"), REFUSED)
async def test_a_refusal_names_the_field_in_this_apis_words(claude, body, field):
    with pytest.raises(anthropic.BadRequestError) as refusal:
        await claude.messages.create(model=MODEL, max_tokens=9, messages=HELLO, stream=True, extra_body=body)
    error = anthropic.types.ErrorResponse.model_validate(refusal.value.body).error
    assert error.type == "invalid_request_error" and error.message.startswith(f"{field}: ")
