"""Types, grammars, the plain form and the check agree on what a schema says."""

import json

import pytest

from thinkrelay.schema.allowance import Allowance, TooCostly
from thinkrelay.schema.check import schema_breach
from thinkrelay.schema.plain import plain_parameters
from thinkrelay.schema.reading import branches

TEXTS = {"additionalProperties": {"type": "string"}}


@pytest.mark.parametrize(
    ("one", "other", "both"),
    [
        ({"type": "number"}, {"type": "integer"}, {"type": "integer"}),
        ({"type": ["string", "array"]}, {"type": "string"}, {"type": "string"}),
        ({"enum": ["a", "b"]}, {"enum": ["b", "c"]}, {"type": "string", "enum": ["b"]}),
        ({"minimum": 1, "maximum": 5}, {"minimum": 2, "maximum": 9}, {"minimum": 2, "maximum": 5}),
        ({"additionalProperties": True}, TEXTS, TEXTS),
        ({"additionalProperties": {}}, {"additionalProperties": False}, {"additionalProperties": False}),
    ],
)
def test_a_grammar_and_a_prompt_get_the_same_merge_in_either_order(one, other, both):
    for parts in ([one, other], [other, one]):
        assert branches({"allOf": parts}, {}) == [both]
        assert plain_parameters({"properties": {"v": {"allOf": parts}}})["properties"]["v"] == both


def test_a_reference_without_end_is_too_costly_wherever_the_stack_runs_out():
    def check_below(frames):
        loop = {"if": {"type": "integer"}, "then": {"$ref": "#/$defs/loop"}}
        schema = json.loads(json.dumps(loop | {"$defs": {"loop": loop}}))  # No string is interned.
        return check_below(frames - 1) if frames else schema_breach(1, schema, Allowance(5))

    for frames in range(12):
        with pytest.raises(TooCostly):
            check_below(frames)
