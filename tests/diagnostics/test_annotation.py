"""Each character is shown as what it became."""

import random
import re
from itertools import groupby

import pytest

from support.captures import MALFORMED, pasted
from support.deployment import loaded
from support.syntaxes import BY_NAME
from thinkrelay.diagnostics.annotation import annotate
from thinkrelay.parsers import OutputSpec

XML_CALL = (
    "<tool_call>\n<function=get_tide>\n<parameter=port>\nBrest\n</parameter>\n</function>\n</tool_call>"
)


def runs(capture):
    spans = [span for token in annotate(capture).tokens for span in token.spans]
    return [(part, "".join(text for _, text in run)) for part, run in groupby(spans, lambda span: span[0])]


def marked(capture):
    """Framing as it is, and the rest as «initial:text»."""
    return "".join(text if part == "framing" else f"«{part[0]}:{text}»" for part, text in runs(capture))


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("qwen3", "<think>\n«r:think»\n</think>\n\n«c:think </think> 🌊»<|im_end|>"),
        (
            "qwen3",
            '<tool_call>\n{"name": "«n:get_tide»", "arguments": «a:{"port": "get_tide"}»}\n</tool_call>',
        ),
        (
            "qwen3",
            '<tool_call>\n{"arguments": «a:{"port": "get_tide"}», "name": "«n:get_tide»"}\n</tool_call>',
        ),
        (
            "qwen3",
            '<tool_call>\n{"name": "«n:get_tide»", "arguments": "«a:{\\"port\\": \\"S\\u00e8te\\"}»"}',
        ),
        (
            "qwen3.5",
            "«r:Hm.»\n</think>\n\n<tool_call>\n<function=«n:get_tide»>\n<parameter=«a:a»>\n«a:True»\n"
            '</parameter>\n<parameter=«a:port»>\n«a:say "x"\n</function> y»\n</parameter>\n'
            "</function>\n</tool_call>",
        ),
        (
            "qwen3.5",
            "«r:Never closed.»\n<tool_call>\n<function=«n:get_tide»>\n<parameter=«a:port»>\n«a:Brest»\n"
            "</parameter>\n</function>\n</tool_call>",
        ),
        ("qwen3.5", f"«r:Perhaps {XML_CALL} will do.»\n</think>\n\n«c:No.»"),
        (
            "gpt-oss",
            "<|channel|>analysis<|message|>«r:final»<|end|><|start|>assistant<|channel|>commentary "
            'to=functions.«n:get_tide» <|constrain|>json<|message|>«a:{"port":"Brest"}»<|call|>',
        ),
    ],
    ids=["text", "json", "name-last", "in-a-string", "tagged", "open-thought", "draft", "messages"],
)
def test_parts(family, expected):
    output = expected.replace("»", "")
    for initial in "rcna":
        output = output.replace(f"«{initial}:", "")
    assert marked(pasted(family, output)) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "array",
            '«c:Hm.»%do![{"name": "«n:f»", "arguments": «a:{"a": 1}»}, {"name": "«n:g»"}]',
        ),
        ("name-as-key", '%plan!«r:Hm.»%do![{"«n:f»": «a:{"a": 1}»}]%did!'),
        ("python", "%do![«n:f»(«a:a»='«a:x\\n\"y\" it\\'s»', «a:b»=«a:['c',» «a:None]»), «n:g»()]%did!"),
        ("python-each", "=reply=\nBot: «c:Noon.»\n=end="),
        (
            "nested",
            ']ns[<uses>]ns[<use tool="«n:f»">]ns[<«a:tags»>]ns[<li>«a:a»]ns[</li>]ns[</tags>'
            "]ns[<«a:t»>«a:1, [2]»]ns[</t>]ns[</use>",
        ),
    ],
)
def test_parts_of_syntaxes_that_are_not_built_in(name, expected):
    capture = pasted("qwen3", re.sub("«.:|»", "", expected))
    assert marked(capture.model_copy(update={"format_table": BY_NAME[name].format.to_dict()})) == expected


def test_a_stop_string_and_text_still_held_were_never_sent():
    capture = pasted("qwen3", "Low tide. END more <tool")
    stopped = capture.model_copy(update={"spec": OutputSpec(stop=("END",))})
    assert marked(stopped) == "«c:Low tide. »«u:END more <tool»"
    assert marked(capture.model_copy(update={"cut": None})) == "«c:Low tide. END more »«u:<tool»"


def test_a_decision_stands_after_the_token_that_settled_it():
    annotation = annotate(pasted("qwen3.5", MALFORMED))
    texts = ["".join(text for _, text in token.spans) for token in annotation.tokens]
    before = {one.rule: "".join(texts[: one.tokens_read]) for one in annotation.decisions}
    assert before["starts_in_thought"] == ""
    assert before["thought_closed"].endswith("</think>")
    assert before["closer_recovered"].endswith("<parameter=days>")


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gpt-oss"])
def test_in_any_jumble_all_text_is_shown_and_reasoning_and_content_are_the_parsers(family):
    chance = random.Random(family)
    pieces = [*loaded(family)[0].format.markers, "\n", "\n\n", " ", "get_tide", ">", "Yes", "é🌊", XML_CALL]
    for _ in range(150):
        output = "".join(chance.choices(pieces, k=chance.randrange(1, 14)))
        capture = pasted(family, output, cut=chance.random() < 0.3)
        found = runs(capture)
        assert "".join(text for _, text in found) == output
        for part in ("reasoning", "content"):
            shown = "".join(text for kind, text in found if kind == part)
            assert shown.split() == getattr(capture.returned, part).split(), output
