"""A closer that was written for the model, and what follows it, in every family that thinks."""

import json
from dataclasses import replace

import pytest

from support.syntaxes import BY_NAME, SYNTAXES, name_of
from support.vocabularies import Speller, play, read
from thinkrelay.parsers import ChoiceState, Closing, ClosingCause, OutputSpec, Tool, TurnStarts, collect
from thinkrelay.parsers.turn.framing import HELD_TOKENS


@pytest.mark.parametrize("syntax", [syntax for syntax in SYNTAXES if syntax.thought], ids=name_of)
@pytest.mark.parametrize("whole_markers", [True, False])
@pytest.mark.parametrize("size", [1, 1000])
def test_a_closer_is_forced_exactly_when_it_ends_past_the_budget(syntax, whole_markers, size):
    speller = Speller(syntax.tokens.split() if whole_markers else ())
    opener, closer = syntax.format.thought_opener, syntax.format.thought_closer
    text = syntax.turn("Let me see.", "Yes.", ())
    inside = text if syntax.prefill.starts_in_reasoning else text.partition(opener)[2]
    needed = len(speller.encode(inside.partition(closer)[0] + closer))

    for budget, forced in ((None, False), (needed, False), (needed - 1, True), (0, True)):
        state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, OutputSpec())
        state.limit_thought(budget)
        play(state, speller.encode(text), size)
        rules = {decision.rule for decision in state.decisions} & {"closer_forced", "thought_closed"}
        assert (state.closer_forced, rules) == (forced, {"closer_forced" if forced else "thought_closed"})


@pytest.mark.parametrize("syntax", [syntax for syntax in SYNTAXES if syntax.thought], ids=name_of)
@pytest.mark.parametrize("whole_markers", [True, False])
@pytest.mark.parametrize(("between", "rule"), [("", "closer_supplied"), ("More.", "thought_closed")])
def test_a_closer_just_after_an_end_token_is_not_the_models(syntax, whole_markers, between, rule):
    speller = Speller(syntax.tokens.split() if whole_markers else ())
    thought, closer, rest = syntax.turn("Let me see.", "Yes.", ()).partition(syntax.format.thought_closer)
    ids = [*speller.encode(thought), speller.end, *speller.encode(between + closer + rest)]
    state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, OutputSpec())
    play(state, ids)
    assert [decision.rule for decision in state.decisions if decision.before == "reasoning"] == [rule]


def test_prose_is_still_prose_after_an_end_token():
    syntax, speller = next(one for one in SYNTAXES if one.name == "qwen3"), Speller()
    state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, OutputSpec())
    state.feed([*speller.encode(syntax.turn("Let me see.", "Yes.", ())), speller.end])
    assert state.in_prose


THINKING = [syntax for syntax in SYNTAXES if syntax.thought]
FLAT = [syntax for syntax in THINKING if syntax.format.thought]
STARTS = TurnStarts("<|turn|>assistant", ("<|turn|>",))
NOTE = ("note", {"text": "a"})
WITH_TOOL = OutputSpec((Tool("note", {"type": "object", "properties": {"text": {"type": "string"}}}),))


def interrupted(syntax, rest, spec=WITH_TOOL, cause=ClosingCause.BUDGET, whole_markers=True):
    """The thought "So far" is closed for the model, which then writes `rest`. Any chunking gives the same."""
    speller, closer = (
        Speller([*syntax.tokens.split() * whole_markers, "<|turn|>"]),
        syntax.format.thought_closer,
    )
    thought = syntax.turn("So far", "Yes.").partition("So far")[0] + "So far"
    ids, written = speller.encode(thought), speller.encode(f" Time is up.{closer}")
    closings = [Closing(cause, len(ids), len(ids) + len(written))]
    ids += written + speller.encode(rest)
    vocabulary = speller.vocabulary()
    vocabulary.turn_starts, results = STARTS, []
    for size in (1, 7, len(ids)):
        state = ChoiceState(syntax.format, vocabulary, syntax.prefill, spec)
        events = [
            e for at in range(0, len(ids), size) for e in state.feed_with(ids[at : at + size], closings)
        ]
        answer = collect(events + state.finish(cut=False))
        calls = [(call.name, json.loads(call.arguments)) for call in answer.calls]
        results.append(
            (answer.reasoning, answer.content.strip(), calls, [one.rule for one in state.decisions])
        )
    assert results[0] == results[1] == results[2]
    return results[0]


def after_closer(syntax, content="", calls=()):
    return syntax.turn("So far", content, calls).partition(syntax.format.thought_closer)[2]


@pytest.mark.parametrize("syntax", THINKING, ids=name_of)
@pytest.mark.parametrize("whole_markers", [True, False])
@pytest.mark.parametrize("cause", ClosingCause)
def test_all_of_a_closing_is_framing_and_the_model_may_answer_or_call(syntax, whole_markers, cause):
    for content, calls in (("Four.", []), ("", [NOTE]), ("la " * HELD_TOKENS + "la", [])):
        rest = after_closer(syntax, content, calls)
        *answer, rules = interrupted(syntax, rest, cause=cause, whole_markers=whole_markers)
        assert answer == ["So far", content, calls] and cause.value in rules


@pytest.mark.parametrize("syntax", THINKING, ids=name_of)
@pytest.mark.parametrize("whole_markers", [True, False])
def test_what_the_model_soon_closes_as_a_thought_is_reasoning(syntax, whole_markers):
    rest = f"and on{syntax.format.thought_closer}{after_closer(syntax, 'Four.')}"
    assert interrupted(syntax, rest, whole_markers=whole_markers)[:3] == ("So farand on", "Four.", [])


@pytest.mark.parametrize("syntax", FLAT, ids=name_of)
@pytest.mark.parametrize("whole_markers", [True, False])
def test_later_markers_are_framing_and_a_second_thought_is_reasoning(syntax, whole_markers):
    opener, closer, long = syntax.format.thought_opener, syntax.format.thought_closer, "x" * HELD_TOKENS
    assert interrupted(syntax, f"{long}{closer} y", whole_markers=whole_markers)[:2] == (
        "So far",
        f"{long} y",
    )
    for before in ("", "Well. ", long):
        rest = f"{before}{opener}{long}{closer}Four."
        assert interrupted(syntax, rest, whole_markers=whole_markers)[:2] == (
            f"So far{long}",
            f"{before}Four.",
        )


@pytest.mark.parametrize("syntax", THINKING, ids=name_of)
@pytest.mark.parametrize("content", ["Four.", "x" * HELD_TOKENS])
@pytest.mark.parametrize("role", ["user", "assistant"])
def test_a_new_turn_ends_this_one(syntax, content, role):
    *answer, rules = interrupted(syntax, f"{after_closer(syntax, content)}<|turn|>{role}\nFive.")
    assert answer == ["So far", content, []] and "new_turn" in rules


@pytest.mark.parametrize("syntax", FLAT, ids=name_of)
def test_a_turn_that_begins_anew_before_any_answer_goes_on(syntax):
    rest = f"\n<|turn|>assistant\n{syntax.format.thought_opener}more{syntax.format.thought_closer}Four."
    assert interrupted(syntax, rest)[:2] == ("So farmore", "Four.")


@pytest.mark.parametrize("syntax", FLAT, ids=name_of)
def test_markers_in_a_value_stay_there_after_a_closing(syntax):
    call = ("note", {"text": f"a {syntax.format.thought_opener} b {syntax.format.thought_closer} c"})
    assert interrupted(syntax, after_closer(syntax, calls=[call]))[:3] == ("So far", "", [call])


def test_markers_in_a_json_answer_stay_there_after_a_closing():
    syntax, answer = next(one for one in FLAT if one.name == "qwen3"), '{"a": "x</think>y"}'
    assert interrupted(syntax, answer, OutputSpec(response_schema={"type": "object"}))[1] == answer


@pytest.mark.parametrize("name", ["qwen3", "glm-5.3", "gemma-4"])
def test_in_any_other_answer_only_special_markers_that_end_the_turn_are_framing(name):
    syntax = next(one for one in FLAT if one.name == name)
    opener, closer = syntax.format.thought_opener, syntax.format.thought_closer
    text = syntax.turn("So far", "Four.")
    for ending in (closer, f"{closer}\n", f"{opener}\n{closer}"):
        assert read(syntax, text + ending)[0].content == "Four."
        assert read(syntax, text + ending, cut=True)[0].content == f"Four.{ending}"
        assert read(syntax, f"{text}{ending}!")[0].content == f"Four.{ending}!"
    speller = Speller(syntax.tokens.split())
    state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, OutputSpec())
    assert collect(play(state, [*speller.encode(text), *closer.encode()])).content == f"Four.{closer}"


BARE = '{"name": "note", "arguments": {"text": "a"}}'


@pytest.mark.parametrize(
    ("name", "answer", "calls"),
    [
        ("qwen3", f"\n\n{BARE}\n", [NOTE]),
        ("qwen3", f"{BARE}\n{BARE}", [NOTE, NOTE]),
        ("qwen3", f"{BARE}\n</tool_call>", [NOTE]),
        ("qwen3", BARE.replace('"a"', f'"{"a" * HELD_TOKENS}"'), [("note", {"text": "a" * HELD_TOKENS})]),
        ("hunyuan-a13b", f"[{BARE}, {BARE}]", [NOTE, NOTE]),
        ("deepseek-v3.1", 'note{"text": "a"}', [NOTE]),
    ],
)
def test_an_answer_of_nothing_but_bare_calls_is_those_calls_only_after_a_closing(name, answer, calls):
    syntax = BY_NAME[name]
    _, content, made, rules = interrupted(syntax, answer)
    assert (content, made, "opener_recovered" in rules) == ("", calls, True)
    if "</tool_call>" not in answer:
        assert not read(syntax, syntax.turn("So far", answer), WITH_TOOL)[0].calls


@pytest.mark.parametrize(
    "answer",
    [
        f"Like so: {BARE}",
        f"Like so:\n{BARE}",
        f"{BARE}\nThat is how.",
        f"{BARE}{' ' * HELD_TOKENS}That is how.",
        f"```json\n{BARE}\n```",
        f"> {BARE}",
        BARE[:-3],
        BARE.replace("note", "other"),
        BARE + BARE.replace("note", "other"),
        '{"name": "note"}',
        '{"text": "a"}',
        "note",
    ],
)
def test_a_bare_call_that_is_broken_unknown_or_beside_other_text_stays_text(answer):
    assert interrupted(BY_NAME["qwen3"], answer)[1:3] == (answer, [])


def test_a_bare_call_stays_text_under_a_grammar_that_has_not_checked_it():
    strict = OutputSpec((replace(WITH_TOOL.tools[0], strict=True),))
    assert interrupted(BY_NAME["qwen3"], BARE, strict)[1:3] == (BARE, [])
