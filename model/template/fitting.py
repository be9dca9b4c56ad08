"""Finds the shape in which a template shows tools, calls, results and thoughts, by trying each in turn."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, product

from thinkrelay.model.template.chat_template import Template
from thinkrelay.model.template.demands import Demands
from thinkrelay.model.template.markup import ABOUT_THOUGHT, thought_pairs_in
from thinkrelay.model.template.probes import (
    ARGUMENTS,
    ASK,
    REMARK,
    RESULT,
    THOUGHT,
    TOOL,
    TOOLS,
    say,
    tool_loop,
)
from thinkrelay.model.template.renderer import Json, Renderer
from thinkrelay.model.template.shape import RESPONSE_FORMAT, THOUGHT_FIELD, ThoughtPart
from thinkrelay.model.template.thinking_switch import ThinkingSwitch
from thinkrelay.model.template.traits import REASONING_KEYS, TemplateTraits, learn_traits, reasoning_keys

_ABOUT_TOOLS = re.compile("tools|functions", re.IGNORECASE)
# GPT-OSS's template makes a JSON string of a result, which the model was trained to see as it is.
_QUOTED_HARMONY_RESULT = f'<|message|>"{RESULT}"'
_CONTAINER = re.compile(r"""content(?:['"]\])?(?:\.|\[['"])(\w+)""")


@dataclass(frozen=True)
class FittedTemplate:
    template: Template
    switch: ThinkingSwitch
    traits: TemplateTraits


def fit_template(renderer: Renderer, special_tokens: dict[str, str]) -> FittedTemplate:
    template = Template(renderer, special_tokens)
    template = _first(template, _tool_places(template), lambda t: TOOL.name in t.attempt([ASK], TOOLS))
    answered = [ASK, say("assistant", REMARK), ASK]
    template = _first(template, _demanded_fields(template), lambda t: bool(t.attempt(answered)))
    empties = ({"empty_content": way} for way in ("none", "parts", "absent"))
    template = _first(
        template, [*empties, {"results_named": True}], lambda t: _loop_shows(t, str(ARGUMENTS[0]["city"]))
    )
    template = _first(
        template, ({"result": way} for way in ("list", "parts")), lambda t: _loop_shows(t, RESULT)
    )
    if _loop_shows(template, _QUOTED_HARMONY_RESULT):
        template = template.reshaped(result="verbatim")
    if RESPONSE_FORMAT in template.names.fields:
        template = _first(template, [{"schema_in_system": True}], lambda t: bool(Demands(t).schema_form))
    switch = ThinkingSwitch(template)
    template = switch.template
    if not reasoning_keys(template, switch.on):
        template = _first(template, _thought_ways(template), lambda t: _takes_thought(t, switch.on))
    return FittedTemplate(template, switch, learn_traits(template, switch.on))


def _first(template: Template, changes: Iterable[Json], works: Callable[[Template], bool]) -> Template:
    """The template as it is if that works or nothing does, and otherwise with the first change that works."""
    if works(template):
        return template
    return next(filter(works, (template.reshaped(**change) for change in changes)), template)


def _loop_shows(template: Template, text: str) -> bool:
    return any(text in template.attempt(tool_loop(as_text=as_text), TOOLS) for as_text in (False, True))


def _tool_places(template: Template) -> Iterator[Json]:
    yield {"tools_need_system": True}
    yield {"tools_unwrapped": True}
    for name, system, as_text in product(template.names.variables, (False, True), (False, True)):
        if _ABOUT_TOOLS.search(name):
            yield {"tools_variable": name, "tools_need_system": system, "tools_as_text": as_text}
    for name, as_text in product(filter(_ABOUT_TOOLS.search, template.names.fields), (False, True)):
        yield {"tools_field": name, "tools_need_system": True, "tools_as_text": as_text}


def _demanded_fields(template: Template) -> Iterator[Json]:
    """The usual fields of a thought come first, since an empty one might hide a thought given in them."""
    for name in (*chain(*REASONING_KEYS), *filter(ABOUT_THOUGHT.search, template.names.fields)):
        yield {"demanded_field": name}


def _thought_ways(template: Template) -> Iterator[Json]:
    words = [text for text in template.names.texts if text.isidentifier()]
    containers = ["", *dict.fromkeys(_CONTAINER.findall(template.source))]
    text_types = [word for word in ("text", "response", "answer", "output_text") if word in words] or ["text"]
    for type, container, text_type in product(filter(ABOUT_THOUGHT.search, words), containers, text_types):
        for key in (type, "text"):
            yield {"thought_part": ThoughtPart(type, key, text_type, container)}
    for markers in thought_pairs_in(" ".join(template.names.texts)):
        yield {"inline_thought": markers}


def _takes_thought(template: Template, on: Json) -> bool:
    """Any template prints a list or inline text that it does not understand, which does not count."""
    answer = say("assistant", REMARK) | {THOUGHT_FIELD: THOUGHT}
    if template.shape.inline_thought:
        loops = (tool_loop(as_text=as_text, calls=1, **{THOUGHT_FIELD: THOUGHT}) for as_text in (False, True))
        loop = next((loop for loop in loops if THOUGHT in template.attempt(loop, TOOLS, on)), None)
        later = loop and template.attempt([*loop, say("assistant", REMARK), ASK], TOOLS, on)
        return bool(later and THOUGHT not in later)
    text = template.attempt([ASK, answer], None, on, generation_prompt=False)
    return (
        THOUGHT in text and REMARK in text and not re.search(f"""{THOUGHT}["']|{THOUGHT}\\s*{REMARK}""", text)
    )
