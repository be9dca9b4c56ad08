"""Templates that mislead a deriver: they contradict themselves, raise on probes, or vary their markers."""

import json
import re

import pytest

from support.conversations import ASK, TIDE, chat
from support.models import FAMILIES, TEMPLATES, tiny_checkpoint
from thinkrelay.diagnostics.check import check_model, grammar_refusal
from thinkrelay.model import Conversation, Model
from thinkrelay.parsers import OutputSpec, parse

CHAT = """{% if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}{% endfor %} TOLD<|im_end|>{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}{% for call in m.tool_calls or [] %}{% set f = call.function %}PAST{% endfor %}<|im_end|>
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
OPENS{% endif %}"""
OBJECT = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }} }'
PAST = f"<use>{OBJECT}</use>"
CALL = f'{{"name": "{TIDE.name}", "arguments": {{"port": "Ostby"}}}}'
READ = [(TIDE.name, {"port": "Ostby"})]


def load(told="", past=PAST, opens="", change=("", ""), source=CHAT):
    source = source.replace("TOLD", told).replace("PAST", past).replace("OPENS", opens).replace(*change)
    return Model(tiny_checkpoint(source, ["<|im_end|>"]), "m", None, False)


def read(model, output, **fields):
    """A turn of calls must also pass the grammar of a forced call."""
    prompt = model.render(Conversation([ASK], OutputSpec((TIDE,), "required"), **fields))
    parsed = parse(output, model.format, prompt.prefill, tools=[TIDE])
    assert not parsed.calls or grammar_refusal(prompt.constraint.whole, output) == ""
    return (
        parsed.reasoning,
        parsed.content,
        [(call.name, json.loads(call.arguments)) for call in parsed.calls],
    )


@pytest.mark.parametrize(
    ("told", "past", "output"),
    [
        ('Write <go>{"name": N, "arguments": A}</go>.', PAST, f"<go>{CALL}</go>"),
        (
            'Write <use>{"name": N, "input": A}</use>.',
            PAST,
            f"<use>{CALL}</use>".replace("arguments", "input"),
        ),
        ("Write [func_name(key=value)].", PAST, f"[{TIDE.name}(port='Ostby')]"),
        (
            "Write [func_name(key=value)].",
            "[{{ f.name }}({% for k, v in f.arguments.items() %}{{ k }}={{ v }}, {% endfor %})]",
            f'[{TIDE.name}(port="Ostby")]',
        ),
        ('Write calls[{"name": N, "arguments": A}].', OBJECT, f"calls[{CALL}]"),
        ('Write [{"name": N, "arguments": A}].', OBJECT, f"[{CALL}]"),
        ('Write <use>{"name": N, "arguments": A}</use>.', PAST.replace('}}",', "}},"), f"<use>{CALL}</use>"),
    ],
    ids=["markers", "keys", "body", "unquoted", "a word", "a list", "broken JSON"],
)
def test_instructions_outrank_a_history_that_contradicts_them(told, past, output):
    model = load(told, past)
    report = check_model(model)
    assert read(model, output) == ("", "", READ)
    assert report.faults == [] and "the instructions were followed" in report.doubts[-1]


@pytest.mark.parametrize(
    "example",
    [
        '<run=example_function_name>{"key": "value"}</run>',
        "<|runs_begin|>tool_name<|with|>tool_call_arguments<|runs_end|>",
        '<actions>\n<run id="$TOOL_NAME">\n<set id="$PARAM_NAME">$PARAM_VALUE</set>\n...\n</run>\n</actions>',
        "<run>{function-name}<k>{arg-key-1}</k><v>{arg-value-1}</v>...</run>",
    ],
)
@pytest.mark.parametrize("past", ["", PAST], ids=["no history", "another history"])
def test_an_example_in_unknown_markup_is_followed(example, past):
    output = example.replace("...\n", "").replace("...", "")
    for stand_ins, text in (
        (r"example_function_name|tool_name|\$TOOL_NAME|\{function-name\}", TIDE.name),
        (r'\{"key": "value"\}|tool_call_arguments', '{"port": "Ostby"}'),
        (r"\$PARAM_NAME|\{arg-key-1\}", "port"),
        (r"\$PARAM_VALUE|\{arg-value-1\}", "Ostby"),
    ):
        output = re.sub(stand_ins, text, output)
    model = load(f"Call one so:\n{example}\nSay no more.", past)
    assert read(model, output) == ("", "", READ) and check_model(model).faults == []


def test_an_example_without_its_markers_contradicts_nothing():
    model = load('Write {"name": N, "arguments": A}.')
    assert read(model, f"<use>{CALL}</use>") == ("", "", READ) and check_model(model).doubts == []


def test_a_fenced_example_gives_a_fenced_list_and_is_called_a_guess():
    model = load('Write\n```json\n[{"name": N, "arguments": A}]\n```', past="")
    assert read(model, f"```json\n[{CALL}]\n```") == ("", "", READ)
    assert read(model, "```json\n[1]\n```") == ("", "```json\n[1]\n```", [])
    assert "only against itself" in check_model(model).doubts[0]


def test_a_header_that_only_the_prompt_sets_off_is_no_thought():
    source = CHAT.replace("<|im_start|>{{ m.role }}", "<role_start>{{ m.role }}<role_end>")
    model = load(source=source.replace("<|im_start|>assistant", "{{ '\\n' }}<role_start>assistant<role_end>"))
    assert model.format.thought is model.format.wrapper is None


def test_the_indentation_of_a_templates_source_is_no_markup():
    model = load(past=f"{{{{ '\\n    ' }}}}{PAST}", change=("{{ m.content }}", "    {{ m.content }}"))
    assert read(model, f"<use>{CALL}</use><use>{CALL}</use>") == ("", "", READ * 2)
    assert model.format.wrapper is None


@pytest.mark.parametrize(
    "change",
    [
        ("{{ tool | tojson }}", "{{ '- ' + tool['name'] + tool['description'] }}"),
        ("{{ m.content }}", "{{ (m.reasoning_content + '')[:0] if m.role == 'assistant' }}{{ m.content }}"),
        ("{{ m.content }}", "{{ m.name + ': ' if m.role == 'tool' }}{{ m.content }}"),
    ],
    ids=["bare tools", "a demanded field", "named results"],
)
def test_a_template_that_raises_on_the_usual_shape_gets_its_own(change):
    model = load(change=change)
    report = check_model(model)
    assert read(model, f"<use>{CALL}</use>")[2] == READ and report.faults == report.doubts == []
    assert TIDE.name in model.decode(model.render(chat(ASK)).ids)


def test_a_probe_that_raises_in_every_shape_is_reported():
    report = check_model(load(change=("{{ tool | tojson }}", "{{ raise_exception('No licence') }}")))
    assert re.match("a probe raised: given tools, .*No licence", report.doubts[0])


@pytest.mark.parametrize(("effort", "tag"), [("high", "think"), ("low", "think_briefly")])
def test_each_effort_may_have_its_own_markers(effort, tag):
    model = load(opens="{{ '<think_briefly>' if reasoning_effort == 'low' else '<think>' }}")
    assert read(model, f"Hm.</{tag}>Yes.", reasoning_effort=effort) == ("Hm.", "Yes.", [])
    assert read(model, f"Hm.</{tag}><use>{CALL}</use>", reasoning_effort=effort) == ("Hm.", "", READ)
    assert model.format_fault == ""


@pytest.mark.parametrize("closer", ["</think>", "<think_not>"])
def test_a_thought_ends_wherever_the_template_cuts_past_ones(closer):
    kept = (
        "m.content.split('<think_not>')[-1].split('</think>')[-1].split('<reply>')[-1].split('</reply>')[0]"
    )
    model = load(opens="<weigh>", change=("m.content", kept))
    assert read(model, f"Hm.{closer}<reply>Yes.</reply>") == ("Hm.", "Yes.", [])
    assert read(model, f"Hm.{closer}<use>{CALL}</use>") == ("Hm.", "", READ)
    assert model.render(Conversation([ASK], OutputSpec((TIDE,), "required"))).constraint.after_thought == ""
    assert closer in check_model(model).doubts[0]


def test_a_model_may_write_the_start_of_its_first_message():
    family, source = FAMILIES["inkling"], (TEMPLATES / "inkling.jinja").read_text()
    source = source.replace("add_generation_prompt", "false")
    model = Model(tiny_checkpoint(source, [family.ends], family.special.split()), "m", None, False)
    assert model.format.messages.model_writes_start and check_model(model).faults == []
