"""The grammar of a call's arguments, from its tool's schema."""

import json
import re
from typing import Any

from thinkrelay.parsers.format import Calls, Elements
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
from thinkrelay.parsers.schema import JSON_TYPES, SchemaError, branches, properties_of, required_of, resolve
from thinkrelay.parsers.spec import Schema

ANY_OBJECT: Schema = {"type": "object"}
_GEMMA_QUOTE = '<|"|>'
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
                node[key] = {name: rewrite(value[name]) for name in _ordered(list(value), key_order)}
            elif key in _SUBSCHEMAS:
                node[key] = rewrite(value)
        return node

    rewritten: Schema = rewrite(root)
    return rewritten


def json_arguments(calls: Calls, schema: Schema) -> Tag:
    if not schema.keys() & {"type", "$ref", "allOf", "anyOf", "oneOf"}:
        schema = ANY_OBJECT | schema
    schema = for_xgrammar(schema, calls.key_order)
    if calls.body != "dialect":
        return json_of(schema)
    if calls.quote != _GEMMA_QUOTE:
        raise SchemaError(f"a grammar can quote strings only with {_GEMMA_QUOTE}")
    return json_of(schema, style="gemma")


def tagged_arguments(calls: Calls, elements: Elements, schema: Schema) -> Tag:
    objects = [branch for branch in branches(schema, schema) if branch.get("type", "object") == "object"]
    return either(_elements(calls, elements, branch, schema) for branch in _satisfiable(objects))


def any_elements(elements: Elements) -> Tag:
    """Any keys with any values."""
    key = regex(f"[^{_class(_after_key(elements))}\\x00-\\x1f]{{1,64}}")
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
    for key in _ordered(list(properties), calls.key_order):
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
    least, most = int(schema.get("minLength", 0)), schema.get("maxLength")
    if most is not None and least > most:
        raise SchemaError("no value can satisfy it")
    if not least:
        return any_text([closer], None if most is None else int(most))
    # The characters that must come cannot begin the closer, which would end the value too early.
    first, second = _class(closer[0]), _class(closer[1:2])
    starts = {least: f"[^{first}]", 2 * least: f"([^{first}]|[{first}][^{first}{second}])"}
    return either(
        sequence(
            regex(f"{unit}{{{least}}}"), any_text([closer], None if most is None else int(most) - longest)
        )
        for longest, unit in starts.items()
        if (longest > least if most is None else longest <= most)
    )


def _json(elements: Elements, schema: Schema, root: Schema, key_order: str) -> Tag:
    if schema["type"] in ("boolean", "null"):
        values = schema.get("enum", [True, False] if schema["type"] == "boolean" else [None])
        python = [_PYTHON_SPELLINGS[value] for value in values] if elements.python_literals else []
        return either(map(text, [*map(json.dumps, values), *python]))
    if "enum" in schema:
        return either(text(json.dumps(value, ensure_ascii=False)) for value in schema["enum"])
    standalone = for_xgrammar(_with_root(schema, root), key_order)
    # xgrammar drops the length limits of strings from which it has to exclude something.
    if schema["type"] not in ("array", "object") or 'Length":' in json.dumps(standalone):
        return json_of(standalone)
    return json_of(standalone, excludes=[elements.close])


def _with_root(schema: Schema, root: Schema) -> Schema:
    """A part of `root` as a schema of its own, with what its references lead to."""
    names: dict[str, str] = {}
    definitions: Schema = {}

    def bare(node: Any) -> Any:
        return {key: node[key] for key in node if key not in _DEFINITIONS} if isinstance(node, dict) else node

    def moved(node: Any) -> Any:
        if isinstance(node, list):
            return [moved(item) for item in node]
        if not isinstance(node, dict):
            return node
        copy = {key: moved(value) for key, value in node.items()}
        if isinstance(ref := node.get("$ref"), str):
            if ref not in names:
                names[ref] = name = f"d{len(names)}"
                definitions[name] = moved(bare(resolve(ref, root)))
            copy["$ref"] = f"#/$defs/{names[ref]}"
        return copy

    standalone: Schema = moved(bare(schema))
    return standalone | {"$defs": definitions} if definitions else standalone


def _ordered(keys: list[str], key_order: str) -> list[str]:
    return keys if key_order == "schema" else sorted(keys, key=str if key_order == "sorted" else str.lower)


def _satisfiable(options: list[Any]) -> list[Any]:
    if not options:
        raise SchemaError("no value can satisfy it")
    return options


def _after_key(elements: Elements) -> str:
    return elements.open[0].partition("{key}")[2].lstrip()[:1]


def _class(characters: str) -> str:
    return "".join("\\" + character if character in "\\]^-[" else character for character in characters)
