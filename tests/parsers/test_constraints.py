"""The grammars, compiled and run by xgrammar itself."""

import dataclasses
import json
import re
from functools import cache
from random import Random

import jsonschema
import numpy
import pytest
import xgrammar

from support.awkward_schemas import LEAVES, is_valid, wrapped
from support.random_schemas import random_parameters, random_value
from support.syntaxes import BY_NAME, EVERY_SYNTAX, SYNTAXES, name_of
from support.vocabularies import Speller, play
from thinkrelay.parsers import (
    PLAIN,
    ChoiceState,
    ConstraintError,
    OutputSpec,
    Thinking,
    Tool,
    build_constraint,
    collect,
    parse,
    reasoning_prefill,
)
from thinkrelay.parsers import constraint as constraints
from thinkrelay.parsers.demands import breaches
from thinkrelay.parsers.writer import WrittenCall, write_calls
from thinkrelay.schema.allowance import Allowance
from thinkrelay.schema.grammar.tags import either

every_family = pytest.mark.parametrize("syntax", EVERY_SYNTAX, ids=name_of)
KINDS = {
    (each.format.calls.body, each.format.calls.notation, each.format.calls.key_order)
    + ((bool(elements.types), elements.cdata) if (elements := each.format.arguments) else ()): each
    for each in reversed(EVERY_SYNTAX)
}
TIDE = Tool("get_tide", {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]})
HOURS = Tool("hours")
GOOD, BAD = ("get_tide", {"port": "Ostby"}), ("get_tide", {})
SHELF = {"type": "object", "properties": {"shelf": {"type": "integer"}}, "required": ["shelf"]}


class Grammar:
    def __init__(self, syntax, tag):
        self.speller, compiler = compiler_for(syntax)
        self.compiled = compiler.compile_structural_tag(tag)

    def admits(self, text):
        matcher = xgrammar.GrammarMatcher(self.compiled)
        return all(map(matcher.accept_token, [*self.speller.encode(text), self.speller.end]))

    def sample(self, random, most=5000):
        """A random walk that leans towards markup, so that it ends, or None after `most` tokens."""
        matcher, ids = xgrammar.GrammarMatcher(self.compiled), []
        markup = {*range(256, self.speller.end + 1), *b'"}],'}
        common = {*range(32, 127), 10}
        mask = xgrammar.allocate_token_bitmask(1, len(self.speller.pieces))
        while not matcher.is_terminated():
            if len(ids) == most:
                return None
            matcher.fill_next_token_bitmask(mask)
            allowed = set(
                numpy.unpackbits(mask.numpy().view("uint8"), bitorder="little").nonzero()[0].tolist()
            )
            allowed &= set(range(len(self.speller.pieces)))  # The mask is padded to whole words.
            liked = allowed & (markup if random.random() < 0.7 else common)
            ids.append(
                self.speller.end if self.speller.end in liked else random.choice(sorted(liked or allowed))
            )
            assert matcher.accept_token(ids[-1])
        return ids


@cache
def compiler_for(syntax):
    markers = syntax.tokens.split()
    words = [*syntax.format.markers, f"\n{syntax.value_closer} ".rstrip(" ")]
    speller = Speller(markers, [word for word in words if word not in markers and len(word) > 1])
    info = xgrammar.TokenizerInfo(speller.pieces, xgrammar.VocabType.RAW, stop_token_ids=[speller.end])
    return speller, xgrammar.GrammarCompiler(info, max_threads=1)


def grammar(syntax, spec, prefill=None, format=None):
    return Grammar(syntax, build_constraint(format or syntax.format, prefill or syntax.prefill, spec).whole)


def has_grammar_after_thought(syntax):
    return syntax.thought and not (syntax.format.thought and syntax.format.thought.ended_by_calls)


def turn(syntax, content="", calls=()):
    return syntax.turn("Let me see." * bool(syntax.thought), content, calls)


@every_family
def test_a_forced_call_admits_what_the_model_writes(syntax):
    random = Random(5)
    for _ in range(6):
        tool = Tool("log.write-2", random_parameters(random))
        forced = grammar(syntax, OutputSpec((HOURS, tool), "required"))
        for _ in range(4):
            calls = [(tool.name, random_value(random, tool.parameters, tool.parameters)), ("hours", {})]
            text = turn(syntax, calls=calls[: 1 + syntax.parallel])
            assert forced.admits(text), (text, tool.parameters)


@every_family
def test_a_new_grammar_can_take_over_wherever_the_turn_stands_in_prose(syntax):
    spec, (speller, _) = OutputSpec((dataclasses.replace(TIDE, strict=True),)), compiler_for(syntax)
    in_answer = dataclasses.replace(syntax.prefill, tail=Thinking.CLOSED, expects_reasoning=False, newlines=0)
    fresh = Grammar(syntax, build_constraint(syntax.format, in_answer, spec).whole)
    for call in (GOOD, BAD):
        ids = speller.encode(syntax.turn("Hm." * bool(syntax.thought), "I will look.", [call]))
        state, verdicts = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, spec), set()
        for count, token in enumerate(ids, 1):
            state.feed([token])
            if state.in_prose:
                verdicts.add(fresh.admits(b"".join(speller.pieces[id] for id in ids[count:]).decode()))
        assert verdicts == {call is GOOD}


@every_family
def test_a_syntax_reads_and_admits_what_its_own_writer_writes(syntax):
    random, format = Random(7), syntax.format
    if format.messages:  # Only flat turns are written, so the same calls are put into one.
        calls = dataclasses.replace(format.calls, open=format.calls.open or ("<to {name}>",), name_prefix="")
        format = dataclasses.replace(format, messages=None, calls=calls)
    prefill = reasoning_prefill(format, format.thought_closer, thinks=False)
    for _ in range(4):
        tools = (Tool("log.write-2", random_parameters(random)), HOURS)
        forced = grammar(syntax, OutputSpec(tools, "required"), prefill, format)
        for _ in range(4):
            schema = tools[0].parameters
            calls = [("log.write-2", random_value(random, schema, schema)), ("hours", {})]
            calls = calls[: 1 + format.calls.parallel]
            made = [WrittenCall(format.call_id(call[0], n), *call) for n, call in enumerate(calls)]
            text = write_calls(format, made)
            assert forced.admits(format.wrapper.close + text if syntax.name == "kimi-k3" else text), text
            for choice in ("auto", "required"):
                whole = parse(text, format, prefill, OutputSpec(tools, choice))
                assert [(call.name, json.loads(call.arguments)) for call in whole.calls] == calls, text
                assert whole.content == ""


@every_family
def test_whatever_a_grammar_admits_parses_to_valid_arguments(syntax):
    random = Random(6)
    for _ in range(6):
        tool = Tool("get_tide", random_parameters(random))
        spec = OutputSpec((tool,), "required")
        forced = grammar(syntax, spec)
        vocabulary = forced.speller.vocabulary()
        for _ in range(2):
            ids = forced.sample(random)
            text = b"".join(map(vocabulary.token_bytes, ids))
            whole = collect(play(ChoiceState(syntax.format, vocabulary, syntax.prefill, spec), ids))
            assert (whole.finish_reason, whole.content.strip()) == ("tool_calls", ""), text
            for call in whole.calls:
                arguments = json.loads(call.arguments)
                assert call.name == tool.name
                assert jsonschema.Draft202012Validator(tool.parameters).is_valid(arguments), (text, tool)


def agrees_with_the_judge(syntax, random, schema, spec, turns):
    """`turns` has each value's text. A valid one is admitted, and what is admitted is valid or caught."""
    bound = grammar(syntax, spec)
    for value, text in turns:
        assert bound.admits(text) or not is_valid(value, schema), (text, schema)
    admitted = [bound.speller.encode(text) for _, text in turns if bound.admits(text)]
    vocabulary = bound.speller.vocabulary()
    for ids in filter(None, [*admitted, bound.sample(random, most=200)]):
        text = b"".join(map(vocabulary.token_bytes, ids))
        whole = collect(play(ChoiceState(syntax.format, vocabulary, syntax.prefill, spec), ids))
        assert len(whole.calls) == bool(spec.tools), text
        value = json.loads(whole.calls[0].arguments if spec.tools else whole.content)
        caught = [(breach.reason, breach.strict) for breach in breaches(whole, spec, Allowance(5))]
        assert caught == [("schema_violation", True)] * (not is_valid(value, schema)), (text, schema)


@pytest.mark.parametrize("syntax", KINDS.values(), ids=name_of)
def test_a_strict_tool_agrees_with_an_independent_validator(syntax):
    random = Random(syntax.name)
    for leaf, values in LEAVES:
        schema, put = wrapped(random, leaf)
        spec = OutputSpec((Tool("act", schema, strict=True),), "required", "act")
        turns = [(put(value), turn(syntax, calls=[("act", put(value))])) for value in values]
        agrees_with_the_judge(syntax, random, schema, spec, turns)


def test_a_strict_response_schema_agrees_with_an_independent_validator():
    syntax, random = BY_NAME["qwen3"], Random(8)
    for schema, values in LEAVES:
        layouts = ({}, {"ensure_ascii": False, "indent": 2})
        turns = [(value, turn(syntax, json.dumps(value, **layout))) for value in values for layout in layouts]
        agrees_with_the_judge(
            syntax, random, schema, OutputSpec(response_schema=schema, strict_response=True), turns
        )


@every_family
def test_required_and_named(syntax):
    required = grammar(syntax, OutputSpec((TIDE, HOURS), "required"))
    assert required.admits(turn(syntax, calls=[GOOD]))
    assert required.admits(turn(syntax, calls=[GOOD, GOOD])) == syntax.parallel
    assert not required.admits(turn(syntax, "Sure."))
    assert not required.admits(turn(syntax, "Sure.", [GOOD]))
    assert not required.admits(turn(syntax, calls=[BAD]))
    assert not required.admits(turn(syntax, calls=[("unheard_of", GOOD[1])]))

    named = grammar(syntax, OutputSpec((TIDE, HOURS), "required", "get_tide"))
    assert named.admits(turn(syntax, calls=[GOOD]))
    assert not named.admits(turn(syntax, calls=[GOOD, GOOD]))
    assert not named.admits(turn(syntax, calls=[("hours", {})]))


@every_family
def test_under_auto_only_strict_tools_are_held_to_their_schema(syntax):
    assert build_constraint(syntax.format, syntax.prefill, OutputSpec((TIDE,))) is None
    strict = dataclasses.replace(TIDE, strict=True)
    assert build_constraint(syntax.format, syntax.prefill, OutputSpec((strict,), "none")) is None
    auto = grammar(syntax, OutputSpec((strict, Tool("store", {"additionalProperties": True}))))
    assert auto.admits(turn(syntax, "No need, and 1 < 2."))
    assert auto.admits(turn(syntax, "Looking.", [GOOD]))
    assert auto.admits(turn(syntax, calls=[("store", {"any": [1], "key": "x"})]))
    assert not auto.admits(turn(syntax, "Looking.", [BAD]))


@every_family
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_grammar_admits_only_the_allowed_tools(syntax, choice):
    held = grammar(syntax, OutputSpec((TIDE, HOURS), choice, allowed_tools=("hours",)))
    assert held.admits(turn(syntax, calls=[("hours", {})]))
    assert not held.admits(turn(syntax, calls=[GOOD]))
    assert held.admits(turn(syntax, "No need.")) == (choice == "auto")


def with_keys(syntax, order, nested):
    """A call with these keys in this order, even where the template sorts them or one comes twice."""
    arguments = {f"{place}k{key}q": 1 for place, key in enumerate(order)}
    text = turn(syntax, calls=[("act", {"rows": [arguments]} if nested else arguments)])
    return re.sub(r"\d(k[a-e]q)", r"\1", text)


@pytest.mark.parametrize("syntax", KINDS.values(), ids=name_of)
@pytest.mark.parametrize("nested", [False, True])
def test_optional_keys_may_follow_the_required_ones_but_no_key_comes_twice(syntax, nested):
    properties = {f"k{key}q": {"type": "integer"} for key in "abcde"}
    schema = {"type": "object", "properties": properties, "required": ["kdq", "kbq"]}
    if nested:
        schema = {"properties": {"rows": {"type": "array", "items": schema}}, "required": ["rows"]}
    held = grammar(syntax, OutputSpec((Tool("act", schema, strict=True),), "required"))
    for order in ("bd", "abcde", "bcd", "bda", "bdc", "bdace", "bdeac"):
        assert held.admits(with_keys(syntax, order, nested)), order
    for order in ("b", "da", "abda", "bcdc", "bdaa", "bdeae", "bdb"):
        assert not held.admits(with_keys(syntax, order, nested)), order


@pytest.mark.parametrize("syntax", KINDS.values(), ids=name_of)
def test_a_grammar_grows_no_faster_than_its_schema(syntax):
    def size(keys, depth):
        schema = {"type": "integer"}
        for _ in range(depth):
            properties = {"inner": schema} | {f"k{n:03}": {"type": "integer"} for n in range(keys)}
            schema = {"type": "object", "properties": properties, "required": list(properties)[1::2]}
        spec = OutputSpec((Tool("act", schema, strict=True),), "required")
        return len(build_constraint(syntax.format, syntax.prefill, spec).whole)

    assert size(200, 2) < 12 * size(20, 2) and size(4, 20) < 12 * size(4, 2)


COSTLY = {
    "long": [f"^[A-Za-z0-9_.-]{{1,{100 + n}}}$" for n in range(12)],
    "short with many states": [f"^[01]*1[01]{{{14 + n}}}$" for n in range(12)],
}


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5", "gemma-4"])
@pytest.mark.parametrize("costly", COSTLY.values(), ids=COSTLY)
def test_the_cheapest_patterns_are_kept_wherever_they_are_listed(name, costly):
    syntax, cheap, omitted = BY_NAME[name], "^ord-[a-z]{6}$", set()
    for patterns in ([*costly, cheap], [cheap, *costly]):
        schemas = ({"properties": {"v": {"type": "string", "pattern": one}}} for one in patterns)
        tools = (Tool(f"t{n}", schema, strict=True) for n, schema in enumerate(schemas))
        constraint = build_constraint(syntax.format, syntax.prefill, OutputSpec(tuple(tools), "required"))
        held, tool = Grammar(syntax, constraint.whole), f"t{patterns.index(cheap)}"
        assert held.admits(turn(syntax, calls=[(tool, {"v": "ord-abcdef"})]))
        assert not held.admits(turn(syntax, calls=[(tool, {"v": "ord-abc"})]))
        omitted.add(constraint.omitted)
    [named] = omitted
    assert f"pattern {costly[-1]}" in named and f"pattern {cheap}" not in named


@every_family
def test_one_call_at_most(syntax):
    for choice in ("auto", "required"):
        single = grammar(syntax, OutputSpec((TIDE,), choice, parallel_calls=False))
        assert single.admits(turn(syntax, calls=[GOOD]))
        assert not single.admits(turn(syntax, calls=[GOOD, GOOD]))
        assert single.admits(turn(syntax, "No need.")) == (choice == "auto")


@every_family
def test_a_response_schema_binds_the_answer_or_leaves_room_for_calls(syntax):
    alone = grammar(syntax, OutputSpec(response_schema=SHELF))
    beside_tools = grammar(syntax, OutputSpec((TIDE,), response_schema=SHELF))
    for each in (alone, beside_tools):
        assert each.admits(turn(syntax, '{"shelf": 4}'))
        assert not each.admits(turn(syntax, '{"shelf": "four"}'))
        assert not each.admits(turn(syntax, "Shelf four."))
    assert beside_tools.admits(turn(syntax, calls=[GOOD]))
    assert not alone.admits(turn(syntax, calls=[GOOD]))


@every_family
def test_demanded_text_is_the_whole_content_of_whatever_the_grammar_admits(syntax):
    random, answers = Random(3), ("a.1", "b 2")
    tag = {"format": {"type": "grammar", "grammar": 'root ::= "a.1" | "b 2"'}}
    for demand in ({"response_choices": answers}, {"response_regex": r"a\.1|b 2"}, {"response_tag": tag}):
        spec = OutputSpec(**demand)
        held = grammar(syntax, spec)
        assert held.admits(turn(syntax, "b 2")) and not held.admits(turn(syntax, "ax1"))
        for _ in range(5):
            state = ChoiceState(syntax.format, held.speller.vocabulary(), syntax.prefill, spec)
            answer = collect([*state.feed(held.sample(random)), *state.finish(cut=False)])
            assert answer.content in answers and answer.finish_reason == "stop"


@every_family
def test_a_structural_tag_is_refused_wherever_a_call_could_escape_it(syntax):
    tag = {"format": {"type": "json_schema", "json_schema": {"const": {"type": "token"}}}}
    spec = OutputSpec(tools=(Tool("note"),), response_tag=tag)
    for choice in ("auto", "required"):
        with pytest.raises(ConstraintError, match="no tool may be callable"):
            grammar(syntax, dataclasses.replace(spec, tool_choice=choice))
    assert grammar(syntax, dataclasses.replace(spec, tool_choice="none")).admits(
        turn(syntax, '{"type":"token"}')
    )


@every_family
def test_a_structural_tag_holds_what_follows_its_trigger_and_leaves_the_rest_free(syntax):
    structure = {"begin": "@n=", "schema": {"type": "integer"}, "end": ";"}
    spec = OutputSpec(response_tag={"structures": [structure], "triggers": ["@n"]})
    held = grammar(syntax, spec)
    assert held.admits(turn(syntax, "So @n=4; it is.")) and held.admits(turn(syntax, "None."))
    assert not held.admits(turn(syntax, "So @n=four; it is."))


@pytest.mark.parametrize(
    "syntax", [each for each in EVERY_SYNTAX if each.prefill.rule == "may_think"], ids=name_of
)
def test_a_grammar_binds_whether_or_not_the_model_thinks(syntax):
    demands = [
        (OutputSpec(response_schema=SHELF), '{"shelf": 4}', '{"shelf": 4,}'),
        (OutputSpec(response_choices=("Rome",)), "Rome", "Paris"),
        (OutputSpec(response_regex="[0-9]+"), "12", "twelve"),
    ]
    for spec, good, bad in demands:
        assert not build_constraint(syntax.format, syntax.prefill, spec).after_thought
        held = grammar(syntax, spec)
        for thought in ("", "Let me see." * bool(syntax.thought)):
            assert held.admits(syntax.turn(thought, good)) and not held.admits(syntax.turn(thought, bad))


def test_only_an_open_ended_grammar_lets_the_turn_end_in_its_thought():
    syntax, spec = BY_NAME["qwen3"], OutputSpec(response_schema=SHELF)
    assert not grammar(syntax, spec).admits("<think>Hm.")
    held = Grammar(syntax, build_constraint(syntax.format, syntax.prefill, spec).open_ended)
    assert held.admits('<think>Hm.</think>{"shelf": 4}') and held.admits('{"shelf": 4}')
    assert held.admits("<think>Hm.") and not held.admits("<think>Hm.</think>") and not held.admits("")


def test_a_turn_that_ends_in_its_thought_has_not_given_a_choice():
    assert parse("<think>Hm", "qwen3", spec=OutputSpec(response_choices=("a",))).finish_reason == "unmet"


@pytest.mark.parametrize(
    "syntax", [syntax for syntax in EVERY_SYNTAX if has_grammar_after_thought(syntax)], ids=name_of
)
def test_a_constraint_can_start_inside_or_after_the_thought(syntax):
    spec, text = OutputSpec((TIDE,), "required"), turn(syntax, calls=[GOOD])
    rest = text.partition("Let me")[2]
    inside = dataclasses.replace(syntax.prefill, tail=Thinking.OPEN, expects_reasoning=True)
    assert grammar(syntax, spec, inside).admits(rest)

    constraint = build_constraint(syntax.format, syntax.prefill, spec)
    assert bool(constraint.after_thought) == syntax.prefill.starts_in_reasoning
    assert build_constraint(syntax.format, inside, spec).after_thought == constraint.resumed_answer
    after = Grammar(syntax, constraint.resumed_answer)
    assert after.admits(rest.partition(syntax.format.thought_closer)[2])
    assert not after.admits(rest)


@pytest.mark.parametrize(
    ("name", "tail"),
    [
        ("qwen3", "<think>\n\n</think>\n\n"),
        ("qwen3", ""),
        ("nemotron-3-nano", "<think></think>"),
        ("deepseek-v4", "</think>"),
        ("gemma-4", "<|channel>thought\n<channel|>"),
        ("inkling", ""),
    ],
)
def test_with_thinking_off_the_call_comes_at_once(name, tail):
    syntax, spec = BY_NAME[name], OutputSpec((TIDE,), "required")
    prefill = reasoning_prefill(syntax.format, tail, thinks=False)
    assert build_constraint(syntax.format, prefill, spec).after_thought == ""
    assert grammar(syntax, spec, prefill).admits(syntax.calls([GOOD]))
    assert not grammar(syntax, spec, prefill).admits(turn(syntax, calls=[GOOD]))


@pytest.mark.parametrize("name", ["glm-5.3", "gemma-4"])
def test_a_recursive_schema_is_enforced_at_every_depth(name):
    children = {"type": "array", "items": {"$ref": "#"}}
    tree = {"type": "object", "properties": {"n": {"type": "integer"}, "kids": children}, "required": ["n"]}
    syntax = BY_NAME[name]
    forced = grammar(syntax, OutputSpec((Tool("plant", tree),), "required"))
    assert forced.admits(turn(syntax, calls=[("plant", {"n": 1, "kids": [{"n": 2, "kids": [{"n": 3}]}]})]))
    assert not forced.admits(turn(syntax, calls=[("plant", {"n": 1, "kids": [{"n": 2, "kids": [{}]}]})]))


@pytest.mark.parametrize("syntax", [syntax for syntax in SYNTAXES if syntax.value_closer], ids=name_of)
def test_no_string_holds_the_closer_of_its_value(syntax):
    properties = {"notes": {"type": "array"}, "title": {"type": "string", "maxLength": 40}}
    forced = grammar(syntax, OutputSpec((Tool("file", {"properties": properties}),), "required"))

    def admits(**arguments):
        return forced.admits(turn(syntax, calls=[("file", arguments)]))

    closer = syntax.value_closer
    assert admits(notes=[closer[:-1], {"a": closer[1:]}], title="é" * 39 + "e")
    assert not admits(title="é" * 43)  # beyond any padding
    for text in (closer, f"<{closer}", closer[:-1] + closer):
        assert not admits(notes=[f"a{text}b"]) and not admits(notes=[{"a": f"a{text}b"}])


def test_a_forced_call_admits_the_templates_other_layouts():
    spec, inkling, kimi = OutputSpec((TIDE,), "required"), BY_NAME["inkling"], BY_NAME["kimi-k3"]
    forced, text = grammar(inkling, spec), turn(inkling, "@", [GOOD])
    assert forced.admits(text.replace("@", "")) and not forced.admits(text)
    element = '<|open|>json type="object"<|sep|>@<|close|>json<|sep|><|close|>call'
    forced, text = grammar(kimi, spec), turn(kimi, calls=[BAD]).replace("<|close|>call", element)
    assert forced.admits(text.replace("@", '{"port": "Ostby"}')) and not forced.admits(
        text.replace("@", "{}")
    )


@every_family
@pytest.mark.parametrize("further", [True, {}, {"type": "integer"}])
def test_declared_parameters_can_be_forced_although_further_ones_are_allowed(syntax, further):
    tool = Tool(TIDE.name, TIDE.parameters | {"additionalProperties": further})
    forced = grammar(syntax, OutputSpec((tool,), "required"))
    assert forced.admits(turn(syntax, calls=[GOOD])) and not forced.admits(turn(syntax, calls=[BAD]))


INEXPRESSIBLE = [
    (Tool("f", {"type": "object", "additionalProperties": True}), "free-form"),
    (Tool("f", {"properties": {"a": {}}, "patternProperties": {"^x": {}}}), "free-form"),
    (Tool("f", {"properties": {"a>b": {}}}), "cannot spell the parameter"),
    (Tool("f", {"properties": {"a": {"$ref": "#/$defs/Gone"}}}), "leads nowhere"),
    (Tool("f", {"properties": {"a": {"type": "str"}}}), "no JSON type"),
    (Tool("f", {"properties": {"a": {"enum": []}}, "required": ["a"]}), "no value"),
    (Tool("f", {"properties": {"a": {"pattern": "(("}}}), "no ECMA-262 regular expression"),
    (Tool("f", {"properties": {"a": {"type": "object", "patternProperties": [1]}}}), "cannot be enforced"),
    (Tool("f", {"allOf": [{"anyOf": [{}, {}]}] * 40}), "too many"),
]


@every_family
def test_no_ordinary_tools_schema_refuses_a_request(syntax):
    tools = [dataclasses.replace(tool, name=f"f{n}") for n, (tool, _) in enumerate(INEXPRESSIBLE)]
    partly = Tool("g", {"properties": {"n": {"type": "integer"}, "a": {"type": "str"}}, "required": ["n"]})
    forced = grammar(syntax, OutputSpec((TIDE, partly, *tools), "required"))
    for call in (GOOD, ("f0", {"any": "x"}), ("f1", {"a": "x", "x1": "y"}), ("g", {"n": 1, "a": "x"})):
        assert forced.admits(turn(syntax, calls=[call])), call
    for call in (BAD, ("g", {"a": "x"}), ("g", {"n": "x"})):
        assert not forced.admits(turn(syntax, calls=[call])), call


@pytest.mark.parametrize(("tool", "complaint"), [*INEXPRESSIBLE, (Tool("a>b"), "cannot spell its name")])
def test_a_strict_tool_that_the_syntax_cannot_express_is_refused(tool, complaint):
    syntax, tool = BY_NAME["qwen3.5"], dataclasses.replace(tool, strict=True)
    with pytest.raises(ConstraintError, match=complaint) as refusal:
        build_constraint(syntax.format, syntax.prefill, OutputSpec((tool,), "required"))
    assert refusal.value.field == "tools"


def test_calls_may_end_a_thought_under_a_grammar_that_no_engine_holds_back():
    syntax, spec = BY_NAME["name-as-key"], OutputSpec((TIDE,), "required")
    forced = grammar(syntax, spec)
    assert forced.admits("%plan!Hm." + syntax.calls([GOOD])) and not forced.admits(
        "%plan!Hm." + syntax.calls([BAD])
    )
    assert build_constraint(syntax.format, syntax.prefill, spec).after_thought == ""


def test_a_list_whose_commas_are_filler_is_forced_with_them():
    syntax = BY_NAME["array"]
    calls = dataclasses.replace(syntax.format.calls, separator="", filler=(",",))
    format = dataclasses.replace(syntax.format, calls=calls)
    forced, text = grammar(syntax, OutputSpec((TIDE,), "required"), format=format), syntax.calls([GOOD, GOOD])
    assert forced.admits(text) and not forced.admits(text.replace("}, {", "}{"))


@pytest.mark.parametrize("name", ["array", "python"])
def test_a_forced_list_may_stop_at_its_bracket(name):
    syntax = BY_NAME[name]
    forced, text = grammar(syntax, OutputSpec((TIDE,), "required")), syntax.calls([GOOD])
    assert forced.admits(text.removesuffix("%did!")) and not forced.admits(text.removesuffix("]%did!"))


def test_plain_text_takes_a_schema_but_no_forced_call():
    prefill = reasoning_prefill(PLAIN, "", thinks=True)
    tag = build_constraint(PLAIN, prefill, OutputSpec(response_schema=SHELF)).whole
    assert Grammar(BY_NAME["qwen3"], tag).admits('{"shelf": 4}')
    with pytest.raises(ConstraintError, match="no known call syntax"):
        build_constraint(PLAIN, prefill, OutputSpec((TIDE,), "required"))


def free_text_spec(names, **options):
    return OutputSpec(tuple(Tool(name, TIDE.parameters, strict=True) for name in names), **options)


@every_family
def test_sharing_the_beginning_of_calls_changes_nothing_that_is_admitted(syntax, monkeypatch):
    random, names = Random(syntax.name), ["get", "get_tide", "get_time", "hours"]
    for parallel in (True, False):
        offered = random.sample(names, random.randint(2, 3))
        spec = free_text_spec(offered, parallel_calls=parallel)
        cheap = grammar(syntax, spec)
        with monkeypatch.context() as patch:
            patch.setattr(constraints, "factored", either)
            patch.setattr(constraints, "_LARGEST_CACHED", 0)
            spelled_out = grammar(syntax, spec)
        for _ in range(20):
            name, arguments = random.choice([*names, "get_"]), random.choice([GOOD[1], GOOD[1], BAD[1]])
            text = turn(syntax, random.choice(["", "If 1 < 2, [then] {so}."]), [(name, arguments)])
            is_valid_call = name in offered and bool(arguments)
            # Where a call has no marker, one of a tool that was never offered is only text.
            if name in offered or "" not in syntax.format.calls.open:
                assert cheap.admits(text) == is_valid_call, text
            for _ in range(4):
                start, end = sorted(random.choices(range(len(text) + 1), k=2))
                for changed in (text[:end], text[:start] + text[end:], text[:end] + text[start:]):
                    assert cheap.admits(changed) == spelled_out.admits(changed), changed


def ways_to_begin(tag):
    """How many leaves of a tag can come first, and whether it can be empty."""
    if tag["type"] == "sequence":
        count = 0
        for ways, may_be_empty in map(ways_to_begin, tag["elements"]):
            count += ways
            if not may_be_empty:
                return count, False
        return count, True
    if tag["type"] == "or":
        counts, empties = zip(*map(ways_to_begin, tag["elements"]), strict=True)
        return sum(counts), any(empties)
    if "content" in tag:
        return ways_to_begin(tag["content"])[0], True
    return 1, tag["type"] == "any_text" or tag.get("value") == "" or "{0," in tag.get("pattern", "")


def most_ways_after_free_text(tag):
    parts = tag.get("elements") or ([tag["content"]] if "content" in tag else [])
    after = [
        ways_to_begin(tag | {"elements": parts[place:]})[0]
        for place, part in enumerate(parts)
        if tag["type"] == "sequence" and part["type"] == "any_text"
    ]
    return max([0, *after, *map(most_ways_after_free_text, parts)])


# A call that begins with its tool's bare name shares no beginning with the others.
@pytest.mark.parametrize("syntax", [each for each in EVERY_SYNTAX if each.name != "python-bare"], ids=name_of)
def test_what_an_engine_tracks_in_free_text_does_not_grow_with_the_tools(syntax):
    def ways(names):
        whole = build_constraint(syntax.format, syntax.prefill, free_text_spec(names)).whole
        return most_ways_after_free_text(json.loads(whole)["format"])

    assert 0 < ways(f"{letter}_tool" for letter in "abcdefghijkl") == ways(["get", "set"])
