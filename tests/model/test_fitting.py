"""Templates that want their input, their switch or their efforts in a way of their own."""

import weakref
from collections import OrderedDict

import pytest

from support.models import TEMPLATES
from thinkrelay.model import Conversation, Message
from thinkrelay.model.template.fitting import fit_template
from thinkrelay.model.template.jinja import JinjaRenderer
from thinkrelay.model.template.probes import ASK, RESULT, THOUGHT, TOOL, TOOLS, say, tool_loop
from thinkrelay.model.template.tail import render_with_tail

PARTS = {
    "SYSTEM": "{{ tools | tojson }}",
    "TEXT": "{{ m.content }}",
    "CALLS": "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}",
    "RESULT": "{{ m.content }}",
    "ENDING": "",
}
SKELETON = (
    "SYSTEM{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' %}TEXTCALLS"
    "{% elif m.role == 'tool' %}RESULT{% else %}{{ m.content }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>ENDING{% endif %}"
)


def fitted(**parts):
    source = SKELETON
    for name, part in (PARTS | parts).items():
        source = source.replace(name, part)
    return fit_template(JinjaRenderer(source), {})


def real(name):
    return fit_template(
        JinjaRenderer((TEMPLATES / f"{name}.jinja").read_text()), {"bos_token": "<s>", "eos_token": "</s>"}
    )


def variables(fit, **fields):
    return fit.switch.variables(Conversation([Message("user", "Hi")], **fields), effort_none_is_off=False)


@pytest.mark.parametrize(
    "parts",
    [
        {"SYSTEM": "{% for t in tools %}{{ t | tojson }}{% endfor %}"},
        {"SYSTEM": "{% if available_functions %}{{ available_functions | tojson }}{% endif %}"},
        {"SYSTEM": "{% if messages[0].role == 'system' %}{{ tools | tojson }}{% endif %}"},
        {"SYSTEM": "{% if messages[0].functions %}{{ '<f>' + messages[0].functions }}{% endif %}"},
        {"CALLS": "{% if m.content is none %}" + PARTS["CALLS"] + "{% endif %}"},
        {"TEXT": "{{ m.content[0].cited }}{{ m.content if m.content is string else m.content[0].text }}"},
        {"RESULT": "{% for piece in m.content %}({{ piece }}){% endfor %}"},
    ],
)
def test_tools_calls_and_results_reach_a_template_in_its_own_shape(parts):
    template = fitted(**parts).template
    assert TOOL.description in template.render([ASK], TOOLS, {})
    text = template.render(tool_loop(as_text=False), TOOLS, {})
    assert "Oslo" in text and RESULT in text


@pytest.mark.parametrize(
    "text",
    [
        "<t>{{ m.inner_voice }}</t>{{ m.content }}",
        "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
        "{{ '<t>' + p.thinking + '</t>' if p.type == 'thinking' else p.text }}{% endfor %}{% endif %}",
        "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content.blocks %}"
        "{{ '<t>' + p.text + '</t>' if p.type == 'thoughts' else p.text }}{% endfor %}{% endif %}",
        "{{ m.content.split('</think>')[-1] if messages[-1].role == 'user'"
        " else m.content.replace('think>', 't>') }}",
    ],
)
def test_a_thought_is_given_as_a_field_a_part_or_inline_text(text):
    fit = fitted(TEXT=text)
    loop = tool_loop(as_text=False, calls=1, **dict.fromkeys(fit.traits.reasoning_keys, THOUGHT))
    assert f"<t>{THOUGHT}</t>" in fit.template.render(loop, TOOLS, {})


def test_a_template_that_prints_anything_takes_no_thought():
    assert (
        fitted(ENDING="{{ '<think>' }}{# 'thinking' #}{{ '' if 'thinking' else '' }}").traits.reasoning_keys
        == ()
    )


@pytest.mark.parametrize(
    ("condition", "off"),
    [
        ("reasoning is false", {"reasoning": False}),
        ("skip_thinking", {"skip_thinking": True}),
        ("brisk", {"brisk": True}),
        ("pace == 'quick'", {"pace": "quick"}),
        ("thinking_mode == 'disabled'", {"thinking_mode": "disabled"}),
        ("thinking_budget is defined and thinking_budget == 0", {"thinking_budget": 0}),
        ("reasoning_effort == 'no_think'", {"reasoning_effort": "no_think"}),
        ("'/no_think' in messages[0].content", {"thinking_command": "/no_think"}),
    ],
)
def test_the_switch_is_learnt_from_the_source(condition, off):
    fit = fitted(ENDING="{{ '<muse></muse>' if " + condition + " else '<muse>' }}")
    assert variables(fit, thinking=False) == variables(fit, reasoning_effort="none") == off
    assert fit.template.render([ASK], None, off).endswith("</muse>")
    assert fit.template.render([ASK], None, variables(fit, thinking=True)).endswith("<muse>")


@pytest.mark.parametrize(
    ("name", "asked", "given"),
    [
        ("qwen3_8", "minimal low medium high max", "low low medium xhigh xhigh"),
        ("glm5_3", "none low medium xhigh", "low low high max"),
        ("mistral_medium_3_5", "none low high max", "none high high high"),
        ("muse_spark_v3", "none high max", "low high xhigh"),
    ],
)
def test_an_effort_becomes_the_nearest_that_the_template_takes(name, asked, given):
    fit = real(name)
    efforts = [variables(fit, reasoning_effort=effort)["reasoning_effort"] for effort in asked.split()]
    assert efforts == given.split()


def test_an_effort_turns_on_a_switch_that_would_hide_it():
    fit = fitted(ENDING="{% if thinking %}{{ reasoning_effort }}<think>{% endif %}")
    assert variables(fit, reasoning_effort="low") == {"thinking": True, "reasoning_effort": "low"}


def test_a_command_in_a_message_outranks_the_switch_where_the_template_says_so():
    fit = fitted(ENDING="{{ '' if thinking or '/think' in messages[0].content else '<think></think>' }}")
    for text, thinks in (("Go on. /think", True), ("Go on.", False)):
        _, tail = render_with_tail(fit.template, [say("user", text)], None, fit.switch.off)
        assert fit.switch.is_on(fit.switch.off, tail, effort_none_is_off=False) == thinks


def test_a_template_with_a_macro_lets_go_of_the_history(no_collections):
    template, message = real("qwen3_5_think").template, OrderedDict(ASK)
    assert ASK["content"] in template.render([message], None, {})
    held = weakref.ref(message)
    del message
    assert held() is None
