"""JSON Schema as xgrammar has to be given it."""

import re
from typing import Any

from thinkrelay.parsers.grammar.tags import Tag, json_of
from thinkrelay.parsers.schema import SchemaError, branches, ordered, properties_of, required_of
from thinkrelay.parsers.spec import Schema

DEFINITIONS = ("$defs", "definitions")
_SCHEMA_MAPS = ("properties", "patternProperties", *DEFINITIONS)
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NOTES = re.compile(
    r"title|description|default|examples?|deprecated|discriminator|.+Only|\$schema|\$comment|x-.*"
)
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
        definitions = {key: node.pop(key) for key in DEFINITIONS if key in node}
        combined = node.keys() & {"$ref", "allOf", "anyOf", "oneOf"}
        if (combined and len(node) > 1) or len(node.get("allOf", ())) > 1 or node.get("nullable") is True:
            options = satisfiable(branches(node, root))
            node = options[0] if len(options) == 1 else {"anyOf": options}
        node = node | definitions
        if undeclared := [key for key in required_of(node) if key not in properties_of(node)]:
            other = node.get("additionalProperties")
            free = {} if "properties" in node else {"additionalProperties": True}
            added = dict.fromkeys(undeclared, other if isinstance(other, dict) else {})
            node = free | node | {"properties": properties_of(node) | added}
        for key, value in node.items():
            if key in _SCHEMA_MAPS and isinstance(value, dict):
                node[key] = {name: rewrite(part) for name, part in ordered(value, key_order).items()}
            elif key in _SUBSCHEMAS:
                node[key] = rewrite(value)
        return node

    rewritten: Schema = rewrite(root)
    return rewritten


def as_object(schema: Schema | None) -> Schema:
    """The schema of a call's arguments, which are an object even where it does not say so."""
    typed = schema and schema.keys() & {"type", "$ref", "allOf", "anyOf", "oneOf"}
    return ({} if typed else {"type": "object"}) | (schema or {})


def json_arguments(schema: Schema | None, key_order: str) -> Tag:
    return json_of(for_xgrammar(as_object(schema), key_order))


def satisfiable(options: list[Any]) -> list[Any]:
    if not options:
        raise SchemaError("no value can satisfy it")
    return options
