"""Tables that are derived, because no built-in one reads the template."""

import json
import random
from datetime import datetime

import pytest

from support.conversations import ASK, chat
from support.invented_templates import FRAMINGS, SYNTAXES, Invented
from support.models import FAMILIES, TEMPLATES, tiny_checkpoint
from thinkrelay.diagnostics.check import check_model, grammar_refusal
from thinkrelay.model import Conversation, Model
from thinkrelay.model.detect.detection import Detector
from thinkrelay.model.template import jinja
from thinkrelay.model.template.fitting import fit_template
from thinkrelay.model.template.jinja import JinjaRenderer
from thinkrelay.model.template.probes import call_json
from thinkrelay.parsers import FORMATS, PLAIN, OutputSpec, Tool, Vocabulary, parse

# None of these is among the values that derivation itself tries.
ORDER = {"note": "two\nlines, <b> & 'both' \"quotes\"", "sizes": [1, 2], "to": {"by": "sea", "now": False}}
PROPERTIES = {
    "note": {"type": "string"},
    "sizes": {"type": "array", "items": {"type": "integer"}},
    "to": {"type": "object", "properties": {"by": {"type": "string"}, "now": {"type": "boolean"}}},
}
TOOLS = (Tool("send_order", {"type": "object", "properties": PROPERTIES}), Tool("close_shop"))
CALLS = [("send_order", ORDER), ("close_shop", {}), ("send_order", {"note": "42"})]
CHAT = """{% if tools %}<|im_start|>system
{{ tools | tojson }} INSTRUCTIONS<|im_end|>{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def load(checkpoint):
    return Model(checkpoint, "invented", None, False)


def read(model, output, **fields):
    prefill = model.render(Conversation([ASK], **fields)).prefill
    parsed = parse(output, model.format, prefill, tools=TOOLS)
    calls = [(call.name, json.loads(call.arguments)) for call in parsed.calls]
    return parsed.reasoning.strip(), parsed.content.strip(), calls


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_an_invented_template_is_derived_and_read_back(syntax):
    for framing in FRAMINGS:
        invented = Invented(random.Random(f"{syntax} {framing}"), syntax, framing)
        model, template = load(invented.checkpoint), jinja.Sandbox().from_string(invented.source)
        assert model.format.name.startswith("derived-") and not model.format_fault, invented.source

        asked = [{"role": "user", "content": "Go."}]
        prompt = template.render(messages=asked, add_generation_prompt=True)
        thought = "" if framing == "no thought" else "Let me see."
        made = [call_json(f"call{n}", *call) for n, call in enumerate(CALLS)]
        for content, calls in (("Done.", []), ("", made)):
            turn = {
                "role": "assistant",
                "content": content,
                "reasoning_content": thought,
                "tool_calls": calls,
            }
            output = template.render(messages=[*asked, turn]).removeprefix(prompt).removesuffix("<|stop|>")
            assert read(model, output) == (thought, content, CALLS if calls else []), invented.source
        forced = model.render(Conversation([ASK], OutputSpec(TOOLS, "required"))).constraint
        assert grammar_refusal(forced.whole, output) == "", invented.source
        assert grammar_refusal(forced.whole, output.replace("close_shop", "unheard_of"))


@pytest.mark.parametrize("name", FAMILIES)
def test_each_built_in_family_is_also_derived_without_its_table(name):
    family = FAMILIES[name]
    source = (TEMPLATES / f"{family.template}.jinja").read_text()
    tokens = f"{family.special} {family.added}".split()
    checkpoint = tiny_checkpoint(source, family.ends.split(), tokens, bos=family.bos)
    vocabulary = Vocabulary.from_tokenizer(checkpoint.tokenizer, checkpoint.end_ids)
    found = Detector(
        checkpoint, fit_template(JinjaRenderer(source), checkpoint.special_tokens), vocabulary, "m"
    ).detect(())
    table = next(format for format in FORMATS.values() if name in (format.name, *format.aliases))
    assert found.fault == "" and found.format.name.startswith("derived-")
    assert (found.format.calls.body, found.format.thought_closer) == (table.calls.body, table.thought_closer)


def test_a_built_in_table_without_the_thought_is_not_taken():
    source = (TEMPLATES / "mistral_medium_3_5.jinja").read_text()
    model = load(tiny_checkpoint(source, ["</s>"], ["[THINK]", "[/THINK]", "[TOOL_CALLS]"], bos="<s>"))
    quoted = "Maybe [TOOL_CALLS]close_shop[ARGS]{} or not."
    assert read(model, f"[THINK]{quoted}[/THINK]No.", thinking=True) == (quoted, "No.", [])


def test_the_name_follows_the_table_and_nothing_else(monkeypatch):
    def name(seed):
        invented = Invented(random.Random(seed), "array with the id last", "thought")
        source = "{{ strftime_now('%c %f') }}" + invented.source
        return load(tiny_checkpoint(source, ["<|stop|>"])).format.name

    first = name(1)
    monkeypatch.setattr(jinja, "datetime", type("Later", (), {"now": lambda: datetime(2040, 2, 2)}))
    assert name(1) == first != name(2)


RESPONSE_FIELDS = {
    '<use>{"name": "close_shop", "arguments": {}}</use>': {
        "open_pattern": r"\n?<use>",
        "close_pattern": r"</use>\s*",
        "repeats": True,
        "content": "json",
        "transform": {"type": "function", "function": "{content}"},
    },
    "<all><use>close_shop<with>{}</use></all>": {
        "open_pattern": r"(?:<all>)?<use>(?P<name>[^<]+)<with>",
        "close_pattern": r"</use>\s*(?:</all>)?",
        "repeats": True,
        "content": "json",
    },
    '<use name="close_shop">\n</use>': {
        "open_pattern": r'<use\b[^>]*?\bname="(?P<name>[^"]+)">',
        "close": "</use>",
        "repeats": True,
        "content": "xml-inline",
        "content_args": {"tag_pattern": r'<set key="(?P<key>[^"]+)">(?P<value>.*?)</set>'},
    },
    '<use>[{"tool": "close_shop", "with": {}}]</use>': {
        "open": "<use>",
        "close": "</use>",
        "content": "json",
        "transform_each": True,
        "transform": {"type": "function", "function": {"name": "{tool}", "arguments": "{with}"}},
    },
    "<use>[close_shop()]</use>": {"open": "<use>", "close": "</use>", "content": "python-call-list"},
}


@pytest.mark.parametrize("call", RESPONSE_FIELDS)
def test_a_response_template_gives_what_the_chat_template_does_not_show(call):
    fields = {
        "reasoning_content": {"open": "<muse>", "close_pattern": r"</muse>\s*"},
        "tool_calls": RESPONSE_FIELDS[call],
        "content": {"close_pattern": r"<\|im_end\|>\s*|$"},
    }
    model = load(tiny_checkpoint(CHAT, ["<|im_end|>"], response_template={"fields": fields}))
    assert "response_template" in model.format_reason
    assert read(model, f"<muse>Hm.</muse>{call}") == ("Hm.", "", [("close_shop", {})])
    assert check_model(model).faults == []


@pytest.mark.parametrize(
    "shipped", [["x"], {"fields": 3}, {"fields": {"tool_calls": {"open_pattern": "((["}}}]
)
def test_a_broken_response_template_is_passed_over(shipped):
    source = (TEMPLATES / "qwen3.jinja").read_text().replace("tool_call>", "summon>")
    model = load(tiny_checkpoint(source, ["<|im_end|>"], response_template=shipped))
    assert model.format.calls.open == ("<summon>\n",)


@pytest.mark.parametrize(
    ("instructions", "added", "call"),
    [
        ('Write <go>{"tool": NAME, "args": {...}}</go>.', [], '<go>{"tool": "close_shop", "args": {}}</go>'),
        ("Write <|use_call|> and a JSON list.", [], '<|use_call|>[{"name": "close_shop", "arguments": {}}]'),
        ("Write <go>[func_name(key=value), ...]</go>.", [], "<go>[close_shop()]</go>"),
        (
            "",
            ["<|tool_call_start|>", "<|tool_call_end|>"],
            "<|tool_call_start|>[close_shop()]<|tool_call_end|>",
        ),
    ],
)
def test_instructions_or_added_tokens_point_to_the_calls(instructions, added, call):
    model = load(tiny_checkpoint(CHAT.replace("INSTRUCTIONS", instructions), ["<|im_end|>"], added))
    assert read(model, call) == ("", "", [("close_shop", {})])
    assert check_model(model).faults == []


@pytest.mark.parametrize(
    ("old", "new", "added", "output"),
    [
        ("assistant\n", "assistant\n<muse>", ["</muse>"], "Hm.</muse>Yes."),
        ("assistant\n", "assistant\n{{ '<a><b>' if enable_thinking is false }}", [], "<a>Hm.<b>Yes."),
        ("m.content", "m.content.split('</muse>')[-1]", [], "<muse>Hm.</muse>Yes."),
        ("", "Use <cot></cot> and <answer></answer>.", [], "<cot>Hm.</cot><answer>Yes.</answer>"),
        ("", "Think in <a></a>, then answer in <b></b>.", [], "<a>Hm.</a><b>Yes.</b>"),
        ("", "Write after 'My thoughts:' and then 'My reply:'.", [], "My thoughts: Hm. My reply: Yes."),
        ("", "", ["◁think▷", "◁/think▷"], "◁think▷Hm.◁/think▷Yes."),
    ],
)  # fmt: skip
def test_a_thought_that_no_history_shows_is_found(old, new, added, output):
    source = CHAT.partition("{% endif %}")[2].replace(old, new, 1)
    model = load(tiny_checkpoint(source, ["<|im_end|>"], added))
    assert read(model, output) == ("Hm.", "Yes.", [])
    assert model.format_fault == ""


def test_a_turn_that_only_begins_with_a_space_stays_plain():
    model = load(tiny_checkpoint((TEMPLATES / "mistral.jinja").read_text(), ["</s>"], bos="<s>"))
    assert model.format is PLAIN and not model.format_fault


def test_a_derived_format_describes_the_tools_where_the_template_does_not():
    source = (TEMPLATES / "deepseekv3_v5.jinja").read_text().replace("tool▁", "use▁")
    model = load(tiny_checkpoint(source, ["<｜end▁of▁sentence｜>"], bos="<s>"))
    assert "<｜use▁call▁begin｜>TOOL_NAME<｜use▁sep｜>" in model.decode(model.render(chat(ASK)).ids)
