"""A schema as a call's arguments or a JSON answer have to meet it."""

from typing import Any

from thinkrelay.schema.grammar.notation import JSON, Notation
from thinkrelay.schema.grammar.tags import Tag
from thinkrelay.schema.grammar.values import value_grammar
from thinkrelay.schema.parameter_types import ParameterTypes
from thinkrelay.schema.reading import Schema, SchemaError, properties_of, required_of


def outline(schema: Schema) -> Schema:
    """Only the parameters' names and types, for a schema that no grammar can be written from."""
    parameters, properties = ParameterTypes.of(schema), {}
    for key in (*properties_of(schema), *required_of(schema)):
        types = sorted(parameters.admitted(key).types)
        properties[key] = {"type": types} if types else {}
    if parameters.keys - properties.keys() or schema.get("patternProperties") or not properties:
        raise SchemaError("it does not list its parameters")
    other = schema.get("additionalProperties", False) is not False
    return {"properties": properties, "required": required_of(schema), "additionalProperties": other}


def arguments_grammar(schema: Schema | None, key_order: str, notation: Notation = JSON) -> Tag:
    """A call's arguments are an object, and an empty list of them means none."""
    closed = {"additionalProperties": False} if schema and schema.get("properties") == {} else {}
    root = {"type": "object"} | closed | (schema or {})
    return value_grammar(notation, root, root, key_order)


def json_answer(schema: Schema) -> Tag:
    """A whole answer with `properties` is meant to be an object, even if its schema does not say so."""
    implied = {"type": "object"} if "properties" in schema else {}
    return value_grammar(JSON, implied | schema, schema)


def satisfiable(options: list[Any]) -> list[Any]:
    if not options:
        raise SchemaError("no value can satisfy it")
    return options
