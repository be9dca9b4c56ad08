"""Schemas with the keywords that grammars get wrong, values to try on them, and an independent judge."""

import jsonschema
import regress

STRING, INTEGER, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}
_TEXTS = [
    "",
    "a",
    "ab-1",
    "Rosé 2",
    "https://a.org/b",
    'say "hi"\n',
    "a\tb\\",
    "x < y",
    "</",
    "海🧭",
    "it's",
    "\x7f\x01",
]
_TEXTS += ["a[1]", "-a", "  b ", "long " * 14, "line\n" * 14, "<i>" * 23, "2031-02-14", "海" * 69 + "🧭"]
_NUMBERS = [0, 1, -3, 7, 100, 0.5, 0.07, 1e-07, -2.5e-09, 0.9999999999999999, 1e22, 2**63]
_LISTS = [[], [1], [1, "a"], ["a", 1], [1, 1], [1, "a", 2], [1, 2, 3]]
_OBJECTS = [{}, {"a": 1}, {"a": "x"}, {"a": 1, "x1": 2}, {"b c": "é"}, {"x1": 1, "x2": 2}]
_PATTERNS = [
    r"\S",
    "^https://",
    r"^[\p{L}\p{N} _-]+$",
    r"^(?!-)[a-z0-9-]+$",
    r"^[a-z0-9\-[\]]*$",
    r'"\w+"',
    r"\n$",
]
_PATTERNS += [r"^.{1,300}$", r"(.)\1", r"\bb\b"]
# Each kind of schema stands beside the values that are worth trying on it.
_LEAVES = [
    ([STRING | {"pattern": pattern} for pattern in _PATTERNS], _TEXTS),
    (
        [
            *(STRING | {"maxLength": most} for most in (2, 9, 70, 10_000)),
            *(STRING | {"minLength": least} for least in (1, 2, 69)),
            STRING | {"minLength": 2, "maxLength": 9, "pattern": r"\S"},
            STRING | {"maxLength": 4, "nullable": True},
        ],
        [*_TEXTS, None],
    ),
    (
        [
            NUMBER | {"exclusiveMinimum": 0, "exclusiveMaximum": 1},
            NUMBER | {"minimum": -1, "maximum": 1.7976931348623157e308},
            NUMBER | {"maximum": 1e-30},
            INTEGER | {"minimum": -(2**53), "maximum": 2**64, "not": {"const": 7}},
            INTEGER | {"multipleOf": 7},
        ],
        _NUMBERS,
    ),
    (
        [
            {"type": "array", "items": [INTEGER, STRING], "additionalItems": False},
            {"type": "array", "items": [INTEGER, STRING], "minItems": 2},
            {"type": "array", "prefixItems": [INTEGER]},
            {"type": "array", "items": INTEGER, "uniqueItems": True, "maxItems": 2**53},
            {
                "type": "array",
                "allOf": [{"prefixItems": [{}, {}], "items": False}, {"prefixItems": [INTEGER]}],
            },
            {"enum": [[1, "a"], [1]]},
        ],
        _LISTS,
    ),
    (
        [
            {"type": "object"},
            {"type": "object", "properties": {}},
            {"type": "object", "propertyNames": {"maxLength": 2}, "additionalProperties": INTEGER},
            {"type": "object", "properties": {"a": INTEGER}, "additionalProperties": True},
            {"type": "object", "patternProperties": {"^x": INTEGER}, "additionalProperties": False},
            {"type": "object", "required": ["a"], "additionalProperties": STRING},
        ],
        _OBJECTS,
    ),
]
LEAVES = [(schema, values) for schemas, values in _LEAVES for schema in schemas]


def wrapped(random, schema):
    """The parameters of a tool whose `v` holds `schema` somewhere, and how to put a value there."""
    inner, put = random.choice(
        [
            (schema, lambda value: value),
            ({"$ref": "#/definitions/Leaf"}, lambda value: value),
            ({"type": "array", "items": schema, "minItems": 1}, lambda value: [value, value]),
            ({"type": "object", "properties": {"k": schema}, "required": ["k"]}, lambda value: {"k": value}),
        ]
    )
    parameters = {
        "type": "object",
        "properties": {"v": inner},
        "required": ["v"],
        "definitions": {"Leaf": schema},
    }
    return parameters, lambda value: {"v": put(value)}


def random_pattern(random, depth=0, exact=True):
    """With `exact` it holds only what a grammar can follow to the letter."""
    atoms = ["a", "b", "é", "🧭", '"', "<", "/", r"\\", r"\n", ".", r"\d", r"\w", r"\W", r"\s", r"\S", "[^]"]
    atoms += ["[a-c]", "[^a<]", r"[\d\-[]", r"[^\s\d]", r"\u00e9", r"\x61", r"\u{1F9ED}", r"\cJ"]
    if not exact:
        atoms += [r"\p{L}", r"\P{Ll}", r"[^\p{Cc}/]", r"\p{Script=Latin}"]
    parts = []
    for _ in range(random.randint(1, 3)):
        if depth < 2 and random.random() < 0.3:
            opener = random.choice(["(", "(?:", *([] if exact else ["(?=", "(?!", "(?<!"])])
            part = opener + "|".join(random_pattern(random, depth + 1, exact) for _ in range(2)) + ")"
        else:
            opener, part = "(", random.choice(atoms)
        parts.append(
            part + random.choice(["", "", "*", "+?", "?", "{2}", "{0,2}"]) * (opener in ("(", "(?:"))
        )
    edges = ["", "", *([] if exact else [r"\b", r"\B"])]
    return random.choice([*edges, "^"]) + "".join(parts) + random.choice([*edges, "$"])


def ecma_search(pattern, text):
    return regress.Regex(pattern, "u").find(text) is not None


def _pattern(validator, pattern, value, schema):
    if isinstance(value, str) and not ecma_search(pattern, value):
        yield jsonschema.ValidationError("no match")


_Judge = jsonschema.validators.extend(jsonschema.Draft202012Validator, {"pattern": _pattern})


def _modern(node):
    if not isinstance(node, dict):
        return node
    node = {key: _modern(part) for key, part in node.items()}
    if isinstance(node.get("items"), list):
        node |= {"prefixItems": node["items"], "items": node.get("additionalItems", True)}
    return {"anyOf": [node, {"type": "null"}]} if node.get("nullable") else node


def is_valid(value, schema):
    return _Judge(_modern(schema)).is_valid(value)
