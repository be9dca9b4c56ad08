from dataclasses import replace

import pytest

from support.conversations import ASK, call, chat, result, text_of
from thinkrelay.model import Message, PromptError

OPEN, CLOSED = ("open", True), ("closed", False)
MAY_THINK, WILL_NOT = ("undecided", True), ("undecided", False)
MODES = {  # by default, switched on, switched off
    "qwen3": (MAY_THINK, MAY_THINK, CLOSED),
    "qwen3-instruct-2507": (WILL_NOT, WILL_NOT, WILL_NOT),
    "qwen3-thinking-2507": (OPEN, OPEN, OPEN),
    "qwen3-coder": (WILL_NOT, WILL_NOT, WILL_NOT),
    "qwen3.5": (OPEN, OPEN, CLOSED),
    "nemotron-3-nano": (OPEN, OPEN, CLOSED),
    "glm-4.6": (MAY_THINK, MAY_THINK, CLOSED),
    "glm-4.7": (OPEN, OPEN, CLOSED),
    "glm-5.3": (OPEN, OPEN, OPEN),
    "deepseek-r1": (OPEN, OPEN, OPEN),
    "deepseek-v3.1": (CLOSED, OPEN, CLOSED),
    "gemma-4": (CLOSED, MAY_THINK, CLOSED),
    "gpt-oss": (MAY_THINK, MAY_THINK, MAY_THINK),
    "muse-glimmer": (MAY_THINK, MAY_THINK, MAY_THINK),
    "muse-spark": (MAY_THINK, MAY_THINK, MAY_THINK),
    "inkling": (MAY_THINK, MAY_THINK, WILL_NOT),
}
LOOP = [ASK, Message("assistant", reasoning="Look.", calls=(call(),))]


def state(model, *messages, **fields):
    prefill = model.render(chat(*messages, **fields)).prefill
    return prefill.tail, prefill.expects_reasoning


@pytest.mark.parametrize("family", MODES)
def test_each_mode_gives_its_tail(family, model_of):
    model = model_of(family)
    assert tuple(state(model, ASK, thinking=switch) for switch in (None, True, False)) == MODES[family]
    assert state(model, ASK, reasoning_effort="none") == MODES[family][2]


@pytest.mark.parametrize("family", ["qwen3", "glm-4.6"])
@pytest.mark.parametrize("text", ["</think>", "<think>", "", " \n", "assistant"])
def test_only_what_the_template_wrote_last_counts(family, text, model_of):
    model = model_of(family)
    assert state(model, Message("user", text)) == MAY_THINK
    assert state(model, *LOOP, result(text)) == MAY_THINK
    assert state(model, *LOOP, result(), Message("system", text)) == MAY_THINK


def test_after_a_result_the_tail_may_differ(model_of):
    assert state(model_of("gemma-4"), *LOOP, result(), thinking=True) == OPEN
    assert state(model_of("gemma-4"), *LOOP, result()) == WILL_NOT
    assert state(model_of("deepseek-r1"), *LOOP, result()) == MAY_THINK


def test_nothing_waits_for_a_switch_that_the_prompt_does_not_show(model_of):
    model = model_of("deepseek-v3.1")
    on, off = (chat(*LOOP, result(), thinking=switch) for switch in (True, False))
    assert text_of(model, on) == text_of(model, off)
    prompt = model.render(replace(on, output=replace(on.output, tool_choice="required")))
    assert (prompt.prefill.tail, prompt.prefill.expects_reasoning) == WILL_NOT
    assert "<think>" in prompt.constraint.whole and not prompt.constraint.after_thought


def test_an_empty_continued_message_decides_nothing(model_of):
    assert state(model_of("deepseek-r1"), ASK, Message("assistant"), continue_final_message=True) == MAY_THINK


def test_a_switch_by_name_outranks_the_effort_and_counts_only_if_it_is_read(model_of):
    on = {"enable_thinking": True}
    assert state(model_of("qwen3.5"), ASK, template_kwargs=on, reasoning_effort="none") == OPEN
    assert state(model_of("deepseek-v3.1"), ASK, template_kwargs=on) == CLOSED
    assert state(model_of("gpt-oss"), ASK, template_kwargs={"enable_thinking": False}) == MAY_THINK


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "glm-4.7", "deepseek-v3.1", "gemma-4"])
def test_a_switch_written_as_text_or_as_a_number_means_what_it_says(family, model_of):
    model = model_of(family)
    for values, mode in (
        (("true", "on", 1), MODES[family][1]),
        (("false", "False", "no", "0", 0), MODES[family][2]),
    ):
        for value in values:
            assert state(model, ASK, template_kwargs=dict.fromkeys(model.switch.on, value)) == mode, value


def test_any_variable_takes_false_as_text(model_of):
    past = [ASK, Message("assistant", "Yes.", "Ferns first."), ASK]
    for value, shown in (("false", True), ("true", False)):
        text = text_of(model_of("glm-4.7"), chat(*past, template_kwargs={"clear_thinking": value}))
        assert ("Ferns first." in text) == shown


def test_effort_goes_to_the_variable_that_the_template_reads(model_of):
    assert "Reasoning: low" in text_of(model_of("gpt-oss"), chat(ASK, reasoning_effort="low"))
    assert "strength: low" in text_of(model_of("muse-glimmer"), chat(ASK, reasoning_effort="low"))
    with pytest.raises(PromptError) as refusal:
        model_of("inkling").render(chat(ASK, reasoning_effort="heroic"))
    assert refusal.value.field == "reasoning_effort"


@pytest.mark.parametrize(
    ("family", "message", "expected"),
    [
        ("qwen3", Message("assistant", "<think>\nHm.\n</think>\n\nIt is"), CLOSED),
        ("qwen3.5", Message("assistant", "It is"), CLOSED),
        ("qwen3.5", Message("assistant", reasoning="First </think> I"), OPEN),
        ("qwen3.5", Message("assistant", "<think>\nFirst I"), OPEN),
        ("glm-4.7", Message("assistant", "<think>First I"), OPEN),
        ("deepseek-r1", Message("assistant", "<think>\nFirst I"), OPEN),
        ("gpt-oss", Message("assistant", "It is"), CLOSED),
        ("gpt-oss", Message("assistant", reasoning="First I"), OPEN),
    ],
)
def test_a_continued_message_sets_the_state(family, message, expected, model_of):
    model = model_of(family)
    assert state(model, ASK, message, continue_final_message=True) == expected
    assert text_of(model, chat(ASK, message, continue_final_message=True)).endswith((" I", "It is"))


def test_only_an_assistants_text_can_be_continued(model_of):
    for messages in ([ASK], LOOP):
        with pytest.raises(PromptError, match="can be continued"):
            model_of("qwen3").render(chat(*messages, continue_final_message=True))
