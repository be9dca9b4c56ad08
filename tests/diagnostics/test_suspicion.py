"""What counts as suspicious, and that no schema or argument can make the judgement run away."""

import json
import socket

import pytest

from thinkrelay.diagnostics.suspicion import REASONS, suspicions
from thinkrelay.parsers import FORMATS, Call, Collected, Decision, OutputSpec, Tool
from thinkrelay.parsers.demands import breaches
from thinkrelay.schema.allowance import Allowance

DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def judge(schema, value, allowance=None):
    calls = [Call("id", "f", json.dumps(value), complete=True)]
    return suspicions([], Collected(calls=calls), OutputSpec((Tool("f", schema),)), allowance or Allowance(1))


def test_suspicious_rules_are_named_once_and_ordinary_ones_never():
    rules = ["thought_opened", "unknown_tool", "closer_recovered", "unknown_tool", "turn_ended"]
    found = suspicions([Decision(rule, 0, "", "") for rule in rules], Collected(), OutputSpec())
    assert found == ("unknown_tool", "closer_recovered")
    assert set(found) < set(REASONS)


@pytest.mark.parametrize("rule", ["quoted_call", "tool_ruled_out"])
def test_a_call_that_the_parser_left_as_text_is_not_also_reported_as_lost(rule):
    answer = Collected(content='> <tool_call>{"name": "f", "arguments": {}}</tool_call>')
    for rules, found in (([], "call_as_text"), ([rule], rule)):
        decisions = [Decision(one, 0, "", "") for one in rules]
        assert suspicions(decisions, answer, OutputSpec((Tool("f"),)), Allowance(1), FORMATS["qwen3"]) == (
            found,
        )


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"required": ["a"]}, {"a": 1}, {}),
        ({"properties": {"a": {"type": "integer", "minimum": 3}}}, {"a": 10**30}, {"a": 2}),
        ({"properties": {"a": {"pattern": r"^\d+$"}}}, {"a": "12"}, {"a": "1x"}),
        ({"properties": {"a": {"type": "string", "nullable": True}}}, {"a": None}, {"a": 1}),
        ({"items": {"$ref": "#/$defs/x"}, "$defs": {"x": {"enum": [1]}}}, [1], [2]),
        ({"items": {"$ref": "#/definitions/x"}, "definitions": {"x": False}, "$schema": DRAFT_7}, [], [2]),
        ({"properties": {}, "additionalProperties": False}, {}, {"a": 1}),
        ({"uniqueItems": True}, [{"a": 1}, {"a": 2}], [{"a": 1}, {"a": 1}]),
        ({"items": {"pattern": "^(a+)+$", "$schema": DRAFT_7}}, ["aaa"], ["aaaaaaaa!"]),
        ({"pattern": r"^(?!-)\p{L}+$"}, "Rosé", "Rosé\n"),
        (
            {"items": [{"type": "string"}, {"$ref": "#/items/0"}], "additionalItems": False},
            ["a", "b"],
            ["a", 1],
        ),
        ({"items": [{}], "additionalItems": False}, [1], [1, 2]),
        ({"patternProperties": {r"^\p{Lu}": {}}, "additionalProperties": False}, {"É": 1}, {"é": 1}),
        ({"multipleOf": 0.01}, 0.07, 0.075),
        ({"minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        ({"dependencies": {"a": ["b"]}}, {"b": 1}, {"a": 1}),
        ({"uniqueItems": True}, [1, True, "1", *range(2, 99)], [1, 1.0]),
        ({"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": False}, {"a": 1}, {"b": 1}),
        ({"anyOf": [{"prefixItems": [{}]}], "unevaluatedItems": False}, [1], [1, 2]),
    ],
)
def test_arguments_are_held_to_their_schema(schema, good, bad):
    allowance = Allowance(1)
    assert judge(schema, good, allowance) == ()
    assert not allowance.gave_up
    assert judge(schema, bad) == ("schema_violation",)


def test_a_keyword_without_meaning_hides_no_other_breach():
    assert judge({"type": "int", "pattern": "((", "maxLength": 1}, "ab") == ("schema_violation",)


F, G = Tool("f", {"required": ["a"]}), Tool("g", {"required": ["a"]}, strict=True)
SHAPED = OutputSpec((F,), response_schema={"type": "array"}, strict_response=True)


def made(*names, arguments='{"a": 1}', complete=True, reason="tool_calls"):
    return Collected(calls=[Call("id", name, arguments, complete) for name in names], finish_reason=reason)


@pytest.mark.parametrize(
    ("spec", "answer", "expected"),
    [
        (OutputSpec((F, G), "required"), made("f", "g"), []),
        (OutputSpec((F, G), "required"), made(reason="stop"), [("constraint_unmet", True, False)]),
        (OutputSpec((F, G), "required"), made(reason="length"), []),
        (OutputSpec((F, G), "required", "f"), made("g"), [("constraint_unmet", True, False)]),
        (OutputSpec((F, G), "required", "f"), made("f", "f"), [("constraint_unmet", True, False)]),
        (OutputSpec((F,), parallel_calls=False), made("f", "f"), [("constraint_unmet", True, False)]),
        (OutputSpec((F, G), "required"), made("f", arguments="{}"), [("schema_violation", True, False)]),
        (OutputSpec((F, G)), made("f", arguments="{}"), [("schema_violation", False, False)]),
        (OutputSpec((F, G)), made("g", arguments="{}"), [("schema_violation", True, True)]),
        (OutputSpec((F, G)), made("g", arguments='{"a": NaN}'), [("broken_arguments", True, True)]),
        (OutputSpec((F, G)), made("g", complete=False), [("constraint_unmet", True, True)]),
        (OutputSpec((F, G)), made("g", complete=False, reason="length"), []),
        (OutputSpec(response_regex="a|b+"), Collected(content="bb", finish_reason="stop"), []),
        (OutputSpec(response_regex="a|b+"), made(reason="stop"), [("constraint_unmet", True, False)]),
        (OutputSpec(response_choices=("a",)), made(reason="stop"), [("constraint_unmet", True, False)]),
        (SHAPED, made("f"), []),
        (SHAPED, Collected(content=" [1]\n", finish_reason="stop"), []),
        (SHAPED, Collected(content="{}", finish_reason="stop"), [("schema_violation", True, True)]),
        (SHAPED, Collected(content="[1] Done.", finish_reason="stop"), [("constraint_unmet", True, True)]),
        (SHAPED, Collected(content="[1", finish_reason="stop", stop_string=","), []),
    ],
)
def test_a_choice_is_held_to_all_that_was_demanded(spec, answer, expected):
    found = breaches(answer, spec, Allowance(1))
    assert [(breach.reason, breach.constrained, breach.strict) for breach in found] == expected


def test_only_a_complete_call_must_be_json():
    spec = OutputSpec((Tool("f", {"required": ["a"]}),))
    assert suspicions([], Collected(calls=[Call("id", "f", '{"a": tru}', True)]), spec) == (
        "broken_arguments",
    )
    assert suspicions([], Collected(calls=[Call("id", "f", '{"a": tru', False)]), spec) == ()


DOUBLING = {f"n{n}": {"allOf": [{"$ref": f"#/$defs/n{n + 1}"}] * 2} for n in range(60)} | {"n60": {}}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"$ref": "#/$defs/n0", "$defs": DOUBLING}, 1),
        ({"unevaluatedProperties": False, "$ref": "#/$defs/n0", "$defs": DOUBLING}, {"a": 1}),
        ({"additionalProperties": False, "patternProperties": {"^(a|aa)+\\1$": {}}}, {"a" * 20_000 + "!": 1}),
        ({"pattern": "(a{1000}){1000}"}, "a"),
        ({"uniqueItems": True}, [{"n": n} for n in range(50_000)]),
        ({"items": {"type": "integer"}}, list(range(200_000))),
        ({"$ref": "#"}, 1),
        ({"type": 7}, 1),
    ],
)
def test_what_would_take_long_is_left_unchecked(schema, value):
    allowance = Allowance()
    assert judge(schema, value, allowance) == ()
    assert allowance.gave_up


def test_a_remote_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        allowance = Allowance(1)
        assert judge({"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/s.json"}, 1, allowance) == ()
        assert allowance.gave_up
        with pytest.raises(BlockingIOError):
            server.accept()
