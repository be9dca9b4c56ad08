"""Seeded schemas, and values that satisfy them."""

_TEXTS = [
    *(
        "",
        " ",
        "\n",
        "  two ",
        "a\n\nb\n",
        'say "hi"',
        "C:\\",
        "x < y & z",
        "</",
        "<",
        "海 🧭 é",
        "\t",
        "{",
        "]",
    ),
    *("42", "true", "null", "None", "[1]", '{"a": 1}', "plain words", "<think>", "</tool_call>", "a,b:c"),
]
_KEYS = ["port", "Zone", "days", "a_b", "x-y", "größe", "name", "arguments"]
_SCALARS = ["string", "string", "integer", "number", "boolean"]


def random_object(random, depth=0):
    keys = random.sample(_KEYS, random.randint(0, 4))
    return {
        "type": "object",
        "properties": {key: random_schema(random, depth + 1) for key in keys},
        "required": [key for key in keys if random.random() < 0.6],
        "additionalProperties": False,
    }


def random_parameters(random):
    definitions = {"Code": {"type": "string"}, "Pair": {"type": "array", "items": {"$ref": "#/$defs/Code"}}}
    return random_object(random) | {"$defs": definitions}


def random_schema(random, depth):
    choices = [
        lambda: {"type": random.choice(_SCALARS)},
        lambda: {"type": random.choice(_SCALARS)},
        lambda: {"type": [random.choice(_SCALARS[2:]), "null"]},
        lambda: {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
        lambda: {"oneOf": [{"type": "boolean"}, {"type": "array", "items": {"type": "integer"}}]},
        lambda: {"enum": ["low", "7", "true", "None"]},
        lambda: {"enum": [1, "one", None]},
        lambda: {"const": "only"},
        lambda: {"type": "integer", "minimum": 3, "maximum": 40},
        lambda: {"allOf": [{"type": "integer", "minimum": 3}, {"maximum": 40}]},
        lambda: {"type": "string", "minLength": 2, "maxLength": 6},
        lambda: {"type": "string", "pattern": "^[a-c]{3}$"},
        lambda: {"$ref": random.choice(["#/$defs/Code", "#/$defs/Pair"])},
    ]
    if depth < 3:
        choices += [
            lambda: random_object(random, depth),
            lambda: {
                "type": "array",
                "items": random_schema(random, depth + 1),
                "minItems": 1,
                "maxItems": 3,
            },
        ]
    return random.choice(choices)()


def random_text(random, pieces=3):
    return "".join(random.choices(_TEXTS, k=random.randint(1, pieces)))


def random_value(random, schema, root):
    if "$ref" in schema:
        return random_value(random, root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf", [])[:1]:
        return random_value(random, random.choice(options), root)
    if "enum" in schema or "const" in schema:
        return random.choice(schema.get("enum") or [schema["const"]])
    kind = random.choice(schema["type"]) if isinstance(schema["type"], list) else schema["type"]
    if kind == "object":
        keys = [key for key in schema["properties"] if key in schema["required"] or random.random() < 0.5]
        return {key: random_value(random, schema["properties"][key], root) for key in keys}
    if kind == "array":
        return [random_value(random, schema["items"], root) for _ in range(random.randint(1, 3))]
    if kind == "string":
        return "abc" if len(schema) > 1 else random_text(random)
    return {
        "integer": random.randint(3, 40),
        "number": random.choice([0.5, -12.25, 1e-07, 3]),
        "boolean": random.random() < 0.5,
        "null": None,
    }[kind]
