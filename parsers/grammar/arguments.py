"""The grammar of a call's arguments, from its tool's schema."""

import json
import re
from typing import Any

from thinkrelay.parsers.format import Calls, Elements
from thinkrelay.parsers.grammar.ebnf import CONTROLS, any_but
from thinkrelay.parsers.grammar.notation import Notation, dialect
from thinkrelay.parsers.grammar.strings import raw_starts
from thinkrelay.parsers.grammar.tags import (
    Tag,
    any_text,
    either,
    json_of,
    layout,
    optional,
    regex,
    sequence,
    star,
    text,
)
from thinkrelay.parsers.grammar.values import ordered, value_grammar
from thinkrelay.parsers.schema import JSON_TYPES, SchemaError, branches, properties_of, required_of
from thinkrelay.parsers.spec import Schema

ANY_OBJECT: Schema = {"type": "object"}
_DEFINITIONS = ("$defs", "definitions")
_SCHEMA_MAPS = ("properties", "patternProperties", *_DEFINITIONS)
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NOTES = re.compile(
    r"title|description|default|examples?|deprecated|discriminator|.+Only|\$schema|\$comment|x-.*"
)
_PYTHON_SPELLINGS = {True: "True", False: "False", None: "None"}
_MOST_NODES = 50_000


def for_xgrammar(root: Schema, key_order: str = "schema") -> Schema:
    """The same schema without the constructs that xgrammar would silently ignore."""
    budget = iter(range(_MOST_NODES))

    def rewrite(node: Any) -> Any:
        if next(budget, None) is None:
            raise SchemaError("it is too large")
        if isinstance(node, list):
            return [rewrite(item) for item in node]
        if not isinstance(node, dict):
            return node
        node = {key: value for key, value in node.items() if not _NOTES.fullmatch(key)}
        definitions = {key: node.pop(key) for key in _DEFINITIONS if key in node}
        combined = node.keys() & {"$ref", "allOf", "anyOf", "oneOf"}
        if (combined and len(node) > 1) or len(node.get("allOf", ())) > 1 or node.get("nullable") is True:
            options = _satisfiable(branches(node, root))
            node = options[0] if len(options) == 1 else {"anyOf": options}
        node = node | definitions
        if undeclared := [key for key in required_of(node) if key not in properties_of(node)]:
            other = node.get("additionalProperties")
            free = {} if "properties" in node else {"additionalProperties": True}
            added = dict.fromkeys(undeclared, other if isinstance(other, dict) else {})
            node = free | node | {"properties": properties_of(node) | added}
        for key, value in node.items():
            if key in _SCHEMA_MAPS and isinstance(value, dict):
                node[key] = {name: rewrite(value[name]) for name in ordered(list(value), key_order)}
            elif key in _SUBSCHEMAS:
                node[key] = rewrite(value)
        return node

    rewritten: Schema = rewrite(root)
    return rewritten


def json_arguments(calls: Calls, schema: Schema) -> Tag:
    if not schema.keys() & {"type", "$ref", "allOf", "anyOf", "oneOf"}:
        schema = ANY_OBJECT | schema
    if calls.body == "dialect":
        return value_grammar(dialect(calls.quote), schema, schema, calls.key_order)
    return json_of(for_xgrammar(schema, calls.key_order))


def tagged_arguments(calls: Calls, elements: Elements, schema: Schema) -> Tag:
    objects = [branch for branch in branches(schema, schema) if branch.get("type", "object") == "object"]
    return either(_elements(calls, elements, branch, schema) for branch in _satisfiable(objects))


def any_elements(elements: Elements) -> Tag:
    """Any keys with any values."""
    key = regex(any_but(_after_key(elements) + CONTROLS) + "{1,64}")
    return star(_element(elements, key, [{}], {}))


def escaped_name(name: str, elements: Elements | None) -> str:
    return "".join(elements.entities.get(character, character) for character in name) if elements else name


def _elements(calls: Calls, elements: Elements, branch: Schema, root: Schema) -> Tag:
    required = required_of(branch)
    other = branch.get("additionalProperties", branch.get("unevaluatedProperties", False))
    properties = properties_of(branch)
    # Beside declared parameters, further ones are only allowed, so the declared ones alone satisfy it.
    if (other is not False and not properties) or branch.get("patternProperties"):
        raise SchemaError(
            "this model's call syntax cannot enforce free-form parameters; declare each one under "
            "`properties` and leave out `patternProperties`"
        )
    if not required and not branch.keys() & {"properties", "additionalProperties"}:
        return any_elements(elements)
    properties = properties | {key: other or {} for key in required if key not in properties}
    parts = []
    for key in ordered(list(properties), calls.key_order):
        written = escaped_name(key, elements)
        if _after_key(elements) in written or not written.isprintable() or len(written) > 256:
            raise SchemaError(f"this model's call syntax cannot spell the parameter {key!r}")
        options = branches(properties[key], root)
        if options or key in required:
            element = _element(elements, written, _satisfiable(options), root, calls.key_order)
            parts.append(element if key in required else optional(element))
    return sequence(*parts)


def _element(
    elements: Elements, key: Tag | str, options: list[Schema], root: Schema, key_order: str = "schema"
) -> Tag:
    values: dict[str, list[Tag]] = {}  # by the type attribute that goes with them
    for option in options:
        kinds = [option["type"]] if "type" in option else JSON_TYPES if elements.types else ["string"]
        for kind in kinds:
            typed = option | {"type": kind}
            value = _string(elements, typed) if kind == "string" else _json(elements, typed, root, key_order)
            values.setdefault(elements.types.get(kind, elements.types.get("other", "")), []).append(value)
    # A model that leaves the padding out must still be able to close; only some strings need it exact.
    counted = any(option.keys() & {"minLength", "pattern"} for option in options)
    padding = elements.padding if counted else optional(elements.padding)
    opened = (
        sequence(layout(elements.open[0], key=key, type=marked), padding, either(alike))
        for marked, alike in values.items()
    )
    return sequence(either(opened), padding, elements.close, layout(elements.after))


def _string(elements: Elements, schema: Schema) -> Tag:
    closer = elements.close
    if "enum" in schema:
        return either(map(text, _satisfiable([value for value in schema["enum"] if closer not in value])))
    if "pattern" in schema:
        return regex(schema["pattern"])
    return either(
        sequence(start and regex(start), any_text([closer], more))
        for start, more in raw_starts(schema, closer)
    )


def _json(elements: Elements, schema: Schema, root: Schema, key_order: str) -> Tag:
    if schema["type"] in ("boolean", "null"):
        values = schema.get("enum", [True, False] if schema["type"] == "boolean" else [None])
        python = [_PYTHON_SPELLINGS[value] for value in values] if elements.python_literals else []
        return either(map(text, [*map(json.dumps, values), *python]))
    if "enum" in schema:
        return either(text(json.dumps(value, ensure_ascii=False)) for value in schema["enum"])
    if schema["type"] in ("array", "object"):  # xgrammar 0.2.7 cannot keep the closer out of JSON strings
        return value_grammar(Notation(closer=elements.close), schema, root, key_order)
    return json_of(for_xgrammar({key: schema[key] for key in schema if key not in _DEFINITIONS}))


def _satisfiable(options: list[Any]) -> list[Any]:
    if not options:
        raise SchemaError("no value can satisfy it")
    return options


def _after_key(elements: Elements) -> str:
    return elements.open[0].partition("{key}")[2].lstrip()[:1]
