"""A forced call or a response format outlives its worker, on engines that cannot resume a grammar."""

import dataclasses
import json

import pytest

from support.deployment import deploy, until
from support.scripted import fail_at
from support.turns import END, NOTE, SCHEMA, TOOLS, call, expected, turn
from thinkrelay.diagnostics.capture import Capture
from thinkrelay.diagnostics.replay import replay
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.fleet.backoff import RetryBudget
from thinkrelay.router.records.captures import CaptureConfig

FORCED = {"tools": TOOLS, "tool_choice": "required"}
STRICT = {"tools": [{"type": "function", "function": {**TOOLS[0]["function"], "strict": True}}]}
SHAPED = {"response_format": {"type": "json_schema", "json_schema": {"name": "note", "schema": SCHEMA}}}
THOUGHT = "<think>\nHm.\n</think>\n\n"
JSON = json.dumps({"text": "line 0 é"}, ensure_ascii=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("captures")


@pytest.fixture(scope="module")
async def d(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RetryBudget, "MOST", 10_000)
        async with deploy(decode=2, captures=CaptureConfig(folder, share=1)) as deployment:
            yield deployment


def fail_after(d, text, words):
    """The engines write `text`, and the first fails once it has written `words`."""
    ids = d.encode(text)
    position = next(count for count in range(len(ids)) if words in d.model.decode(ids[:count]))
    return d.write(text, before_step=fail_at(position, wire.OUTCOME_FAILED))


async def replayed(folder, reply):
    pattern = f"[!.]*{reply.headers['X-Request-Id']}*.json"
    await until(lambda: list(folder.glob(pattern)))
    result = replay(Capture.loads(next(folder.glob(pattern)).read_bytes()))
    assert (result.changes, result.decision_change) == ([], None)
    return result.today


@pytest.mark.parametrize("logprobs", [False, True])
@pytest.mark.parametrize(
    ("asked", "answer"),
    [(FORCED, call("a é")), (SHAPED, JSON), (STRICT, f"Noted, é.\n{call('a')}")],
    ids=["forced call", "response format", "strict tool"],
)
async def test_a_failure_at_any_token_changes_nothing(d, asked, answer, logprobs):
    ids = d.write(text := THOUGHT + answer + END).outputs[0]
    undisturbed = await d.chat(**asked, stream=True, logprobs=logprobs)
    assert undisturbed.summary[0] == "Hm."
    for position in range(len(ids)):
        script = d.write(text, before_step=fail_at(position, wire.OUTCOME_FAILED))
        reply = await d.chat(**asked, stream=True, logprobs=logprobs)
        assert (reply.choices, reply.usage, len(script.decodes)) == (
            undisturbed.choices,
            undisturbed.usage,
            2,
        ), position


@pytest.mark.parametrize(
    ("asked", "answer", "words", "has_grammar"),
    [
        (STRICT, "Noted, and done.", "Noted", True),
        (STRICT, f"Noted.\n{call()}", "Noted.\n", False),
        (STRICT, f"{call()}\nNoted, and done.", "Noted", False),
        (FORCED, call(), "line 0", False),
        (FORCED, call(), "</tool_call>", False),
        (SHAPED, JSON, "line 0", False),
    ],
)
async def test_a_grammar_starts_afresh_only_in_prose_before_any_call(d, asked, answer, words, has_grammar):
    script = fail_after(d, THOUGHT + answer + END, words)
    assert not (await d.chat(**asked, stream=True)).error
    moved = script.decodes[1]
    assert (bool(moved.grammar), moved.require_reasoning, moved.grammar_consumed) == (has_grammar, False, 0)
    assert d.model.decode(moved.prompt).endswith(words)


CHOSEN = {"structured_outputs": {"choice": ["Rome and then Oslo", "Oslo"]}}
MATCHED = {"structured_outputs": {"regex": "Rome( [a-z]+)+ Oslo"}}


@pytest.mark.parametrize("thought", ["", THOUGHT])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("asked", "answer"),
    [(FORCED, call("a")), (SHAPED, JSON), (CHOSEN, "Rome and then Oslo"), (MATCHED, "Rome and then Oslo")],
    ids=["forced call", "response format", "choice", "regex"],
)
async def test_after_a_failure_a_grammar_waits_only_in_a_thought_and_never_begins_twice(
    d, asked, answer, stream, thought
):
    ids = d.write(text := thought + answer + END).outputs[0]
    undisturbed = await d.chat(**asked, stream=stream)
    assert not undisturbed.error
    for position in range(len(ids)):
        script = d.write(text, before_step=fail_at(position, wire.OUTCOME_FAILED))
        assert (await d.chat(**asked, stream=stream)).summary == undisturbed.summary
        first, moved = script.decodes
        written = d.model.decode(moved.prompt[len(first.prompt) :])
        assert first.grammar and not first.require_reasoning
        assert moved.require_reasoning == ("<think>" in written and "</think>" not in written)
        if not thought.startswith(written):
            assert not moved.grammar, written
        elif "</think>" not in written:
            assert moved.grammar, written


NAMED = {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "note"}}}
BROKEN = {
    "a second call of a named tool": (NAMED, f"{call()}\n{call()}"),
    "a second call where one is allowed": ({**FORCED, "parallel_tool_calls": False}, f"{call()}\n{call()}"),
    "a tool that was not offered": (FORCED, f"{call()}\n{call().replace('note', 'other')}"),
    "arguments that break an ordinary tool's schema": (FORCED, f"{call()}\n{call(7)}"),
    "arguments that break a strict tool's schema": (STRICT, f"{call()}\n{call(7)}"),
    "arguments for a tool that takes none": (
        {**FORCED, "tools": [*TOOLS, {"type": "function", "function": {"name": "other"}}]},
        f"{call()}\n{call().replace('note', 'other')}",
    ),
    "a call that is left open": (FORCED, call()[:-20]),
    "prose after a forced call": (FORCED, f"{call()}\nThere."),
    "call markup that names no tool": (STRICT, f"{call()}\n<tool_call>\nOops."),
    "JSON that breaks a schema that is not strict": (SHAPED, '{"other": "line 0 é"}'),
    "JSON that is left open": (SHAPED, JSON[:-1]),
    "text after the JSON": (SHAPED, f"{JSON} There."),
    "text that no check can read": ({"structured_outputs": {"grammar": 'root ::= "line 0 a"'}}, "line 0 b"),
    **{
        f"prose beside a call, where the answer has a {name}": (
            {"tools": TOOLS, "structured_outputs": {name: form}},
            f"{call()}\nThere.",
        )
        for name, form in {"choice": ["a"], "regex": "a+"}.items()
    },
}


@pytest.mark.parametrize(("asked", "answer"), BROKEN.values(), ids=list(BROKEN))
async def test_what_the_grammar_would_have_prevented_is_an_error_and_no_finish(d, folder, asked, answer):
    fail_after(d, THOUGHT + answer + END, "line 0")
    reply = await d.chat(**asked, stream=True)
    assert (reply.error["code"], reply.choices[0].finish_reasons) == ("constrained_answer_lost", [])
    await replayed(folder, reply)


@pytest.mark.parametrize(
    ("asked", "answer", "finish"),
    [
        (FORCED, f"{call()}\n{call()}", "tool_calls"),
        ({"tools": TOOLS, "parallel_tool_calls": False}, call(["line 0", "no text"]), "tool_calls"),
        ({**FORCED, "max_tokens": 50}, call(), "length"),
        ({**SHAPED, "stop": "é"}, JSON, "stop"),
        ({"tools": TOOLS, "structured_outputs": {"regex": "a"}}, call(), "tool_calls"),
        ({"structured_outputs": {"regex": "line 0 <.*>"}}, "line 0 <tool_call>", "stop"),
    ],
    ids=[
        *("two calls", "a schema that no grammar held", "the token limit", "a stop string"),
        *("a call in place of the demanded text", "call markup in the demanded text"),
    ],
)
async def test_what_the_grammar_would_have_admitted_is_no_error(d, asked, answer, finish):
    fail_after(d, THOUGHT + answer + END, "line 0")
    reply = await d.chat(**asked, stream=True)
    assert (reply.error, reply.choices[0].finish_reasons) == (None, [finish])


async def test_a_value_is_read_as_under_the_grammar_after_the_grammar_has_gone(tmp_path):
    value = "line 0\n</function>\n<parameter=other>\nline 1"  # With no grammar, this would end the value.
    body = f"<function=note>\n<parameter=text>\n{value}\n</parameter>\n</function>"
    async with deploy("qwen3.5", captures=CaptureConfig(tmp_path, share=1)) as d:
        fail_after(d, f"Hm.\n</think>\n\n<tool_call>\n{body}\n</tool_call>{END}", "line 0")
        reply = await d.chat(**FORCED, stream=True)
        assert reply.summary == expected("Hm.", value)
        await replayed(tmp_path, reply)


async def test_a_forced_call_that_the_client_has_not_seen_is_written_again_under_its_grammar(d):
    script = fail_after(d, turn(), "line 3")
    assert (await d.chat(**FORCED)).summary == expected()
    assert d.model.decode(script.decodes[1].prompt).endswith("holds.\n</think>") and script.decodes[1].grammar


def ends_in_its_thought(d, thought, answer, **settings):
    """Each resumed attempt goes on in `answer`, which follows the closer."""

    async def rewrite(*_):
        if len(script.prefills) > 1:
            written = list(script.prefills[1].prompt)[len(script.prefills[0].prompt) :]
            closed = written.index(*d.encode("</think>")) + 1
            script.outputs = [written[:closed] + d.encode(answer + END)]

    script = d.write(f"<think>\n{thought}{END}", before_prefill=rewrite, **settings)
    return script


@pytest.mark.parametrize(
    "options",
    [{}, {"stream": True}, {"stream": True, "logprobs": True}, {"thinking_token_budget": 6}],
    ids=["whole", "streamed", "logprobs", "as the budget is spent"],
)
async def test_a_turn_that_ends_in_its_thought_gets_its_closer_and_calls(d, folder, options):
    script = ends_in_its_thought(d, "Hm.", f"\n\n{call()}", step_tokens=3)
    assert len(script.outputs[0]) == 6
    reply = await d.chat(**FORCED, **options)
    assert reply.summary == expected("Hm.")
    _, resumed = script.decodes
    assert d.model.decode(resumed.prompt).endswith("assistant\n<think>\nHm.\n</think>\n\n")
    assert resumed.grammar and not resumed.require_reasoning
    decisions = (await replayed(folder, reply)).decisions
    assert [one.rule for one in decisions if one.before == "reasoning"] == ["closer_supplied"]


async def test_a_grammar_that_spells_the_thought_never_waits_and_goes_on_after_a_forced_closer(monkeypatch):
    async with deploy() as d:
        thought = dataclasses.replace(d.model.format.thought, ended_by_calls=True)
        monkeypatch.setattr(d.model, "format", dataclasses.replace(d.model.format, thought=thought))
        script = ends_in_its_thought(d, "Hm.", f"\n\n{call()}")
        assert (await d.chat(**FORCED, thinking_token_budget=5)).summary == expected("Hm.")
    assert [(bool(task.grammar), task.require_reasoning) for task in script.decodes] == [(True, False)] * 2


async def test_a_turn_that_has_had_its_closer_outlives_a_worker_too(d):
    script = ends_in_its_thought(d, "Hm.", f"\n\n{call()}", before_step=fail_at(40))
    assert (await d.chat(**FORCED, stream=True)).summary == expected("Hm.")
    assert END not in d.model.decode(script.decodes[2].prompt).rpartition("<think>")[2]
    await d.all_ready()


@pytest.mark.parametrize(
    ("asked", "thought", "attempts", "calls"),
    [
        (FORCED, f"Hm.\n{call()}", 1, [NOTE]),
        (FORCED, f"Hm.\n{call(7)}", 2, ["anew"]),
        ({"tools": TOOLS}, "Hm.", 2, ["anew"]),
    ],
    ids=["it ends on a call", "it ends on a call that the grammar forbids", "no grammar waits"],
)
async def test_only_a_turn_that_still_owes_its_answer_is_resumed(d, asked, thought, attempts, calls):
    script = ends_in_its_thought(d, thought, f"\n\n{call('anew')}")
    made = (await d.chat(**asked, stream=True)).summary[2]
    assert (len(script.decodes), [arguments["text"] for _, arguments in made]) == (attempts, calls)


@pytest.mark.parametrize(("max_tokens", "attempts"), [(100, 2), (7, 1)], ids=["twice", "with no room left"])
async def test_a_turn_that_ends_without_its_call_all_the_same_is_an_error(d, max_tokens, attempts):
    script = ends_in_its_thought(d, "Hm.", "\n\n")
    reply = await d.chat(**FORCED, max_tokens=max_tokens)
    assert (reply.error["code"], len(script.decodes)) == ("constraint_unmet", attempts)


async def test_a_capture_keeps_the_allowed_tools_and_the_omitted_demands(d, folder):
    schema = {"properties": {"text": {"type": "string", "pattern": "^[a-z ]{1,200}$"}}}
    note = {"type": "function", "function": {"name": "note", "parameters": schema}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [note]}}
    d.write(turn(note="a"))
    reply = await d.chat(
        tools=[note, {"type": "function", "function": {"name": "erase"}}], tool_choice=allowed
    )
    await replayed(folder, reply)
    capture = Capture.loads(next(folder.glob(f"[!.]*{reply.headers['X-Request-Id']}*.json")).read_bytes())
    assert (len(capture.spec.tools), capture.spec.allowed_tools) == (2, ("note",))
    assert capture.decisions[0].rule == "demand_omitted"
