"""What counts as suspicious, and that no schema or argument can make the judgement run away."""

import json
import socket

import pytest

from thinkrelay.diagnostics.schema_check import Allowance
from thinkrelay.diagnostics.suspicion import REASONS, suspicions
from thinkrelay.parsers import Call, Decision, Tool

DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def judge(schema, value, allowance=None):
    calls = [Call("id", "f", json.dumps(value), complete=True)]
    return suspicions([], calls, [Tool("f", schema)], allowance or Allowance(1))


def test_suspicious_rules_are_named_once_and_ordinary_ones_never():
    rules = ["thought_opened", "unknown_tool", "closer_recovered", "unknown_tool", "turn_ended"]
    found = suspicions([Decision(rule, 0, "", "") for rule in rules], [], [])
    assert found == ("unknown_tool", "closer_recovered")
    assert set(found) < set(REASONS)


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
        ({"items": {"pattern": "^(a+)+$", "$schema": DRAFT_7}}, ["aaa"], ["a" * 200 + "!"]),
    ],
)
def test_arguments_are_held_to_their_schema(schema, good, bad):
    allowance = Allowance(1)
    assert judge(schema, good, allowance) == ()
    assert not allowance.gave_up
    assert judge(schema, bad) == ("schema_violation",)


def test_only_a_complete_call_must_be_json():
    tools = [Tool("f", {"required": ["a"]})]
    assert suspicions([], [Call("id", "f", '{"a": tru}', True)], tools) == ("broken_arguments",)
    assert suspicions([], [Call("id", "f", '{"a": tru', False)], tools) == ()


DOUBLING = {f"n{n}": {"allOf": [{"$ref": f"#/$defs/n{n + 1}"}] * 2} for n in range(60)} | {"n60": {}}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"$ref": "#/$defs/n0", "$defs": DOUBLING}, 1),
        ({"unevaluatedProperties": False, "$ref": "#/$defs/n0", "$defs": DOUBLING}, {"a": 1}),
        ({"additionalProperties": False, "patternProperties": {"^(a+)+$": {}}}, {"a" * 200 + "!": 1}),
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
