"""`Prepare` and `Parse`, for programs that dial engines themselves."""

import json
import random

import pytest
from grpc import StatusCode

from support.deployment import HELLO, deploy, until
from support.rpc import ask, failure, idle, read_all
from support.turns import END, NOTE, THOUGHT, TOOLS, turn
from thinkrelay.client import AsyncClient, Content, Finish, GenerationFailed, InvalidRequest
from thinkrelay.proto import api_pb2 as api


@pytest.fixture
async def state(parser_service):
    return (await parser_service.Prepare(api.PrepareRequest(request=ask()))).parser_state


@pytest.mark.parametrize("thinking", [True, False])
async def test_prepare_says_what_our_own_engines_are_told(d, client, thinking):
    options = {"tools": TOOLS, "tool_choice": "required", "thinking": thinking, "temperature": 0, "seed": 0}
    script = d.write(turn())
    await client.chat(HELLO, **options, logit_bias={5: 1})
    prepared, (task,) = await client.prepare(HELLO, **options, logit_bias={5: 1}), script.decodes

    assert prepared.prompt_ids == list(task.prompt)
    assert prepared.reasoning_prefill.expects_reasoning is thinking
    assert prepared.reasoning_prefill.tail == ("undecided" if thinking else "closed")
    # The router also lets a turn end inside its thought, which it then closes.
    assert (
        prepared.constraint.whole == task.grammar
    ) is not thinking and not prepared.constraint.after_thought
    assert prepared.require_reasoning is task.require_reasoning is False
    assert ("</think>" in prepared.constraint.whole) is thinking
    assert prepared.stop_token_ids == list(task.sampling.stop_token_ids)
    assert prepared.thought_closer_ids == d.encode("</think>")
    assert prepared.sampling == {name: getattr(task.sampling, name) for name in prepared.sampling}
    assert {"temperature", "seed", "max_tokens", "logit_bias"} <= prepared.sampling.keys()
    assert (await client.prepare(HELLO)).constraint is None


async def test_prepare_names_a_bad_field_within_its_request(parser_service):
    error = await failure(parser_service.Prepare(api.PrepareRequest(request=ask(sampling={"top_p": 2}))))
    assert error.field == "request.sampling.top_p" and str(error).startswith("request.sampling.top_p: ")


@pytest.mark.parametrize("seed", range(3))
async def test_any_split_of_the_tokens_gives_the_same_answer(d, client, seed):
    ids, sizes = d.encode(turn()), random.Random(seed)
    prepared = await client.prepare(HELLO, tools=TOOLS, explain=True)
    parser, start = client.parser(prepared.parser_state), 0
    while start < len(ids):
        await parser.feed(ids[start : (start := start + sizes.randrange(9))])
    assert (await parser.finish())[-1] == Finish("tool_calls")
    answer = parser.answer()
    assert (answer.message.reasoning, json.loads(answer.message.tool_calls[0].arguments)) == (
        THOUGHT,
        {"text": NOTE},
    )
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (
        len(prepared.prompt_ids),
        len(ids),
    )
    assert "call_ended" in [decision["rule"] for decision in answer.explanation["choices"][0]["decisions"]]


@pytest.mark.parametrize(
    ("budget", "rule"), [(None, "thought_closed"), (0, "closer_forced"), (1, "thought_closed")]
)
async def test_the_state_carries_the_thinking_budget(d, client, budget, rule):
    parser = client.parser(await client.prepare(HELLO, explain=True, thinking_token_budget=budget))
    await parser.feed(d.encode("<think></think>Yes"))
    await parser.finish()
    assert parser.answer().explanation["choices"][0]["decisions"][1]["rule"] == rule


async def test_the_state_carries_stop_strings_and_hidden_reasoning(d, client):
    parser = client.parser(await client.prepare(HELLO, stop="STOP", include_reasoning=False))
    events = await parser.feed(d.encode("<think>\nSTOP?\n</think>\n\nYes STOP no"))
    assert events == [Content("Yes "), Finish("stop", "STOP")]
    assert await parser.feed(d.encode("late")) == await parser.finish() == []


async def test_the_state_carries_stop_tokens_and_whether_a_stop_is_kept(d, client):
    ids = d.encode("One two three")
    for options, content in [
        ({"stop_token_ids": ids[-1:]}, "One two"),
        ({"stop": " two", "include_stop_str_in_output": True}, "One two"),
    ]:
        prepared = await client.prepare(HELLO, thinking=False, **options)
        assert set(options.get("stop_token_ids", ())) < set(prepared.stop_token_ids)
        parser = client.parser(prepared)
        await parser.feed(ids)
        await parser.finish()
        assert parser.answer().message.content == content


async def test_a_forced_call_that_never_came_is_an_error(d, client):
    parser = client.parser(await client.prepare(HELLO, tools=TOOLS, tool_choice="required"))
    await parser.feed(d.encode(f"<think>\nHm.\n</think>\n\n{END}"))
    with pytest.raises(GenerationFailed) as raised:
        await parser.finish()
    assert (raised.value.code, raised.value.partial.message.finish_reason) == ("constraint_unmet", None)


async def test_a_response_schema_is_strict(d, client):
    parser = client.parser(await client.prepare(HELLO, response_schema={"uniqueItems": True}))
    await parser.feed(d.encode(f"<think>\nHm.\n</think>\n\n[1, 1]{END}"))
    with pytest.raises(GenerationFailed, match="uniqueItems") as raised:
        await parser.finish()
    assert (raised.value.code, raised.value.partial.message.finish_reason) == ("constraint_unmet", None)


async def test_prepare_lets_an_engine_defer_only_inside_an_open_thought(client):
    begun = [*HELLO, {"role": "assistant", "content": "<think>\nHm"}]
    prepared = await client.prepare(begun, tools=TOOLS, tool_choice="required", continue_final_message=True)
    assert (prepared.reasoning_prefill.tail, prepared.require_reasoning) == ("open", True)
    assert "<tool_call>" in prepared.constraint.after_thought


@pytest.mark.parametrize(("defers", "thought"), [(False, "a"), (True, "a</think>b")])
async def test_for_an_engine_that_defers_only_the_closers_own_id_ends_the_thought(d, client, defers, thought):
    prepared = await client.prepare(HELLO, tools=TOOLS, tool_choice="required")
    parser = client.parser(prepared, engine_defers_grammar=defers)
    await parser.feed(d.encode("<think>\na</") + d.encode("think>b</think>"))
    await parser.finish(cut=True)
    assert parser.answer().message.reasoning == thought


async def test_one_request_may_hold_it_all(d, parser_service, state):
    request = api.ParseRequest(parser_state=state, token_ids=d.encode(" word" * 5000), ending="ENDING_LENGTH")
    (response,) = await read_all(parser_service.Parse([request]))
    assert response.events[0].content == " word" * 5000
    assert response.events[1].finish.reason == api.FINISH_REASON_LENGTH


@pytest.mark.parametrize(
    ("spoil", "field"),
    [
        (lambda first: first.ClearField("parser_state"), "parser_state"),
        (lambda first: first.parser_state.ClearField("reasoning_prefill"), "parser_state.reasoning_prefill"),
        ({"parser_state": {"reasoning_prefill": {"tail": "TAIL_OPEN"}}}, "parser_state.reasoning_prefill"),
        ({"parser_state": {"reasoning_prefill": {"newlines": 2**31}}}, "parser_state.reasoning_prefill"),
        ({"parser_state": {"tools": [{"name": ""}]}}, "parser_state.tools[0]"),
        ({"parser_state": {"stop": ["x" * 2000]}}, "parser_state.stop"),
        ({"parser_state": {"response_schema_json": "nope"}}, "parser_state.response_schema_json"),
        ({"token_ids": [2**32 - 1]}, "token_ids"),
        ({"token_ids": [1] * 131_073}, "token_ids"),
        ({"ending": 7}, "ending"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_parse_checks_what_it_is_given(parser_service, state, spoil, field):
    first = api.ParseRequest(parser_state=state, token_ids=[100], ending="ENDING_STOP")
    spoil(first) if callable(spoil) else first.MergeFrom(api.ParseRequest(**spoil))
    error = await failure(parser_service.Parse([first]))
    assert (error.status, error.field) == (StatusCode.INVALID_ARGUMENT, field)


async def test_a_stream_has_one_state_and_an_ending(d, parser_service, state):
    first = api.ParseRequest(parser_state=state)
    assert (await failure(parser_service.Parse([first, first]))).field == "parser_state"
    assert (await failure(parser_service.Parse([first]))).field == "ending"
    assert (await failure(parser_service.Parse([]))).status == StatusCode.INVALID_ARGUMENT
    await until(lambda: idle(d))


async def test_a_state_serves_any_router_of_its_model_with_no_workers_and_no_other_model(d, client):
    prepared = await client.prepare(HELLO)
    async with deploy(prefill=0, decode=0) as same, deploy("qwen3.5", prefill=0, decode=0) as other:
        await same.add_router(wait=False)
        await other.add_router(wait=False)
        async with AsyncClient(same.grpc_address) as elsewhere:
            assert await elsewhere.parser(prepared).feed(d.encode("Hi")) == [Content("Hi")]
        async with AsyncClient(other.grpc_address) as elsewhere:
            with pytest.raises(InvalidRequest, match=r"/qwen3'.*/qwen3\.5'") as raised:
                await elsewhere.parser(prepared).feed([1])
    assert (raised.value.status, raised.value.code) == (
        StatusCode.FAILED_PRECONDITION,
        "parser_state_mismatch",
    )
