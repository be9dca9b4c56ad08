"""Our own grammars of values, judged by xgrammar and jsonschema."""

import json
from random import Random

import jsonschema
import pytest
import xgrammar

from support.awkward_schemas import ecma_search, random_pattern
from support.syntaxes import gemma_value
from thinkrelay.parsers.syntaxes.dialect import dialect
from thinkrelay.schema.allowance import Allowance
from thinkrelay.schema.grammar.notation import Container, Notation
from thinkrelay.schema.grammar.tags import to_json
from thinkrelay.schema.grammar.values import value_grammar
from thinkrelay.schema.patterns.values import matches
from thinkrelay.schema.reading import SchemaError

COMPILER = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1)
GEMMA = dialect('<|"|>')
INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def judge(notation, schema):
    compiled = COMPILER.compile_structural_tag(to_json(value_grammar(notation, schema, schema)))

    def admits(text):
        matcher = xgrammar.GrammarMatcher(compiled, terminate_without_stop_token=True)
        return matcher.accept_string(text) and matcher.is_terminated()

    return admits


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ({}, [1, -2.5e-7, "a\n", None, [True, {"x-y": {"größe": []}}]]),
        (STRING | {"minLength": 2, "maxLength": 3}, ["a", "é海", '"\nb', "abcd", "ab<"]),
        (STRING | {"minLength": 2}, ["", "a", "ab", "<b>" * 9]),
        (STRING | {"maxLength": 0}, ["", "a"]),
        (STRING | {"pattern": r"^[a-cé]{2}-\d+(x|海)?$"}, ["aé-12", "ab-1海", "ad-1", "ab-", "é-1"]),
        (STRING | {"pattern": "^a.{2}$"}, ["a海<", "a海", "b12"]),
        (STRING | {"format": "date"}, ["2031-02-14", "2031-13-14", "soon"]),
        (INTEGER | {"minimum": -7, "maximum": 20, "multipleOf": 5}, [-10, -5, 0, 7, 20, 25]),
        ({"enum": ["a\x7f\"\\\t🧭", 2.5, None, [1, "b"], {"k": True}]},
         ["a\x7f\"\\\t🧭", "a", 2.5, None, [1, "b"], [1], {"k": True}, {"k": False}, {}]),
        ({"items": INTEGER, "minItems": 2, "maxItems": 3}, [[], [1], [1, 2], [1, 2, 3], [1] * 4, [1, "a"]]),
        ({"type": "array", "maxItems": 0}, [[], [1]]),
        ({"prefixItems": [INTEGER, STRING], "items": {"type": "null"}, "minItems": 1},
         [[], [1], [1, "a"], [1, "a", None, None], [1, None], [1, "a", 2]]),
        ({"properties": {"a": INTEGER, "ab": INTEGER, "no": False}, "additionalProperties": STRING},
         [{}, {"ab": 1}, {"ab": "x"}, {"a": 1, "abc": "x"}, {"b": "x"}, {"b": 1}, {"no": "x"}, {"n": "x"}]),
        ({"properties": {"é": INTEGER}, "additionalProperties": STRING},
         [{"é": "x"}, {"è": "x"}, {"🧭": "x"}]),
        ({"properties": {"a": INTEGER, "b": INTEGER, "c": INTEGER}, "required": ["b"]},
         [{}, {"a": 1}, {"b": 1}, {"c": 1}, {"a": 1, "b": 1}, {"b": 1, "c": 1}, {"a": 1, "c": 1}]),
        ({"type": "object", "patternProperties": {"^x[0-9]$": INTEGER}, "additionalProperties": False},
         [{"x1": 1, "x2": 2}, {"x1": "a"}, {"y": 1}]),
        ({"type": "object", "minProperties": 1, "maxProperties": 2},
         [{}, {"a": 1}, {"a": 1, "b": 1}, {"a": 1, "b": 1, "c": 1}]),
    ],
)  # fmt: skip
def test_a_grammar_agrees_with_the_schema(schema, values):
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    in_json, in_gemma = judge(Notation(closer="</v>"), schema), judge(GEMMA, schema)
    for value in values:
        valid = validator.is_valid(value)
        assert in_json(json.dumps(value, ensure_ascii=False)) == valid, value
        assert in_json(json.dumps(value, ensure_ascii=False, indent=2)) == valid, value
        assert in_gemma(gemma_value(value)) == valid, value


def test_a_number_is_admitted_exactly_within_its_bounds():
    random = Random(3)
    points = [0, 1, 9, 10, 11, 99, 100, 101, 255, 1000, 1207, 2**63, 0.05, 0.5, 0.55, 1.25, 9.99, 100.001]
    points += [-point for point in points]
    for _ in range(150):
        keys = [random.choice([side, "exclusive" + side.title(), "x"]) for side in ("minimum", "maximum")]
        bounds = dict(zip(keys, sorted(random.sample(points, 2)), strict=True))
        schema = {"type": random.choice(["integer", "number"])} | bounds
        valid = jsonschema.Draft202012Validator(schema).is_valid
        try:
            admits = judge(Notation(), schema)
        except SchemaError:
            assert not any(map(valid, points)), schema
            continue
        assert [point for point in points if admits(str(point)) != valid(point)] == [], schema
        assert not any(map(admits, ["", "-", "01", "1.", ".5"])), schema


@pytest.mark.parametrize("exact", [True, False])
def test_a_pattern_means_what_it_does_to_an_ecma_262_engine(exact):
    random = Random(4)
    for _ in range(60):
        pattern = random_pattern(random, depth=int(exact), exact=exact)
        texts = ["".join(random.choices('aab1é🧭"</\\\n \xa0-A٣', k=random.randint(0, 4))) for _ in range(40)]
        try:
            in_json, in_gemma = (judge(each, STRING | {"pattern": pattern}) for each in (Notation(), GEMMA))
        except SchemaError:
            assert not any(ecma_search(pattern, text) for text in texts), pattern
            continue
        for text in texts:
            found = ecma_search(pattern, text)
            assert matches(pattern, text, Allowance(5)) == found, (pattern, text)
            assert in_gemma(gemma_value(text)) or not found, (pattern, text)
            admitted = in_json(json.dumps(text, ensure_ascii=False))
            assert admitted == found if exact else admitted or not found, (pattern, text)


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"\Aa+\Z", "aa", "aa\n"),
        (r"(?i)^ab$", "AB", "AC"),
        (r"^(?P<c>.)(?P=c)$", "aa", "ab"),
        (r"^[\w-.]+$", "a-.", ","),
    ],
)
def test_patterns_from_other_dialects_keep_their_meaning(pattern, good, bad):
    assert judge(Notation(), STRING | {"pattern": pattern})(json.dumps(good))
    assert matches(pattern, good, Allowance(5)) and not matches(pattern, bad, Allowance(5))


@pytest.mark.parametrize("most", [3, 64, 200, 10_000])
def test_a_length_counts_characters_and_admits_only_json(most):
    admits = judge(Notation(), STRING | {"minLength": 2, "maxLength": most})
    assert all(admits(json.dumps(character * most)) for character in 'a\n"é🧭')
    assert not any(map(admits, ['"a"', json.dumps("a" * (most + 1)), '"a\tb"', '"a\\xb"', '"a\\ud83e"']))
    assert admits(json.dumps("\n" * (most + 1))) == (most > 64)  # That is left to the check afterwards.


def test_a_wildcard_does_not_run_past_gemmas_quote():
    schema = {"properties": {"a": STRING | {"pattern": "^.+$"}, "b": INTEGER}, "required": ["a", "b"]}
    admits = judge(GEMMA, schema)
    assert admits('{a:<|"|>x<|"|>,b:1}') and not admits('{a:<|"|>x<|"|>,c:<|"|>y<|"|>,b:1}')


def test_a_key_that_cannot_be_bare_is_quoted():
    admits = judge(GEMMA, {"properties": {"a:b": INTEGER}, "required": ["a:b"]})
    assert admits('{<|"|>a:b<|"|>:1}') and not admits("{a:b:1}")


def test_python_literals_and_nested_elements_are_notations_too():
    flags = {"type": "array", "items": {"properties": {"on": {"type": "boolean"}}, "required": ["on"]}}
    schema = {"properties": {"a": STRING, "flags": flags}, "required": ["a", "flags"]}
    keywords = Container("(", "{key}={value}", ",", ")", bare_keys=True)
    admits = judge(Notation(outermost=keywords, quotes=("'", '"'), true=("True",), false=("False",)), schema)
    assert admits("""(a='it\\'s', flags=[{'on': True}, {"on": False}])""")
    assert not admits("(a='x', flags=[{'on': true}])") and not admits("(a='x', flags=[(on=True)])")

    members = Container("", "<{key}>{value}</{key}>", "", "", bare_keys=True)
    items = Container("", "<item>{value}</item>", "", "")
    admits = judge(Notation(members, items, quotes=("",), escapes=False, closer="</"), schema)
    assert admits("<a>1 < 2</a><flags><item><on>true</on></item></flags>")
    assert not admits("<a>x</a><flags><item><on>yes</on></item></flags>")
