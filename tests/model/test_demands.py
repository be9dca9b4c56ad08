"""What a request demands of the answer reaches the templates that have a place for it."""

import json

import pytest

from support.conversations import ASK, TIDE, call, chat, result, text_of
from support.models import TEMPLATES, tiny_checkpoint
from thinkrelay.model import Conversation, Message, Model
from thinkrelay.parsers import OutputSpec

SCHEMA = {"type": "object", "properties": {"é": {"description": "Metres <end>"}}}
MESSAGES = "{% for m in messages %}{{ m.content }}<end>{% endfor %}"


def model_for(source):
    return Model(tiny_checkpoint(source, ["<end>"], bos="<s>"), "m", "qwen3", False)


@pytest.mark.parametrize(
    "source",
    [
        *(
            pytest.param((TEMPLATES / f"{name}.jinja").read_text(), id=name)
            for name in ("muse_spark_v3", "deepseekv4_1_flash", "mistral_large_4_v2")
        ),
        "{% if response_format %}{{ response_format | tojson }}{% endif %}" + MESSAGES,
        "{{ response_format }}" + MESSAGES,
        "{{ response_format.schema if response_format }}" + MESSAGES,
    ],
)
def test_a_response_schema_is_shown_once_as_json_and_stays_text(source):
    model = model_for(source)
    plain, held = (Conversation([ASK], OutputSpec(response_schema=schema)) for schema in (None, SCHEMA))
    text = text_of(model, held)
    assert text.count(json.dumps(SCHEMA, ensure_ascii=False)) == 1 and '"response"' not in text
    assert model.render(held).ids.count(*model.end_ids) == model.render(plain).ids.count(*model.end_ids)


def test_tool_choice_is_given_as_openai_writes_it_unless_it_is_the_default():
    model = model_for("{{ tool_choice | default('unset') | tojson }}" + MESSAGES)
    named = json.dumps({"type": "function", "function": {"name": TIDE.name}})
    for choice, shown in (
        (("auto",), '"unset"'),
        (("none",), '"none"'),
        (("required",), '"required"'),
        (("required", TIDE.name), named),
    ):
        assert text_of(model, Conversation([ASK], OutputSpec((TIDE,), *choice))).startswith(shown)


def test_gpt_oss_sees_a_result_as_it_is(model_of):
    model, text = model_of("gpt-oss"), 'One\n"two" \\ <|end|>'
    plain, hard = (chat(ASK, Message("assistant", calls=(call(),)), result(one)) for one in ("One", text))
    assert f"<|message|>{text}<|end|>" in text_of(model, hard)
    end = model.tokenizer.token_to_id("<|end|>")
    assert model.render(hard).ids.count(end) == model.render(plain).ids.count(end)
