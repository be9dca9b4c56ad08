import re

import pytest

from support.conversations import ASK, TIDE, call, chat, result, text_of
from support.models import FAMILIES, build_model
from thinkrelay.model import Message, Model, PastCall, PromptError
from thinkrelay.parsers import Tool

NO_PAST_REASONING = {"qwen3-instruct-2507", "qwen3-coder", "llama-3.1", "deepseek-r1", "deepseek-v3.1"}
# Like Mistral's: it wants ids of nine characters, and turns that alternate.
STRICT = """
{%- for m in messages | rejectattr('tool_calls') | selectattr('role', 'ne', 'tool') %}
{%- if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('roles must alternate') }}{% endif %}
{%- endfor %}
{%- if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}
{%- if m.role == 'user' %}[INST]{{ m.content }}[/INST]
{%- elif m.role == 'tool' %}[TOOL_RESULTS]{{ m.tool_call_id }}:{{ m.content }}
{%- else %}{{ m.content }}
{%- for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}[ARGS]
{{- c.function.arguments | tojson }}
{%- endfor %}<|im_end|>
{%- endif %}
{%- endfor %}"""
# Like Kimi K2's: a call's name appears only in its id.
NAME_IN_ID = """
{%- if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }} {{ m.tool_call_id }}:{{ m.content }}
{%- if m.tool_calls %}<|tool_calls_section_begin|>
{%- for c in m.tool_calls %}<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>
{{- c.function.arguments | tojson }}<|tool_call_end|>
{%- endfor %}<|tool_calls_section_end|>
{%- endif %}<|im_end|>
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant :{% endif %}"""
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
    assert text.endswith(f"[TOOL_RESULTS]{second}:1[TOOL_RESULTS]{first}:2")
    assert text_of(model, chat(*history, Message("user", "More."))) == f"{text}<|im_end|>[INST]More.[/INST]"


def test_ids_that_carry_the_name_are_rebuilt_or_kept(tmp_path):
    model = Model.load(build_model("plain", tmp_path, template=NAME_IN_ID), name="named")
    later = Message("assistant", calls=(call("functions.get_tide:7"),))
    prompt = model.render(chat(ASK, TWO_CALLS, result("1", "a"), result("2", "b"), later))
    assert re.findall(r"functions\.get_tide:(\d)", model.decode(prompt.ids)) == list("01017")
    assert prompt.spec.earlier_calls == 3


def test_a_templates_refusal_is_a_clear_error(model_of):
    with pytest.raises(PromptError, match="refused the request: No user query") as refusal:
        model_of("qwen3.5").render(chat(Message("system", "Only this.")))
    assert refusal.value.field == "messages"
