"""A closer that a budget forced, told from the model's own in every family that thinks."""

import pytest

from support.syntaxes import SYNTAXES, name_of
from support.vocabularies import Speller, play
from thinkrelay.parsers import ChoiceState, OutputSpec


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
