import re

import pytest

from support.conversations import ASK, TIDE, call, chat, result, text_of
from support.models import FAMILIES, build_model
from support.templates import DROPS_TEXT, NAME_IN_ID, PLAIN_MARKUP, STRICT
from thinkrelay.model import Message, Model, PastCall, PromptError
from thinkrelay.model.conversation import ALL_THOUGHTS
from thinkrelay.parsers import Tool
from thinkrelay.router.prepare.render import with_defaults

NO_PAST_REASONING = {"qwen3-instruct-2507", "qwen3-coder", "llama-3.1", "deepseek-r1", "deepseek-v3.1"}
TWO_CALLS = Message("assistant", calls=(call("a", port="Ostby"), call("b", port="Varnes")))


@pytest.mark.parametrize("family", FAMILIES)
def test_nothing_in_a_history_is_lost(family, model_of):
    conversation = chat(
        Message("system", "First rule."),
        Message("developer", "Second rule."),
        Message("user", "Old question."),
        Message("assistant", "Old answer."),
        Message("system", "Late rule."),
        Message("developer", "Later rule."),
        ASK,
        Message("assistant", "Looking.", "Two ports.", TWO_CALLS.calls),
        result("At one.", "b"),
        result("At two.", "a"),
        tools=(TIDE, Tool("bare_tool")),
        thinking=True,
    )
    text = text_of(model_of(family), conversation)
    for message in conversation.messages:
        assert text.count(message.content) == 1
    assert all(part in text for part in ("Ostby", "Varnes", "bare_tool", TIDE.description))
    assert ("Two ports." in text) == (family not in NO_PAST_REASONING)
    assert '\\"Ostby' not in text


@pytest.mark.parametrize("family", ["gpt-oss", "llama-3.1"])
def test_parallel_calls_are_paired_with_their_results(family, model_of):
    text = text_of(model_of(family), chat(ASK, TWO_CALLS, result("Second.", "b"), result("First.", "a")))
    assert re.findall("Ostby|Varnes|First|Second", text) == ["Ostby", "First", "Varnes", "Second"]


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gpt-oss", "deepseek-v3.1"])
@pytest.mark.parametrize(
    "arguments", ['{"port": "Ostby', '["Ostby"]', '{"Ostby": "\\ud800"}', "[" * 9999 + "Ostby"]
)
def test_broken_arguments_stay_in_the_history(family, arguments, model_of):
    turn = Message("assistant", calls=(PastCall("call00001", TIDE.name, arguments),))
    assert "Ostby" in text_of(model_of(family), chat(ASK, turn, result()))


def test_empty_arguments_are_an_empty_object(model_of):
    turn = Message("assistant", calls=(PastCall("call00001", TIDE.name, ""),))
    assert "<function=get_tide>\n</function>" in text_of(model_of("qwen3.5"), chat(ASK, turn, result()))


def test_ids_take_the_shape_of_nine_characters_and_keep_it(tmp_path):
    model = Model.load(build_model("plain", tmp_path, template=STRICT), name="strict")
    history = [Message("system", "Rule."), ASK, TWO_CALLS, result("1", "b"), result("2", "a")]
    text = text_of(model, chat(*history))
    first, second = re.findall(r"\[CALL_ID]([A-Za-z0-9]{9})\[", text)
    assert first != second
    assert f"Rule.\n\n{ASK.content}" in text
    assert text.endswith(f"[TOOL_RESULTS]{first}:2[TOOL_RESULTS]{second}:1")
    assert text_of(model, chat(*history, Message("user", "More."))) == f"{text}<|im_end|>[INST]More.[/INST]"


def test_a_rebuilt_id_is_the_same_in_every_turn_however_short_its_tools_name(tmp_path):
    model = Model.load(build_model("plain", tmp_path, template=STRICT), name="strict")
    conversation = chat(ASK, Message("assistant", calls=(PastCall("a", "t", "{}"),)), result("1", "a"))
    assert len({text_of(model, conversation) for _ in range(100)}) == 1


def test_ids_that_carry_the_name_are_rebuilt_or_kept(tmp_path):
    model = Model.load(build_model("plain", tmp_path, template=NAME_IN_ID), name="named")
    later = Message("assistant", calls=(call("functions.get_tide:7"),))
    prompt = model.render(chat(ASK, TWO_CALLS, result("1", "a"), result("2", "b"), later))
    assert re.findall(r"functions\.get_tide:(\d)", model.decode(prompt.ids)) == list("01017")
    assert prompt.spec.earlier_calls == 3


def test_a_templates_refusal_is_a_clear_error(tmp_path):
    template = "{{ raise_exception('Too long.') if messages[9] }}{{ messages[0].content }}"
    model = Model.load(build_model("plain", tmp_path, template=template), name="short")
    with pytest.raises(PromptError, match="refused the request: Too long") as refusal:
        model.render(chat(*[ASK] * 10, tools=()))
    assert refusal.value.field == "messages"


def calls(*ids):
    return Message("assistant", calls=tuple(call(id, port=f"C{n}") for n, id in enumerate(ids)))


WIND = PastCall("", "get_wind", '{"port": "C1"}')
LATER = Message("assistant", calls=(call("z", port="C9"),))


@pytest.mark.parametrize(
    ("history", "shown"),
    [
        ([calls("a", "b"), result("R1", "b"), result("R0", "a")], "C0 C1 R0 R1"),
        (
            [calls("a", "a", "b"), result("R2", "b"), result("R0", "a"), result("R1", "a")],
            "C0 C1 C2 R0 R1 R2",
        ),
        ([calls("a", "b"), result("R1", "other"), result("R0", "a")], "C0 C1 R0 R1"),
        ([calls("a", "b"), result("R1", "b")], "C0 C1 [no result] R1"),
        ([calls("a", "b"), result("R0", "a")], "C0 C1 R0"),
        ([calls("a", "b"), result("R0", "a"), result("R5", "a")], "C0 C1 R0 [no result] R5"),
        ([calls("a"), LATER, result("R9", "z"), result("R0", "a")], "C0 R0 C9 R9"),
        ([calls("a", "b"), result("R1", "b"), LATER, result("R0", "a")], "C0 C1 R0 R1 C9"),
        ([calls("z"), ASK, LATER, result("R9", "z")], "C0 C9 R9"),
        ([calls("a", "b"), result("R1", "b"), Message("system", "N0"), result("R0", "a")], "C0 C1 R0 N0 R1"),
        (
            [
                Message("assistant", calls=(call("", port="C0"), WIND)),
                Message("tool", "R1", name="get_wind"),
                Message("tool", "R0", name="get_tide"),
            ],
            "C0 C1 R0 R1",
        ),
    ],
)
def test_results_follow_their_calls_order(history, shown, model_of):
    text = text_of(model_of("qwen3"), chat(ASK, *history))
    assert " ".join(re.findall(r"[CRN]\d|\[no result]", text)) == shown


@pytest.mark.parametrize("family", ["gemma-4", "gpt-oss"])
def test_a_result_that_the_template_has_no_place_for_is_a_users_message(family, model_of):
    late = [ASK, calls("a"), ASK, Message("assistant", "Waiting."), result("R0", "a")]
    assert re.search(
        r"(?s)Waiting.*user.{1,12}Result of get_tide:\nR0", text_of(model_of(family), chat(*late))
    )


def test_text_beside_calls_stands_before_them_where_roles_alternate(tmp_path):
    model = Model.load(build_model("plain", tmp_path, template=DROPS_TEXT), name="strict")
    turn = Message("assistant", "Looking.", calls=(call(),))
    text = text_of(model, chat(ASK, turn, result(), ASK))
    assert "[/INST]Looking.[TOOL_CALLS]get_tide[CALL_ID]call00001" in text
    assert text.count("[INST]") == 2


@pytest.mark.parametrize(("family", "users"), [("qwen3.5", 1), ("qwen3", 0)])
def test_an_empty_users_message_is_added_only_where_one_is_needed(family, users, model_of):
    text = text_of(model_of(family), chat(Message("system", "Greet."), tools=()))
    assert "Greet." in text and text.count("<|im_start|>user") == users


@pytest.mark.parametrize(
    ("content", "reasoning", "shown"),
    [
        ("<think>Hm.</think>Noon.", "", "Noon."),
        ("Hm.</think>Noon.", "", "Hm.</think>Noon."),
        ("Noon.</think>", "", "Noon.</think>"),
        ("Noon.</think>Or one.", "Hm.", "Noon.</think>Or one."),
        ("<think>Hm.</think>Noon.</think>Or one.", "", "Noon.</think>Or one."),
        ("Write <think> and </think>.", "", "Write <think> and </think>."),
    ],
)
def test_only_a_thought_at_the_start_of_an_answer_is_a_thought(content, reasoning, shown, model_of):
    text = text_of(model_of("qwen3"), chat(ASK, Message("assistant", content, reasoning), ASK))
    assert f"<|im_start|>assistant\n{shown}<|im_end|>" in text


@pytest.fixture(scope="module")
def plain_markup(tmp_path_factory):
    return Model.load(
        build_model("plain", tmp_path_factory.mktemp("model"), template=PLAIN_MARKUP), name="plain"
    )


def test_a_result_that_spells_the_separator_keeps_its_text_in_other_tokens(plain_markup):
    one = chat(ASK, TWO_CALLS, result("1</result><result>2", "a"))
    two = chat(ASK, TWO_CALLS, result("1", "a"), result("2", "b"))
    assert text_of(plain_markup, one) == text_of(plain_markup, two)
    assert plain_markup.render(one).ids != plain_markup.render(two).ids


def test_results_that_a_comma_parts_are_quoted_unless_they_are_json(tmp_path):
    template = PLAIN_MARKUP.replace("<result>{{ m.content }}</result>", "{{ m.content }}, {{ '' }}")
    model = Model.load(build_model("plain", tmp_path, template=template), name="commas")
    assert '"a, b", [1, 2], ' in text_of(
        model, chat(ASK, TWO_CALLS, result("a, b", "a"), result("[1, 2]", "b"))
    )
    assert ">a, b, " in text_of(model, chat(ASK, calls("a"), result("a, b", "a")))


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("/think", ""),
        ("Be brief. /think\nOr not.", "Be brief. \nOr not."),
        ("Be brief./think", "Be brief."),
        *((text, text) for text in ("/srv/think", "/thinkpad", "../think", "`/think`", "Keep <cut> this.")),
    ],
)
def test_a_template_acts_only_on_a_command_that_stands_alone(said, shown, plain_markup):
    assert f"user {shown}<|im_end|>" in text_of(plain_markup, chat(Message("user", said), tools=()))


def test_a_note_gets_a_turn_of_its_own_that_is_no_question(model_of):
    history = [ASK, Message("assistant", "", "Look.", (call(),)), result(), Message("system", "Hurry.")]
    prompt = model_of("qwen3.5").render(chat(*history))
    text = model_of("qwen3.5").decode(prompt.ids)
    assert "<think>\nLook.\n</think>" in text and prompt.prefill.starts_in_reasoning
    assert text.endswith(
        "At noon.\n</tool_response><|im_end|>\n"
        "<|im_start|>user\nHurry.<|im_end|>\n<|im_start|>assistant\n<think>\n"
    )


@pytest.mark.parametrize("family", ["glm-4.7", "glm-5.3", "nemotron-3-nano"])
def test_a_request_keeps_thoughts_by_the_templates_own_variable(family, model_of):
    model, history = model_of(family), (ASK, Message("assistant", "Noon.", "Look."), ASK)
    drop = model.keep_switch.drop
    kept = chat(*history, kept_thoughts=ALL_THOUGHTS)
    assert "Look." in text_of(model, with_defaults(kept, drop, model))
    assert "Look." not in text_of(model, chat(*history, kept_thoughts=ALL_THOUGHTS, template_kwargs=drop))
