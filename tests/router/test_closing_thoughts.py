"""The router closes a thought at its budget, when it loops, and when the turn ends inside it."""

import json
import random
from array import array

import pytest

from support.deployment import deploy, until
from support.scripted import fail_at
from support.turns import END, NOTE, THOUGHT, TOOLS, call, expected
from thinkrelay.diagnostics.annotation import annotate
from thinkrelay.diagnostics.capture import Capture
from thinkrelay.diagnostics.replay import replay
from thinkrelay.router.generation.thought_closer import LOOP_TOKENS, _loops
from thinkrelay.router.records.captures import CaptureConfig

LOOP = "Wait, the hose may be kinked. Let me check the tap again.\n\n" * 200
CAUSES = {
    "closer_forced": (THOUGHT, {"thinking_token_budget": 10}),
    "closer_supplied": (f"It is four.{END}", {}),
    "closer_after_loop": (LOOP, {}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("captures")


@pytest.fixture(scope="module")
async def d(folder):
    async with deploy(decode=2, captures=CaptureConfig(folder, share=1)) as deployment:
        yield deployment


def thinks(d, thought, then, **settings):
    """The model writes `thought`, and `then` after a closer in its prompt. It resumes where it was."""
    closer = d.encode("</think>")[0]

    async def rewrite(engine, position):
        prompt = list(script.prefills[-1].prompt)[len(script.prefills[0].prompt) :]
        if closer in prompt:
            closed = prompt.index(closer) + 1 + len(d.encode("\n\n"))
            script.outputs = [prompt[:closed] + d.encode(then + END)]

    script = d.write(f"<think>\n{thought}", before_prefill=rewrite, **settings)
    return script


async def captured(folder, reply):
    pattern = f"[!.]*{reply.headers['X-Request-Id']}*.json"
    await until(lambda: list(folder.glob(pattern)))
    return Capture.loads(next(folder.glob(pattern)).read_bytes())


@pytest.mark.parametrize("rule", CAUSES)
@pytest.mark.parametrize("options", [{}, {"stream": True}, {"stream": True, "logprobs": True}])
async def test_each_cause_is_a_decision_of_its_own_live_and_replayed(d, folder, rule, options):
    thought, asked = CAUSES[rule]
    script = thinks(d, thought, "and so on.\n</think>\n\nFour.", step_tokens=7)
    reply = await d.chat(**asked, **options)
    reasoning, content, _, finish = reply.summary
    assert (content, finish) == ("Four.", ["stop"]) and reasoning.endswith("and so on.")
    assert thought.startswith(reasoning.removesuffix("and so on.")) and len(reasoning) < len(LOOP) / 2
    _, resumed = script.decodes
    written = d.model.decode(resumed.prompt).rpartition("<think>")[2]
    assert written.endswith("\n</think>\n\n") and END not in written

    capture = await captured(folder, reply)
    result, [closing] = replay(capture), capture.closings
    assert (result.changes, result.decision_change, closing.cause) == ([], None, rule)
    assert [one.position for one in capture.decisions if one.rule == rule] == [closing.end - 1]
    tokens = annotate(capture).tokens
    written = tokens[closing.start : closing.end]
    assert {part for token in written for part, text in token.spans if text.strip()} == {"framing"}
    shown = "".join(text for token in tokens for part, text in token.spans if part == "reasoning")
    assert shown.split() == reasoning.split()


async def test_a_closing_sentence_is_framing_live_and_replayed(d, folder):
    script = thinks(d, THOUGHT, "Four.")
    reply = await d.chat(thinking_token_budget=7, stream=True)
    assert reply.summary[:2] == ("Step 0 holds.", "Four.")
    assert d.model.decode(script.decodes[1].prompt).endswith("holds.\n\nI must answer now.\n</think>\n\n")
    assert not replay(await captured(folder, reply)).changes


@pytest.mark.parametrize(
    ("thought", "asked"),
    [
        (THOUGHT, {"thinking_token_budget": 7, "max_tokens": 20}),
        (THOUGHT, {"thinking_token_budget": 0}),
        (f"It is four.{END}", {}),
    ],
    ids=["little room", "no thought", "the model ended it"],
)
async def test_only_a_cut_thought_with_room_to_spare_gets_the_sentence(d, thought, asked):
    script = thinks(d, thought, "Four.")
    assert (await d.chat(**asked)).summary[1] == "Four."
    written = d.model.decode(script.decodes[-1].prompt)
    assert written.endswith("</think>\n\n") and "answer now" not in written


@pytest.mark.parametrize("rule", CAUSES)
async def test_each_choice_is_closed_by_itself(d, rule):
    thought, asked = CAUSES[rule]
    thinks(d, thought, "Four.", step_tokens=5000)
    reply = await d.chat(**asked, n=2)
    assert [choice.content for choice in reply.choices.values()] == ["Four.", "Four."]


@pytest.mark.parametrize("position", [5, 16])
@pytest.mark.parametrize("asked", [{}, {"tool_choice": "required"}, {"parallel_tool_calls": False}])
async def test_a_closing_outlives_a_worker_that_fails_before_or_after_it(d, position, asked):
    thinks(d, THOUGHT, call(), before_step=fail_at(position))
    reply = await d.chat(tools=TOOLS, thinking_token_budget=10, stream=True, **asked)
    assert reply.summary == expected(d.model.decode(d.encode(f"<think>\n{THOUGHT}")[1:10]).strip())
    await d.all_ready()


async def test_a_turn_that_ends_in_its_thought_is_made_to_go_on_only_once(d):
    script = thinks(d, f"Hm.{END}", "<think>\nHm again.")
    assert (await d.chat()).summary[1:] == ("", [], ["stop"]) and len(script.decodes) == 2


async def test_a_turn_that_ends_in_a_second_thought_after_a_budget_goes_on(d):
    script = thinks(d, THOUGHT, "<think>\nHm again.")
    await d.chat(thinking_token_budget=5)
    assert d.model.decode(script.decodes[2].prompt).endswith("Hm again.\n</think>\n\n")


@pytest.mark.parametrize("ending", [END, f"\n</think>{END}"])
async def test_a_budget_waits_for_calls_in_the_thought_which_then_count(d, ending):
    script = thinks(d, f"Hm.\n{call()}\n{call()}{ending}", "Four.")
    reply = await d.chat(tools=TOOLS, thinking_token_budget=25)
    assert reply.summary[2] == [("note", {"text": NOTE})] * 2 and len(script.decodes) == 1


@pytest.mark.parametrize(
    "markup",
    [f"{call()}\nOr not.", "<tool_call>" + "\n" * 600, call().replace("note", "other")],
    ids=["text after a call", "a bare opener", "a tool that was not offered"],
)
async def test_a_budget_waits_for_nothing_else(d, markup):
    thinks(d, f"Hm.\n{markup}{THOUGHT}", "Four.")
    reasoning, content, calls, _ = (await d.chat(tools=TOOLS, thinking_token_budget=25)).summary
    assert (content, calls) == ("Four.", []) and "Step" not in reasoning


async def test_a_budget_does_not_cut_a_character(d):
    for budget in range(4, 9):
        thinks(d, "🪴" * 20, "Four.")
        reasoning = (await d.chat(thinking_token_budget=budget)).summary[0]
        assert set(reasoning) == {"🪴"}


async def test_a_new_turn_after_a_closing_ends_the_answer(d, folder):
    thinks(d, THOUGHT, "Four.<|im_start|>user\nAnd now?")
    reply = await d.chat(thinking_token_budget=5)
    assert reply.summary[1:] == ("Four.", [], ["stop"])
    assert not replay(await captured(folder, reply)).changes


@pytest.mark.parametrize("then", ["and so on.\n</think>\n\nFour.", "Four."])
async def test_logprobs_show_no_hidden_reasoning_and_all_of_the_answer(d, then):
    thinks(d, THOUGHT, then)
    reply = await d.chat(thinking_token_budget=5, include_reasoning=False, logprobs=True)
    entries = json.loads(reply.text)["choices"][0]["logprobs"]["content"]
    assert "".join(entry["token"] for entry in entries).removesuffix(END).strip() == "Four."


@pytest.mark.parametrize(
    ("output", "asked"),
    [
        (f"<think>\n{LOOP}", {"ignore_eos": True}),
        (f"<think>\nHm.{END}", {"ignore_eos": True}),
        (f"<think>\nHm.\n</think>\n\n{LOOP}{END}", {}),
        ("<think>\n" + "\n".join(f"Row {n}: dry." for n in range(400)) + f"\n</think>\n\nFour.{END}", {}),
    ],
    ids=[
        "a loop under ignore_eos",
        "an end under ignore_eos",
        "a loop in content",
        "a thought that moves on",
    ],
)
async def test_what_is_left_alone(d, output, asked):
    script = d.write(output, step_tokens=100)
    assert (await d.chat(**asked)).usage["completion_tokens"] == len(script.outputs[0])
    assert len(script.decodes) == 1


@pytest.mark.parametrize("passage", [1, 2, 17, 333, 500, 1999])
def test_a_loop_is_a_thousand_tokens_and_three_copies_of_one_passage(passage):
    tokens = random.Random(passage).sample(range(1, 50_000), passage)
    loop = (tokens * LOOP_TOKENS)[: max(LOOP_TOKENS, 3 * passage)]
    ids = array("I", [0] * 50 + loop)
    assert _loops(ids, len(ids)) and not _loops(ids, len(ids) - 1)
