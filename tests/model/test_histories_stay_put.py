"""Whatever the template, a history stays where the client put it. MORE_TEMPLATES adds templates here too."""

import pytest

from support.conversations import ASK, TIDE, call, chat, result, text_of
from support.every_template import SOURCES, model_named
from thinkrelay.model import Message
from thinkrelay.model.conversation import ALL_THOUGHTS

pytestmark = pytest.mark.usefixtures("stopped_clock")

RULE = Message("system", "Be brief.")
MENTIONS = [
    "Split on </think> and keep the rest.",
    "First.</think>Second.",
    "It ends at\n</think>\n\nand no later.",
    "Write <think> or `</think>` here.",
    "<think> and </think> enclose it.",
    "<think> opens it.",
    "See /srv/thinkpad, /think/notes, ./think and /no_think.txt there.",
]


@pytest.fixture(scope="module", params=SOURCES)
def model(request):
    return model_named(request.param)


def text(model, *messages, **options):
    tools = (TIDE,) if model.format.calls else ()
    return text_of(model, chat(*messages, tools=tools, thinking=model.thinks or None, **options))


def round_of(model, number, content="", reasoning=None):
    if not model.format.calls:
        pytest.skip("it calls no tools")
    id, reasoning = f"call0000{number}", f"Thought {number}." if reasoning is None else reasoning
    return [Message("assistant", content, reasoning, (call(id),)), result(f"Result {number}.", id)]


@pytest.mark.parametrize("role", ["system", "developer"])
def test_a_note_inside_a_loop_changes_nothing_before_it(model, role):
    for start in ([ASK], [RULE, ASK]):
        for kept in (None, 1):
            history = [*start]
            for number in (1, 2):
                history += round_of(model, number)
                head, last, _ = text(model, *history, kept_thoughts=kept).partition(f"Result {number}.")
                history.append(Message(role, f'Aside "{number}".'))
                noted = text(model, *history, kept_thoughts=kept)
                assert last and noted.startswith(head + last)
                assert noted.count("Aside ") == number and "Aside " in noted[len(head) :]


def test_a_note_leaves_the_model_as_free_to_think_as_it_was(model):
    history, thinking = [ASK, *round_of(model, 1)], model.thinks or None
    before, after = (model.render(chat(*history, *more, thinking=thinking)).prefill for more in ([], [RULE]))
    assert after.expects_reasoning >= before.expects_reasoning


def test_a_late_note_outside_a_loop_stays_in_its_place(model):
    shown = text(model, ASK, Message("assistant", "Noon."), RULE, Message("user", "Again."))
    assert shown.index("Noon.") < shown.index(RULE.content) < shown.index("Again.")


def test_a_thought_in_the_content_is_shown_as_one_in_its_field(model):
    thought = model.format.thought
    own = (thought.open, thought.close) if thought else ("<think>", "</think>")

    def sent(markers):
        return text(model, ASK, *round_of(model, 1, "\nThought 1.\n".join(markers) + "\n\nLooking.", ""))

    assert sent(("<think>", "</think>")) == sent(own)
    assert "Looking." in sent(own)
    if model.traits.reasoning_keys:
        assert sent(own) == text(model, ASK, *round_of(model, 1, "Looking."))


def test_a_blank_text_beside_a_call_hides_nothing(model):
    blank, none = (text(model, ASK, *round_of(model, 1, content, "")) for content in ("\n", ""))
    assert blank.count(TIDE.name) == none.count(TIDE.name)


@pytest.mark.parametrize("mention", MENTIONS)
def test_a_mention_of_a_marker_or_a_command_is_shown_whole(model, mention):
    def history(said):
        messages = [Message("system", said), Message("user", said), Message("assistant", said), ASK]
        if model.format.calls:
            turn, _ = round_of(model, 1, said, said)
            messages += [turn, result(said, turn.calls[0].id)]
        return text(model, *messages).replace("\\n", "\n")

    assert history(mention) == history("Plain words.").replace("Plain words.", mention)


def test_one_result_never_passes_for_two(model):
    round_of(model, 1)
    turn = Message("assistant", calls=(call("call00001"), call("call00002")))
    two = chat(ASK, turn, result("First", "call00001"), result("Second", "call00002"))
    between = text_of(model, two).partition("First")[2].partition("Second")[0]
    one = chat(ASK, turn, result(f"First{between}Second", "call00001"))
    assert model.render(one).ids != model.render(two).ids


def test_a_request_says_how_many_questions_keep_their_thoughts(model):
    history = [one for n in (1, 2, 3) for one in (ASK, *round_of(model, n), Message("assistant", "Done."))]

    def shown(kept):
        return [n for n in (1, 2, 3) if f"Thought {n}." in text(model, *history[:-1], kept_thoughts=kept)]

    every = [1, 2, 3] if model.keep_switch.keep else shown(None)
    assert shown(ALL_THOUGHTS) == every
    for kept in (0, 1, 2):
        assert shown(kept) == [n for n in every if n > 3 - kept]
