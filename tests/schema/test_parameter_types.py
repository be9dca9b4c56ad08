"""A value's type, whatever the size or shape of its schema."""

import json
import pickle
from random import Random
from unittest import mock

import pytest

from support.awkward_schemas import random_pattern
from support.syntaxes import EVERY_SYNTAX, name_of
from thinkrelay.parsers import OutputSpec, Tool, parse
from thinkrelay.schema.allowance import Allowance
from thinkrelay.schema.parameter_types import ParameterTypes, _Tabulator
from thinkrelay.schema.patterns import keys as key_patterns
from thinkrelay.schema.patterns.keys import KeyMatcher, needed_text
from thinkrelay.schema.patterns.values import matches

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def chain(size, last):
    links = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(size)}
    return {"$defs": links | {f"d{size}": last}}


def doubling(size, last):
    links = {f"d{n}": {"allOf": [{"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2}] * 2} for n in range(size)}
    return {"$defs": links | {f"d{size}": last}}


def shapes(size):
    """Each makes `v` a string."""
    listed, first = {"enum": [str(n) for n in range(size)]}, {"$ref": "#/$defs/d0"}
    others = {f"k{n}": INTEGER for n in range(size)}
    return {
        "options": {"properties": {"v": {"oneOf": [{"const": str(n)} for n in range(size)]}}},
        "two lists": {"properties": {"v": {"allOf": [listed, listed]}}},
        "properties": {"allOf": [{"properties": others}, {"properties": {"v": STRING}}]},
        "variants": {"anyOf": [{"properties": {key: INTEGER, "v": STRING}} for key in others]},
        "chain": {"properties": {"v": first}} | chain(size, STRING),
        "doubling": {"properties": {"v": first}} | doubling(size, STRING),
        "chained object": first | chain(size, {"properties": {"v": STRING}}),
        "patterns": {"patternProperties": {f"^{key}_[a-z]+$": INTEGER for key in others} | {"^v+$": STRING}},
    }


@pytest.mark.parametrize("shape", shapes(1))
@pytest.mark.parametrize("size", [2, 400, 5000])
def test_a_type_does_not_depend_on_the_schemas_size(shape, size):
    tool = Tool("order", shapes(size)[shape])
    assert tool.types.admitted("v").types == {"string"}
    assert pickle.loads(pickle.dumps(tool.types)).admitted("v").types == {"string"}


@pytest.mark.parametrize("syntax", [each for each in EVERY_SYNTAX if each.format.arguments], ids=name_of)
def test_a_string_among_many_options_arrives_as_a_string_at_any_depth(syntax):
    inner = shapes(3000)["options"] | {"type": "object"}
    properties = inner["properties"] | {"rows": {"type": "array", "items": inner}}
    schema = {"properties": properties, "patternProperties": {"^[a-z]+(_[a-z]+)+$": STRING}}
    arguments = {"v": "2007", "rows": [{"v": "12"}], "zip_code": "12345"}
    text = syntax.turn("Hm." * bool(syntax.thought), "", [("order", arguments)])
    [call] = parse(text, syntax.format, syntax.prefill, OutputSpec((Tool("order", schema),))).calls
    assert json.loads(call.arguments) == arguments


@pytest.mark.parametrize("shape", shapes(1))
def test_each_part_of_a_schema_is_read_once(shape):
    schema = shapes(300)[shape]
    with mock.patch.object(_Tabulator, "_combined", autospec=True, side_effect=_Tabulator._combined) as read:
        ParameterTypes.of(schema)
    assert 0 < read.call_count <= json.dumps(schema).count("{")


def test_references_that_combine_in_countless_ways_make_few_tables():
    def to(*numbers):
        return {"anyOf": [{"$ref": f"#/$defs/d{n}"} for n in numbers]}

    states = {f"d{n}": {"properties": {"a": to(n + 1), "b": to(n + 1)}} for n in range(1, 40)}
    states |= {"d0": {"properties": {"a": to(0, 1), "b": to(0), "v": STRING}}, "d40": {}}
    schema = {"$ref": "#/$defs/d0", "$defs": states}
    types = ParameterTypes.of(schema)
    assert types.inside("a").inside("b").admitted("v").types == {"string"}
    assert len(pickle.dumps(types)) < 100 * len(json.dumps(schema))


@pytest.mark.parametrize(
    "patterns",
    [["a?" * 100_000], [f"(k|{n})x" for n in range(20_000)], ["((((((k*)*)*)*)*)*)*x"] * 2],
    ids=["long", "many", "nested"],
)
def test_hostile_patterns_get_a_bounded_share_and_leave_a_string_a_string(patterns):
    schema = {"patternProperties": dict.fromkeys(patterns, INTEGER), "additionalProperties": STRING}
    with mock.patch.object(key_patterns, "parse_pattern", wraps=key_patterns.parse_pattern) as parsed:
        assert ParameterTypes.of(schema).admitted("k" * 200).types == {"string"}
    assert sum(len(call.args[0]) for call in parsed.call_args_list) <= 5000


def test_a_key_matches_as_it_does_in_the_check_of_an_answer():
    random = Random(11)
    for _ in range(400):
        pattern = random_pattern(random, exact=False)
        for _ in range(8):
            key = "".join(random.choices("ab1 _é", k=random.randrange(6)))
            found = needed_text(pattern) in key and KeyMatcher(key).matches(pattern)
            assert found == matches(pattern, key, Allowance(5)), (pattern, key)


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        ("^(?!x_)", "zip", "x_zip"),
        ("(?<=_)id$", "a_id", "aid"),
        ("(?i)^zip[^a]", "ZIPB", "ZIPA"),
        (r"^\p{Lu}\p{Script=Greek}$", "Éα", "éα"),
        ("^ab?c", "ac", "bc"),
    ],
)
def test_any_pattern_gives_its_type(pattern, good, bad):
    types = ParameterTypes.of({"patternProperties": {pattern: STRING}, "additionalProperties": INTEGER})
    assert (types.admitted(good).types, types.admitted(bad).types) == ({"string"}, {"integer"})
