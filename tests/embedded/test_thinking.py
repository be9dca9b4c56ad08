"""Deferral. A logit bias gives the model one thing to say, so each answer is known."""

import pytest
from embedded import tiny
from embedded.tiny import ids

from thinkrelay.engines.embedded.thought import Spellings, Thought
from thinkrelay.proto import relay_pb2 as wire

OPEN, CLOSED, UNDECIDED = wire.THINKING_OPEN, wire.THINKING_CLOSED, wire.THINKING_UNDECIDED
YES = tiny.tag("yes")
DONE = "yes<|im_end|>"
IN_PIECES = {"thought_opener": ids("<thought", ">"), "thought_closer": ids("</", "thought", ">")}
WAITS = {"thinking": OPEN, "require_reasoning": True, "grammar": YES}


def spelling_the_thought(closer):
    return tiny.tag({"type": "tag", "begin": "", "content": {"type": "any_text"}, "end": closer}, "yes")


CASES = {
    "a closed thought binds the first token": ({"grammar": YES}, "a", DONE),
    "closed outranks require_reasoning": ({**WAITS, "thinking": CLOSED}, "a", DONE),
    "an open thought holds the grammar": ({**WAITS, "max_tokens": 3}, "a", "aaa"),
    "so does an undecided one": ({**WAITS, "thinking": UNDECIDED, "max_tokens": 3}, "a", "aaa"),
    "the first token closes": (WAITS, "</think>", "</think>" + DONE),
    "the first token ends a closer in pieces": (
        {**WAITS, **IN_PIECES, "prompt": ids("so", "</th")},
        "ought>",
        "ought>" + DONE,
    ),
    "pieces do not make a one-token closer": (
        {**WAITS, "prompt": ids("</thin", "k"), "max_tokens": 3},
        ">",
        ">>>",
    ),
    "a turn may end in its thought": (WAITS, "<|im_end|>", "<|im_end|>"),
    "a grammar resumes": (
        {"grammar": tiny.tag("oh yes"), "prompt": ids("Hi oh "), "grammar_consumed": 3},
        "a",
        DONE,
    ),
    "a grammar ends though the answer does not": (
        {"grammar": tiny.tag("x"), "ignore_eos": True, "max_tokens": 4},
        "a",
        "x<|im_end|>aa",
    ),
}


@pytest.mark.parametrize(("settings", "favourite", "expected"), CASES.values(), ids=CASES)
async def test_answer(answer, settings, favourite, expected):
    [token] = ids(favourite)
    assert tiny.text((await answer(tiny.task(logit_bias={token: 100}, **settings))).tokens) == expected


async def test_no_token_runs_past_the_closer_of_a_waiting_grammar(answer):
    bias = {ids(">.")[0]: 100, ids(">")[0]: 50}
    result = await answer(tiny.task(ids("</", "thought"), logit_bias=bias, **WAITS, **IN_PIECES))
    assert tiny.text(result.tokens) == ">" + DONE


async def test_free_text_does_not_admit_the_end_token(answer):
    bias = {tiny.END: 100, tiny.CLOSER: 50}
    result = await answer(tiny.task(thinking=OPEN, grammar=spelling_the_thought("</think>"), logit_bias=bias))
    assert tiny.text(result.tokens) == "</think>" + DONE


@pytest.mark.parametrize(
    ("pieces", "state"),
    [
        ([" ", "\n", "<", "thought", ">"], OPEN),
        (["so", "<thought", ">"], UNDECIDED),
        (["<thought", ">.", "<", "</th", "ought>"], CLOSED),
        (["<thought", ">", "</th", " ", "ought>"], OPEN),
    ],
)
def test_markers_in_pieces_count_however_they_are_split(pieces, state):
    spellings = Spellings([tiny.text([token]).encode() for token in range(tiny.SIZE)])
    thought = Thought(tiny.task(**IN_PIECES), spellings, UNDECIDED)
    for token in ids(*pieces):
        thought.feed(token)
    assert thought.state == state
