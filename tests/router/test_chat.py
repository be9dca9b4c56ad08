"""Chat Completions, from the request's fields to what the engines are asked and the client gets."""

import asyncio
import json

import openai
import pytest

from support.deployment import HELLO, MODEL, deploy, until
from support.turns import CUT_OFF, END, NOTE, THOUGHT, TOOLS, call, expected, turn
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.api.services import ApiOptions

both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
async def d():
    async with deploy() as deployment:
        yield deployment


async def test_the_official_client_gets_the_same_answer_streamed_and_whole(d):
    d.write(turn())
    async with openai.AsyncOpenAI(base_url=f"{d.url}/v1", api_key="none") as client:
        whole = await client.chat.completions.create(model=MODEL, messages=HELLO, tools=TOOLS)
        async with client.chat.completions.stream(
            model=MODEL, messages=HELLO, extra_body={"tools": TOOLS}
        ) as stream:
            streamed = await stream.get_final_completion()
        assert [model.id async for model in client.models.list()] == [MODEL]
    for choice in (whole.choices[0], streamed.choices[0]):
        assert choice.finish_reason == "tool_calls"
        assert choice.message.reasoning_content.strip() == THOUGHT
        assert json.loads(choice.message.tool_calls[0].function.arguments) == {"text": NOTE}


@both_ways
async def test_choices_have_their_own_state_and_seed_and_count_the_prompt_once(d, stream):
    script = d.write(*(turn(f"Thought {n}.", f"note {n}") for n in range(3)), cached_tokens=7)
    reply = await d.chat(tools=TOOLS, n=3, seed=40, stream=stream)
    assert [reply.choices[n].summary for n in range(3)] == [
        expected(f"Thought {n}.", f"note {n}") for n in range(3)
    ]
    assert sorted(task.sampling.seed for task in script.decodes) == [40, 41, 42]
    assert reply.usage["prompt_tokens"] == len(script.decodes[0].prompt)
    assert reply.usage["completion_tokens"] == sum(map(len, script.outputs))
    assert reply.usage["prompt_tokens_details"] == {"cached_tokens": 7}
    thought_tokens = 3 * len(d.encode("<think>\nThought 0.\n</think>"))
    assert reply.usage["completion_tokens_details"] == {"reasoning_tokens": thought_tokens}


async def test_sampling_parameters_reach_both_engines(d):
    script = d.write(f"Hi{END}")
    asked = {"temperature": 0.5, "top_p": 0.25, "top_k": 3, "min_p": 0.125, "presence_penalty": 1.0}
    await d.chat(**asked, logit_bias={"5": -100}, max_completion_tokens=9)
    for task in (*script.prefills, *script.decodes):
        assert {name: getattr(task.sampling, name) for name in asked} == asked
        assert (dict(task.sampling.logit_bias), task.sampling.max_tokens) == ({5: -100}, 9)


async def test_max_tokens_is_at_most_the_context_that_the_engine_has_left():
    async with deploy(engine={"context_length": 100}) as small:
        script = small.write(f"Hi{END}")
        await small.chat()
        await small.chat(max_tokens=10**6)
        assert [task.sampling.max_tokens + len(task.prompt) for task in script.decodes] == [100, 100]
        reply = await small.chat(messages=[{"role": "user", "content": "word " * 100}])
        assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")


@both_ways
async def test_a_stop_string_ends_content_only_and_aborts_the_engine(d, stream):
    script = d.write("<think>\nHALT here?\n</think>\n\nOne HALT" + " more" * 3000 + END, pause=0.001)
    reply = await d.chat(stop="HALT", stream=stream)
    assert reply.summary == ("HALT here?", "One", [], ["stop"])
    assert reply.usage["completion_tokens"] == len(d.encode("<think>\nHALT here?\n</think>\n\nOne HALT"))
    await until(lambda: not d.busy(), 2)
    assert len(script.decodes) == 1


@both_ways
async def test_hidden_reasoning_is_counted_but_leaks_through_no_field(d, stream):
    d.write(f"<think>\nsecret\n</think>\n\nHi{END}")
    reply = await d.chat(include_reasoning=False, logprobs=True, stream=stream)
    assert reply.summary == ("", "Hi", [], ["stop"])
    assert "secret" not in reply.text
    assert reply.usage["completion_tokens_details"]["reasoning_tokens"] > 0


@both_ways
async def test_each_token_has_its_own_logprobs(d, stream):
    script = d.write(f"Café au lait{END}", step_tokens=2)
    entries = (await d.chat(logprobs=True, top_logprobs=2, stream=stream)).choices[0].logprobs
    assert [entry["logprob"] for entry in entries] == [-token / 64 for token in script.outputs[0]]
    assert bytes(byte for entry in entries[:-1] for byte in entry["bytes"]).decode() == "Café au lait"
    assert {len(entry["top_logprobs"]) for entry in entries} == {2}


@both_ways
async def test_explain_shows_the_prefill_the_relay_and_the_decisions_but_no_address(d, stream):
    d.write(turn())
    reply = await d.chat(tools=TOOLS, tool_choice="required", explain=True, stream=stream)
    assert reply.explain["prompt_tail"].endswith("<|im_start|>assistant\n")
    assert reply.explain["reasoning_prefill"]["tail"] == "undecided"
    (choice,) = reply.explain["choices"]
    hand_off = choice["attempts"][0]["hand_off"]
    assert (hand_off["require_reasoning"], hand_off["constraint_mode"]) == (True, "prefixed")
    assert choice["decisions"] and all(decision["why"] for decision in choice["decisions"])
    assert "127.0.0.1" not in reply.text


@pytest.mark.parametrize(("pattern", "is_omitted"), [("^[a-z ]{1,200}$", True), ("^[a-z ]+$", False)])
async def test_a_demand_that_the_grammar_leaves_out_is_a_decision(d, pattern, is_omitted):
    schema = {"properties": {"text": {"type": "string", "pattern": pattern}}}
    tools = [{"type": "function", "function": {"name": "note", "parameters": schema}}]
    d.write(turn(note="a"))
    reply = await d.chat(tools=tools, tool_choice="required", explain=True)
    decisions = reply.explain["choices"][0]["decisions"]
    details = [one["detail"] for one in decisions if one["rule"] == "demand_omitted"]
    assert details == [f"pattern {pattern}"] * is_omitted


async def test_allowed_tools_change_the_grammar_and_leave_the_prompt_alone(d):
    tools = [*TOOLS, {"type": "function", "function": {"name": "erase"}}]
    script = d.write(turn())
    await d.chat(tools=tools)
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS}}
    assert (await d.chat(tools=tools, tool_choice=allowed)).summary == expected()
    free, held = script.decodes
    assert free.prompt == held.prompt and "note" in held.grammar and "erase" not in held.grammar


IN_THOUGHT = {
    "messages": [*HELLO, {"role": "assistant", "content": "<think>\n"}],
    "continue_final_message": True,
}
TAILS = {
    "open": (IN_THOUGHT, turn().removeprefix("<think>\n")),
    "undecided": ({}, turn()),
    "closed": ({"chat_template_kwargs": {"enable_thinking": False}}, call() + END),
}


@pytest.mark.parametrize(
    ("defers", "tail", "waits", "spells_thought"),
    [
        (True, "open", True, False),
        (False, "open", False, True),
        (True, "undecided", False, True),
        (False, "undecided", False, True),
        (True, "closed", False, False),
        (False, "closed", False, False),
    ],
)
@pytest.mark.parametrize("plain", [False, True])
async def test_a_constraint_waits_in_exactly_one_way(defers, tail, waits, spells_thought, plain):
    workers = {"prefill": 0, "decode": 0, "plain": 1} if plain else {}
    async with deploy(engine={"defers_grammar": defers}, **workers) as d:
        asked, output = TAILS[tail]
        script = d.write(output)
        reply = await d.chat(tools=TOOLS, tool_choice="required", **asked)
    assert reply.summary == expected(THOUGHT * (tail != "closed"))
    for task in (*script.prefills, *script.decodes):
        assert "<tool_call>" in task.grammar
        assert (task.require_reasoning, "</think>" in task.grammar) == (waits, spells_thought)


async def test_a_closer_in_pieces_does_not_end_the_thought_that_an_engine_is_waiting_on(d):
    script = d.write("")
    script.outputs = [[*d.encode("A </th"), *d.encode(f"ink> B\n</think>\n\n{call()}{END}")]]
    reply = await d.chat(tools=TOOLS, tool_choice="required", **IN_THOUGHT)
    assert reply.summary == expected("A </think> B")


async def test_a_grammar_is_not_deferred_if_only_prefill_could():
    async with deploy(prefill=0, decode=0) as d:
        d.add_shim("prefill")
        d.add_shim("decode", engine={"defers_grammar": False})
        await d.add_router()
        script = d.write(TAILS["open"][1])
        assert (await d.chat(tools=TOOLS, tool_choice="required", **IN_THOUGHT)).summary == expected()
    assert script.prefills[0].grammar == script.decodes[0].grammar
    assert not script.prefills[0].require_reasoning


@both_ways
async def test_a_forced_call_that_never_came_is_an_error(d, stream):
    d.write(f"<think>\nI give up.\n</think>{END}")
    reply = await d.chat(tools=TOOLS, tool_choice="required", stream=stream)
    assert reply.error["code"] == "constraint_unmet"
    assert not any(choice.finish_reasons for choice in reply.choices.values())


@pytest.mark.parametrize("step_tokens", [1, 7, 1000])
async def test_the_router_closes_a_thought_at_its_budget(d, step_tokens):
    thought = d.encode(f"<think>\n{THOUGHT}")
    script = d.write("", step_tokens=step_tokens)
    script.outputs = [thought + d.encode(END)]

    async def think_for_ever_unless_resumed(engine, position):
        script.outputs = [thought[:10] + d.encode(f"{CUT_OFF}{call()}{END}")]

    script.before_step = think_for_ever_unless_resumed
    reply = await d.chat(tools=TOOLS, tool_choice="required", thinking_token_budget=10, stream=True)
    assert reply.summary == expected(d.model.decode(thought[1:10]).strip())
    first, resumed = script.decodes
    assert list(resumed.prompt) == [*first.prompt, *thought[:10], *d.encode(CUT_OFF)]
    assert (resumed.thinking, resumed.require_reasoning) == (wire.THINKING_CLOSED, False)
    assert "<tool_call>" in resumed.grammar and "</think>" not in resumed.grammar


async def test_the_reasoning_field_is_a_setting():
    async with deploy(api=ApiOptions("reasoning")) as d:
        d.write(turn())
        for stream in (False, True):
            text = (await d.chat(stream=stream)).text
            assert '"reasoning":' in text and "reasoning_content" not in text


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
async def test_past_reasoning_reaches_the_prompt_under_either_name(d, name):
    script = d.write(f"Done{END}")
    made = {"id": "a", "type": "function", "function": {"name": "note", "arguments": '{"text": "cut'}}
    history = [
        {"role": "assistant", "content": None, name: "I should note it.", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "noted"}]},
    ]
    assert (await d.chat(messages=HELLO + history, tools=TOOLS)).status == 200
    assert "I should note it." in d.model.decode(script.decodes[0].prompt)


async def test_an_http_1_0_client_gets_an_unchunked_stream(d):
    d.write(f"Hi{END}")
    body = json.dumps({"messages": HELLO, "stream": True}).encode()
    reader, writer = await asyncio.open_connection(*d.url.removeprefix("http://").split(":"))
    writer.write(b"POST /v1/chat/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
    events = (await reader.read()).partition(b"\r\n\r\n")[2].split(b"\n\n")
    writer.close()
    assert events[-2:] == [b"data: [DONE]", b""]
    assert all(event.startswith(b"data: {") for event in events[:-2])


async def test_a_fault_in_one_request_spares_the_link_and_its_other_streams(d, monkeypatch):
    from thinkrelay.router.api.chat.response import ChatStream

    events = ChatStream.events
    monkeypatch.setattr(
        ChatStream, "events", lambda self, choice, batch: 1 / 0 if choice else events(self, 0, batch)
    )
    d.write(turn(), pause=0.001)
    broken, sound = await asyncio.gather(*(d.chat(tools=TOOLS, n=n, stream=True) for n in (2, 1)))
    assert broken.error["code"] == "internal_error"
    assert sound.summary == expected()
    assert not any(worker.outages for worker in d.fleet.workers.values())
