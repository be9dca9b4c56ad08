"""What holds for every family, on seeded random turns."""

import json
import re
import weakref
from collections import Counter, OrderedDict
from dataclasses import replace
from random import Random

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from support.models import TEMPLATES
from support.random_schemas import random_parameters, random_text, random_value
from support.syntaxes import EVERY_SYNTAX, SYNTAXES, name_of
from support.vocabularies import Speller, play, read
from thinkrelay.parsers import (
    FORMATS,
    RULES,
    Arguments,
    CallEnd,
    CallStart,
    ChoiceState,
    Finish,
    OutputSpec,
    Tool,
    collect,
    parse,
)

ROUNDS = 50
MARKDOWN = ["`", "``", "```", "\n```\n", "```json\n", "\n~~~\n", "\n> ", "\n\n", "\n- "]
every_family = pytest.mark.parametrize("syntax", EVERY_SYNTAX, ids=name_of)


def random_calls(random, syntax):
    tools = tuple(Tool(name, random_parameters(random)) for name in ("get_tide", "log.write-2"))
    chosen = random.choices(tools, k=random.randint(1, 3 if syntax.parallel else 1))
    return tools, [(tool.name, random_value(random, tool.parameters, tool.parameters)) for tool in chosen]


def prose(random):
    return "".join(random.choices([*MARKDOWN, *[random_text(random)] * 5], k=random.randint(1, 3)))


def damaged_turn(random, syntax):
    """A good turn with pieces dropped, repeated and put in, and a request to read it under."""
    tools, calls = random_calls(random, syntax)
    text = syntax.turn(random_text(random) if syntax.thought else "", prose(random), calls)
    for _ in range(random.randint(0, 4)):
        at = random.randint(0, len(text))
        marker = random.choice(syntax.format.markers or "[]()")
        text = random.choice(
            [
                text[:at] + marker + text[at:],
                text[:at] + text[at:].replace(marker, "", 1),
                text[:at] + text[at + random.randint(1, 12) :],
                text[:at] + random_text(random) + text[at:],
                text[:at] + random.choice(MARKDOWN) + text[at:],
                text + prose(random),
                text + text[at:],
                text[:at],
            ]
        )
    spec = random.choice(
        [
            *[OutputSpec(tools)] * 4,
            OutputSpec(tools, "required"),
            OutputSpec(tools, allowed_tools=("get_tide",)),
            OutputSpec(tools, stop=("a\n", "ords", "🧭 ")),
            OutputSpec(tools, response_schema={"type": "object"}),
            OutputSpec(),
        ]
    )
    return text, spec


def without_ids(whole):
    calls = [(call.name, call.arguments, call.complete) for call in whole.calls]
    return whole.reasoning, whole.content, calls, whole.finish_reason, whole.stop_string


def assert_well_formed(events):
    assert [type(event) for event in events].count(Finish) == 1 and isinstance(events[-1], Finish)
    started, in_call = 0, False
    if any(not call.complete for call in collect(events).calls):
        assert events[-1].reason != "tool_calls"
    for event in events:
        if isinstance(event, CallStart):
            assert event.index == started and event.name
            started, in_call = started + 1, True
        elif isinstance(event, Arguments | CallEnd):
            assert in_call and event.index == started - 1
            in_call = isinstance(event, Arguments)
        else:
            in_call = False
        assert getattr(event, "text", "x").encode()


def test_every_format_has_a_writer():
    assert {syntax.name for syntax in SYNTAXES} == set(FORMATS)


@pytest.mark.parametrize("syntax", [syntax for syntax in SYNTAXES if syntax.template], ids=name_of)
def test_the_writers_write_what_the_real_templates_do(syntax):
    random = Random(0)
    template = (TEMPLATES / f"{syntax.template}.jinja").read_text(encoding="utf-8")
    for _ in range(20):
        _, calls = random_calls(random, syntax)
        shaped = (lambda value: json.dumps(value, ensure_ascii=False)) if "deepseek" in syntax.name else dict
        functions = [{"name": name, "arguments": shaped(arguments)} for name, arguments in calls]
        made = [{"type": "function", "id": "c", "function": function} for function in functions]
        messages = [
            {"role": "user", "content": "Go"},
            {"role": "assistant", "content": "", "tool_calls": made},
        ]
        rendered = render_jinja_template([messages], chat_template=template, bos_token="", eos_token="")[0][0]
        assert syntax.calls(calls).strip() in rendered


@every_family
def test_what_is_written_parses_back(syntax):
    random = Random(1)
    for _ in range(30):
        tools, calls = random_calls(random, syntax)
        reasoning, content = f"R{random_text(random)}." * bool(syntax.thought), f"C{random_text(random)}."
        whole, _ = read(syntax, syntax.turn(reasoning, content, calls), OutputSpec(tools))
        assert (whole.reasoning, whole.content, whole.finish_reason) == (reasoning, content, "tool_calls")
        parsed = [(call.name, json.loads(call.arguments)) for call in whole.calls]
        assert json.dumps(parsed, sort_keys=True) == json.dumps(calls, sort_keys=True)


@every_family
def test_any_split_gives_the_same_answer(syntax):
    random = Random(2)
    for _ in range(ROUNDS):
        text, spec = damaged_turn(random, syntax)
        cut = random.random() < 0.3
        speller = Speller(syntax.tokens.split())
        spellings = [speller.encode(text), speller.encode(text, random), speller.encode(text, random)]
        vocabulary, answers = speller.vocabulary(), []
        for ids, size in zip([*spellings, spellings[1]], (1, 1, 7, 10**6), strict=True):
            events = play(ChoiceState(syntax.format, vocabulary, syntax.prefill, spec), ids, size, cut)
            assert_well_formed(events)
            answers.append(without_ids(collect(events)))
        if not cut:  # half a header at a cut is known for one only by its tokens
            answers.append(without_ids(parse(text, syntax.format, syntax.prefill, spec)))
        assert all(answer == answers[0] for answer in answers), text


class ReadsEveryToken(ChoiceState):
    def _find_passage(self):
        pass


@every_family
def test_text_that_passes_the_parser_comes_out_as_if_it_had_been_read_and_as_soon(syntax):
    random = Random(7)
    for _ in range(ROUNDS):
        text, spec = damaged_turn(random, syntax)
        speller = Speller(syntax.tokens.split())
        ids = speller.encode(text.replace(" ", random.choice([" ", "\n", '"\n\n<', " \\\n  "]), 9), random)
        ids.insert(random.randint(0, len(ids)), speller.end)
        courses = []
        for parser in (ChoiceState, ReadsEveryToken):
            state = parser(syntax.format, speller.vocabulary(), syntax.prefill, spec)
            steps = [*(state.feed([id]) for id in ids), state.finish(cut=False)]
            events = [[one.name if type(one) is CallStart else one for one in step] for step in steps]
            courses.append((events, state.decisions))
        assert courses[0] == courses[1], text


@every_family
def test_no_text_is_lost(syntax):
    """Foreign letters, put anywhere in a damaged turn but in a header, all come out exactly once."""
    random = Random(3)
    for _ in range(ROUNDS):
        text, spec = damaged_turn(random, syntax)
        if spec.stop or syntax.name == "mistral-small-3.2":
            text = text.replace("[CALL_ID]", "")
            spec = OutputSpec(spec.tools)
        spots = [at + len(word) for word in ("plain", "two", "say") if (at := text.find(word)) >= 0]
        for at in sorted(spots, reverse=True):
            text = text[:at] + "Ж" + text[at:]
        text = re.sub(
            r'( (?:string|type|index)="[^"]*)', lambda attribute: attribute[0].replace("Ж", ""), text
        )
        text = f"{text} Ж\n" if random.random() < 0.5 else text
        whole, _ = read(syntax, text, spec)
        parts = [whole.reasoning, whole.content, *(call.name + call.arguments for call in whole.calls)]
        assert Counter("".join(parts))["Ж"] == text.count("Ж"), text


@every_family
def test_arbitrary_tokens_never_raise(syntax):
    random = Random(4)
    words = [*syntax.format.markers, *'{}[]":,\\\n', '{"name":', '"arguments":', "get_tide", "to=", "port"]
    markers = syntax.tokens.split()
    speller = Speller(markers, [word for word in dict.fromkeys(words) if word not in markers])
    vocabulary = speller.vocabulary()
    for _ in range(ROUNDS):
        _, spec = damaged_turn(random, syntax)
        ids = [random.randrange(256 * (random.random() < 0.8), len(vocabulary) + 2) for _ in range(60)]
        state = ChoiceState(syntax.format, vocabulary, syntax.prefill, spec)
        assert_well_formed(play(state, [*ids, 2**32 - 1], random.choice([1, 5]), random.random() < 0.5))
        assert {decision.rule for decision in state.decisions} <= RULES.keys()
        assert 0 <= state.reasoning_tokens <= state.tokens


@pytest.mark.parametrize("syntax", SYNTAXES, ids=name_of)
def test_an_ended_parser_is_freed_without_a_collection(syntax, no_collections):
    random = Random(0)
    for _ in range(ROUNDS):
        text, spec = damaged_turn(random, syntax)
        parameters = OrderedDict(type="object")  # A plain dict cannot be referred to weakly.
        spec = replace(spec, tools=(*spec.tools, Tool("unused", parameters)))
        read(syntax, text, spec, cut=random.random() < 0.3)
        held = weakref.ref(parameters)
        del spec, parameters
        assert held() is None, text
