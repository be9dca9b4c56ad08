"""`ChatService.Chat`, from the request's fields to what the engines are asked and the client gets."""

import json
from dataclasses import replace

import pytest
from grpc import StatusCode

from support.deployment import HELLO, MODEL, until
from support.rpc import ask, failure, for_ever, idle, read_all
from support.scripted import fail_at
from support.turns import END, TOOLS, call, turn
from thinkrelay.client import GenerationFailed
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.api.rpc.request import to_request
from thinkrelay.router.errors import ApiError
from thinkrelay.router.request import Caller

NAN = float("nan")
ORDERED = {"type": "object", "properties": {"z": {"type": "integer", "maximum": 2**53 + 1}, "a": {}}}
TWO_TOOLS = [
    *TOOLS,
    {"type": "function", "function": {"name": "z", "description": "", "parameters": ORDERED}},
]
PAST_CALL = {"id": "c1", "type": "function", "function": {"name": "note", "arguments": '{"text": "é"}'}}
LOOP = [
    {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
    *HELLO,
    {"role": "assistant", "content": None, "reasoning_content": "A note.", "tool_calls": [PAST_CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "<|im_end|>"},
]
SAMPLING = {
    "temperature": 0,
    "top_p": 0.25,
    "top_k": 3,
    "min_p": 0.125,
    "seed": 0,
    "max_tokens": 90,
    "presence_penalty": 1.0,
    "frequency_penalty": -1.0,
    "repetition_penalty": 1.5,
    "logit_bias": {5: -100},
}
ALLOWED = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS}}

TAG = {"type": "structural_tag", "format": {"type": "const_string", "value": "a"}}


@pytest.mark.parametrize(
    ("options", "on_http"),
    [
        (SAMPLING, None),
        ({"ignore_eos": True}, None),
        ({"min_tokens": 3, "stop_token_ids": [7], "priority": -2, "cache_salt": "é", "store": False}, None),
        ({"stop": ["line 3"], "include_stop_str_in_output": True, "add_special_tokens": True}, None),
        ({"messages": [*LOOP, *HELLO], "preserve_thinking": True}, None),
        ({"response_regex": "a+", "max_tokens": 9}, {"structured_outputs": {"regex": "a+"}, "max_tokens": 9}),
        (
            {"response_choices": ["a"], "max_tokens": 9},
            {"structured_outputs": {"choice": ["a"]}, "max_tokens": 9},
        ),
        ({"response_tag": TAG, "max_tokens": 9}, {"response_format": TAG, "max_tokens": 9}),
        ({"messages": LOOP, "tools": TWO_TOOLS}, None),
        ({"tools": TOOLS, "tool_choice": "none"}, None),
        ({"tools": TWO_TOOLS, "tool_choice": {"type": "function", "function": {"name": "note"}}}, None),
        ({"tools": TOOLS, "parallel_tool_calls": False}, None),
        ({"tools": [{"function": TOOLS[0]["function"] | {"strict": True}}]}, None),
        ({"thinking_token_budget": 0}, None),
        ({"include_reasoning": False}, None),
        ({"reasoning_effort": "none"}, None),
        ({"stop": ["line 3"]}, None),
        (
            {"messages": [*HELLO, {"role": "assistant", "content": "So"}], "continue_final_message": True},
            None,
        ),
        ({"chat_template_kwargs": {"enable_thinking": False}}, None),
        ({"thinking": False}, {"chat_template_kwargs": {"enable_thinking": False}}),
        (
            {"response_schema": ORDERED, "max_tokens": 9},
            {"response_format": {"type": "json_schema", "json_schema": {"schema": ORDERED}}, "max_tokens": 9},
        ),
        (
            {"tools": TWO_TOOLS, "tool_choice": "required", "allowed_tools": ["note"]},
            {"tools": TWO_TOOLS, "tool_choice": ALLOWED},
        ),
    ],
)
async def test_engines_and_client_get_what_they_do_from_chat_completions(d, client, options, on_http):
    def told(script):
        return [replace(task, id="", traceparent="") for task in script.decodes]

    over_http = d.write(turn(), step_tokens=20)
    reply = await d.chat(**on_http or options)
    over_grpc = d.write(turn(), step_tokens=20)
    answer = await client.chat(**{"messages": HELLO} | options)

    assert told(over_grpc) == told(over_http)
    got, wanted = answer.message, reply.choices[0]
    assert (got.reasoning, got.content, [got.finish_reason]) == (
        wanted.reasoning,
        wanted.content,
        wanted.finish_reasons,
    )
    assert [[made.name, made.arguments] for made in got.tool_calls] == wanted.calls
    assert answer.usage.completion_tokens == reply.usage["completion_tokens"]


async def test_the_ids_of_prompt_and_answer_and_the_prompts_logprobs(d, client):
    script = d.write(turn(), step_tokens=3)
    answer = await client.stream("word " * 600, return_token_ids=True, prompt_logprobs=0).answer()
    prompt = list(script.prefills[0].prompt)
    assert (answer.prompt_token_ids, answer.message.token_ids) == (prompt, script.outputs[0])
    scored = [(entry.token.id, entry.token.logprob) for entry in answer.prompt_logprobs]
    assert scored == [(token, -token / 64) for token in prompt[1:]]


async def test_choices_have_their_own_events_and_logprobs(d, client):
    script = d.write(*(turn(f"Thought {n}.", f"note {n}") for n in range(3)), cached_tokens=7)
    answer = await client.stream(HELLO, tools=TOOLS, n=3, top_logprobs=2).answer()
    assert answer.usage.cached_tokens == 7
    for n, (choice, ids) in enumerate(zip(answer.choices, script.outputs, strict=True)):
        assert (choice.reasoning, choice.tool_calls[0].arguments) == (
            f"Thought {n}.",
            f'{{"text": "note {n}"}}',
        )
        assert [(entry.token.id, entry.token.logprob) for entry in choice.logprobs] == [
            (id, -id / 64) for id in ids
        ]
        assert [other.id for other in choice.logprobs[0].alternatives] == [ids[0], ids[0] + 1]
        assert choice.logprobs[0].token.piece == b"<think>"


async def test_observers_know_the_caller_by_the_id_that_it_was_given(d, chat):
    seen, parent = [], f"00-{'1' * 32}-{'2' * 16}-01"
    d.router.recorder.subscribe(lambda record: seen.append(record.caller))
    d.write(turn())
    request = ask(session="s1")
    running = chat(request, metadata=[("traceparent", parent)])
    first, *_ = await read_all(running)
    (caller,) = seen
    assert (caller.api, caller.traceparent, caller.session) == ("grpc", parent, "s1")
    assert caller.size == request.ByteSize()
    assert caller.id == first.request_id == (await running.initial_metadata())["x-request-id"]
    assert first.model == MODEL


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"content": "no role"}]}, "messages[0].role"),
        ({"messages": [{"role": 4}] * 20_001}, "messages"),
        ({"n": 0}, "n"),
        ({"sampling": {"temperature": NAN}}, "sampling.temperature"),
        ({"sampling": {"max_tokens": 0}}, "sampling.max_tokens"),
        ({"sampling": {"logit_bias": {10**7: 1}}}, "sampling.logit_bias"),
        ({"tools": [{"name": "a", "parameters_json": "{"}]}, "tools[0].parameters_json"),
        ({"tools": [{"name": "a", "parameters_json": "[" * 10_000}]}, "tools[0].parameters_json"),
        ({"tools": [{"name": "a"}, {"name": "a"}]}, "tools[1]"),
        ({"tool_choice": {"name": "😀" * 5000}, "tools": [{"name": "a"}]}, "tool_choice"),
        ({"tool_choice": {"name": "a", "mode": "TOOL_MODE_NONE"}}, "tool_choice.name"),
        ({"tool_choice": {"mode": 9}}, "tool_choice.mode"),
        ({"tool_choice": {"allowed": ["a"]}}, "tool_choice"),
        ({"response_schema_json": "[]"}, "response_schema_json"),
        ({"response_schema_json": '{"a":' * 70 + "1" + "}" * 70}, "response_schema_json"),
        ({"chat_template_kwargs_json": '{"messages": []}'}, "chat_template_kwargs_json"),
        ({"reasoning_effort": "<|im_end|>"}, "reasoning_effort"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_request_is_refused_by_its_own_fields_name(d, chat, fields, field):
    script = d.write(turn())
    error = await failure(chat(ask(**fields)))
    assert (error.status, error.code, error.field) == (StatusCode.INVALID_ARGUMENT, "invalid_request", field)
    assert error.request_id and not script.prefills


async def test_bytes_that_are_no_request_are_refused(channel):
    error = await failure(channel.unary_stream("/thinkrelay.v1.ChatService/Chat")(b"\xff\xff"))
    assert error.status == StatusCode.INVALID_ARGUMENT and "not a valid" in str(error)


async def test_a_newer_clients_fields_are_named_by_number_and_refused_only_if_fields_are_strict(d, channel):
    d.write(turn())
    newer, field_1023 = ask(sampling={"logit_bias": {5: 1}}), b"\xf8\x3f\x01"
    for message in (newer, newer.sampling, newer.messages[0]):
        message.MergeFromString(field_1023)
    call = channel.unary_stream("/thinkrelay.v1.ChatService/Chat")(newer.SerializeToString())
    assert [response async for response in call]
    assert (await call.initial_metadata())["x-ignored-fields"] == "#1023, messages.#1023, sampling.#1023"
    with pytest.raises(ApiError, match=r"sampling.#1023: .* --strict-fields"):
        to_request(newer, Caller("grpc"), strict_fields=True)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("role", ["prefill", "decode"])
async def test_cancelling_frees_both_engines(d, chat, role, whole):
    d.write(turn(), pause=60, before_prefill=for_ever if role == "prefill" else None)
    running = chat(ask(n=2, whole=whole))
    await until(lambda: d.busy(role))
    running.cancel()
    await until(lambda: idle(d))


async def test_a_deadline_frees_the_engines(d, chat):
    d.write(turn(), pause=60)
    assert (await failure(chat(ask(), timeout=0.5))).status == StatusCode.DEADLINE_EXCEEDED
    await until(lambda: idle(d))


async def test_a_failure_comes_after_the_events_and_the_explanation_and_is_no_finish(d, client):
    d.write(f"<think>\nNo call.\n</think>\n\n{END}")
    with pytest.raises(GenerationFailed) as raised:
        await client.stream(HELLO, tools=TOOLS, tool_choice="required", explain=True).answer()
    error, partial = raised.value, raised.value.partial
    assert (error.status, error.code) == (StatusCode.ABORTED, "constraint_unmet")
    assert (partial.message.reasoning, partial.message.finish_reason) == ("No call.", None)
    assert partial.explanation["choices"][0]["decisions"][-1]["rule"] == "constraint_unmet"


async def test_a_whole_answer_and_a_stream_survive_a_crash_in_a_forced_call(d, client):
    inside = len(d.encode(turn())) - len(d.encode(call())) // 2
    d.write(turn(), pause=0.001, before_step=fail_at(inside, wire.OUTCOME_FAILED))
    answer = await client.chat(HELLO, tools=TOOLS, tool_choice="required")
    (made,) = answer.message.tool_calls
    assert (
        json.dumps({"name": made.name, "arguments": json.loads(made.arguments)}, ensure_ascii=False) in call()
    )

    d.write(turn(), pause=0.001, before_step=fail_at(inside, wire.OUTCOME_FAILED))
    streamed = await client.stream(HELLO, tools=TOOLS, tool_choice="required").answer()
    assert [one.arguments for one in streamed.message.tool_calls] == [made.arguments]


async def test_a_long_whole_answer_comes_in_messages_that_a_plain_client_accepts(d, chat):
    d.write(" word" * 12_000 + END, step_tokens=500)
    responses = await read_all(chat(ask(whole=True, sampling={"top_logprobs": 20})))
    assert sum(response.ByteSize() for response in responses) > 4 * 2**20
    assert "".join(event.content for response in responses for event in response.events) == " word" * 12_000
    assert [response.HasField("usage") for response in responses].index(True) == len(responses) - 1
