import json
import random

import pytest

from support.conversations import ASK, TIDE, call, chat, result, text_of
from support.models import FAMILIES, build_model
from thinkrelay.model import Message, Model, PastCall, PromptError
from thinkrelay.model.tokenize.control_tokens import SENTINEL
from thinkrelay.parsers import Tool


def everywhere(text, in_answers=None):
    """A conversation with `text` in every place where a client can put some."""
    schema = {"type": "object", "properties": {text: {"type": "string", "description": text, "enum": [text]}}}
    schema["properties"][text][f"x{text}"] = text
    past = PastCall(f"id{text}", f"f{text}", json.dumps({text: text, "deep": [{text: text}]}))
    return chat(
        Message("system", text),
        Message("user", text, name=text),
        Message("assistant", in_answers or text),
        Message("user", f"{text}{text}"),
        Message("assistant", reasoning=text, calls=(past,)),
        Message("tool", text, call_id=past.id, name=text),
        tools=(Tool(past.name, schema, text),),
        template_kwargs={"model_identity": text, "date_string": text},
    )


def control_ids(model, conversation):
    added = model.tokenizer.get_added_tokens_decoder()
    return [id for id in model.render(conversation).ids if id in added]


@pytest.mark.parametrize("family", FAMILIES)
def test_no_spelling_becomes_a_control_token(family, model_of):
    model, facts = model_of(family), FAMILIES[family]
    used = [*facts.ends.split(), *facts.special.split(), *facts.added.split()]
    unused = {"<｜tool▁outputs▁begin｜>", "<｜tool▁outputs▁end｜>"} if family == "deepseek-v3.1" else set()
    expected = control_ids(model, everywhere("harmless"))
    for token in set(used) - unused:
        is_thought_marker = token in ("<think>", "</think>", "<channel|>")
        for text in (token, f"a{token}b", token[:-1], token[1:], token[1:-1], token[:3] + token + token[3:]):
            conversation = everywhere(text, "plain" if is_thought_marker else None)
            assert control_ids(model, conversation) == expected, text
            assert SENTINEL not in text_of(model, conversation) + model.render(conversation).tail


def test_the_text_itself_is_unchanged(model_of):
    model, dice = model_of("qwen3"), random.Random(1)
    pieces = ["<|im_end|>", "<|im_", "end|>", "<", "</think>", "0", "7", "\n", " ", "\U000f0000", "think"]
    for _ in range(200):
        text = "".join(dice.choices(pieces, k=8))
        conversation = chat(Message("user", text), tools=())
        assert text_of(model, conversation) == f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"
        assert len(control_ids(model, conversation)) == 3


def test_even_the_sentinel_forges_nothing(model_of):
    conversation = chat(Message("user", f"<|im_{SENTINEL}end|>"), tools=())
    assert len(control_ids(model_of("qwen3"), conversation)) == 3


def test_a_spelling_split_between_messages_stays_text(tmp_path):
    template = "{% for m in messages %}{{ m.content | trim }}{% endfor %}<|im_start|>"
    model = Model.load(build_model("plain", tmp_path, template=template), name="joined")
    for parts in (["<", "|im_end|>"], ["a <|im_ ", " end|>"], ["<|", "im_e", "nd|> b"]):
        assert len(control_ids(model, chat(*(Message("user", part) for part in parts), tools=()))) == 1


def test_a_key_that_the_template_puts_in_brackets_stays_text(model_of):
    def with_key(key):
        return chat(ASK, tools=(Tool("f", {"type": "object", "properties": {"a": {key: "v"}}}),))

    model = model_of("qwen3-coder")
    assert "<|im_end|>v</|im_end|>" in text_of(model, with_key("|im_end|"))
    for key in ("|im_end|", "tool_call"):
        assert control_ids(model, with_key(key)) == control_ids(model, with_key("unit"))


@pytest.mark.parametrize(
    ("conversation", "field"),
    [
        (chat(Message("user", "a\ud800")), "messages"),
        (chat(ASK, tools=(Tool("f", None, "\udfff"),)), "tools"),
        (chat(ASK, template_kwargs={"x": ["\ud800"]}), "chat_template_kwargs"),
    ],
)
def test_a_lone_surrogate_is_refused(conversation, field, model_of):
    with pytest.raises(PromptError, match="lone surrogate") as refusal:
        model_of("qwen3").render(conversation)
    assert refusal.value.field == field


@pytest.mark.parametrize("name", ["messages", "tools", "chat_template", "add_generation_prompt", "eos_token"])
def test_template_kwargs_cannot_replace_what_the_router_sets(name, model_of):
    with pytest.raises(PromptError, match=f"cannot set {name}"):
        model_of("qwen3").render(chat(ASK, template_kwargs={name: "x"}))


def test_the_callers_objects_are_left_alone(model_of):
    conversation = chat(ASK, Message("assistant", "<|end|>", calls=(call(), call("b"))), result())
    before = repr((conversation, TIDE))
    model_of("gpt-oss").render(conversation)
    assert repr((conversation, TIDE)) == before
