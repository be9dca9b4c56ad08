"""What JSON Schema's keywords mean. Types, grammars, the plain form and the check all read them here."""

import re
from collections.abc import Callable, Hashable
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]
JSON_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
DEFINITIONS = ("$defs", "definitions")
COMBINERS = ("$ref", "allOf", "anyOf", "oneOf")
# Only these hold schemas. Under any other keyword, such as `const` or `default`, an object is data.
_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "dependencies", *DEFINITIONS}
_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
_PYTHON_TYPES = dict(zip((str, int, float, bool, type(None), list, dict), JSON_TYPES, strict=True))
_ITEMS = {"items", "prefixItems", "additionalItems"}
_EXPANDED = {*COMBINERS, "if", "then", "else", "nullable", "type", "enum", "const"}
_BOUND = re.compile("min|max|exclusiveM")
_MOST_STEPS = 2000


class SchemaError(ValueError):
    pass


class Ref(str):
    """A `$ref` that stands where a schema would."""


def factors_of(node: Schema, conditional: bool = True) -> list[list[Any]]:
    """All that `node` refers to or combines. A value meets at least one schema of each list."""
    factors = [[part] for part in as_list(node.get("allOf"))]
    if isinstance(ref := node.get("$ref"), str):
        factors.append([Ref(ref)])
    factors += [as_list(options) for options in (node.get("anyOf"), node.get("oneOf")) if options]
    return [*factors, [node.get("then"), node.get("else")]] if conditional and "if" in node else factors


def branches(schema: Any, root: Schema) -> list[Schema]:
    """`schema` as alternatives that each have one type at most and no reference or combinator on top."""
    steps = iter(range(_MOST_STEPS))

    def count_step() -> None:
        if next(steps, None) is None:
            raise SchemaError("it has too many alternatives")

    def expand(node: Any, seen: tuple[str, ...]) -> list[Schema]:
        if len(seen) > 50:
            raise SchemaError("its references nest too deeply")
        if isinstance(node, Ref):
            return [] if node in seen else expand(resolve(node, root), (*seen, node))
        if not isinstance(node, dict):
            return [] if node is False else [{}]
        own, types = {key: value for key, value in node.items() if key not in _EXPANDED}, types_of(node)
        found = [own] if types is None else [own | typed for typed in types]
        for factor in factors_of(node):
            options, merged = [branch for option in factor for branch in expand(option, seen)], []
            for one in found:
                for other in options:
                    count_step()
                    merged.append(merge(one, other))
            found = [branch for branch in merged if branch is not None]
        count_step()
        return [*found, {"type": "null"}] if node.get("nullable") is True else found

    return expand(schema, ())


def merge(
    one: Schema, other: Schema, both: Callable[[Any, Any], Any] = lambda *parts: {"allOf": list(parts)}
) -> Schema | None:
    """What satisfies both, or None if nothing can. Where one keyword cannot say both, `one` holds.

    `both` merges the schemas that the two give to the same member or entry.
    """
    merged = other | one
    if one.keys() & _ITEMS and other.keys() & _ITEMS:
        places = range(max(len(items_of(one)[0]), len(items_of(other)[0])) + 1)
        *leading, merged["items"] = (both(entry_of(one, at), entry_of(other, at)) for at in places)
        merged |= {"prefixItems": leading} if leading else {}
    for key in (one.keys() & other.keys()) - _ITEMS:
        first, second = one[key], other[key]
        if key == "type":
            if not (kinds := _common_types(_listed(first), _listed(second))):
                return None
            merged[key] = kinds if len(kinds) > 1 else kinds[0]
        elif key == "enum":
            admitted = set(map(frozen, as_list(second)))
            merged[key] = [value for value in as_list(first) if frozen(value) in admitted]
            if not merged[key]:
                return None
        elif key == "required":
            merged[key] = list(dict.fromkeys(required_of(one) + required_of(other)))
        elif key in ("properties", "patternProperties") and type(first) is type(second) is dict:
            shared = {name: both(first[name], second[name]) for name in first if name in second}
            merged[key] = first | second | shared
        elif key in ("additionalProperties", "unevaluatedProperties") and second is not True:
            closed = False in (first, second)
            merged[key] = False if closed else second if first is True else both(first, second)
        elif _BOUND.match(key) and isinstance(first, int | float) and isinstance(second, int | float):
            merged[key] = max(first, second) if "min" in key.lower() else min(first, second)
    return merged


def _common_types(first: list[Any], second: list[Any]) -> list[Any]:
    common = [kind for kind in first if kind in second]
    whole = any("integer" in one and "number" in other for one, other in ((first, second), (second, first)))
    return [*common, "integer"] if whole and "integer" not in common else common


def types_of(node: Schema) -> list[Schema] | None:
    """A `type`, with any `enum` of it, for each type that the node's own keywords admit. None is any type."""
    types = _listed(node.get("type", []))
    if unknown := [kind for kind in types if kind not in JSON_TYPES]:
        raise SchemaError(f"{unknown[0]!r} is no JSON type")
    values = [node["const"]] if "const" in node else node.get("enum")
    if not isinstance(values, list):
        return [{"type": kind} for kind in types] or None
    values = values + [int(value) for value in values if type(value) is float and value.is_integer()]
    return [
        {"type": kind, "enum": of_kind}
        for python_type, kind in _PYTHON_TYPES.items()
        if not types or kind in types or (kind == "integer" and "number" in types)
        if (of_kind := [value for value in values if type(value) is python_type])
    ]


def type_of(value: object) -> str:
    return _PYTHON_TYPES[type(value)]


def frozen(value: Any) -> Hashable:
    """Values that JSON Schema takes for equal have equal frozen forms."""
    if isinstance(value, dict):
        return frozenset((key, frozen(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(frozen, value))
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def with_parts(schema: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a schema, or of a list of them, in which `change` has been applied to each direct part."""
    if not isinstance(schema, dict):
        return list(map(change, schema)) if isinstance(schema, list) else schema
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _SCHEMAS:
            copy[keyword] = change(value)
        elif keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {name: change(part) for name, part in value.items()}
    return copy


def with_required_first(schema: Any) -> Any:
    """A copy that lists required properties first, the order in which models tend to write them."""
    copy = with_parts(schema, with_required_first)
    if isinstance(copy, dict) and (properties := properties_of(copy)):
        required = set(required_of(copy))
        copy["properties"] = dict(sorted(properties.items(), key=lambda item: item[0] not in required))
    return copy


def ordered(members: dict[str, Any], key_order: str) -> dict[str, Any]:
    spelling = str if key_order == "sorted" else str.lower
    return members if key_order == "schema" else {key: members[key] for key in sorted(members, key=spelling)}


def properties_of(schema: Schema, keyword: str = "properties") -> Schema:
    properties = schema.get(keyword)
    return properties if isinstance(properties, dict) else {}


def others_of(schema: Schema, default: Any = None) -> Any:
    """The schema of the members that neither a name nor a pattern declares."""
    return schema.get("additionalProperties", schema.get("unevaluatedProperties", default))


def required_of(schema: Schema) -> list[str]:
    return [key for key in as_list(schema.get("required")) if isinstance(key, str)]


def items_of(schema: Schema) -> tuple[list[Any], Any]:
    """The schemas of an array's first entries, and that of the others or None."""
    further = schema.get("items")
    if isinstance(further, list):  # JSON Schema wrote a tuple this way before 2020.
        return further, schema.get("additionalItems")
    return as_list(schema.get("prefixItems")), further


def entry_of(schema: Schema, position: int) -> Any:
    leading, further = items_of(schema)
    return leading[position] if position < len(leading) else further


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def resolve(ref: str, root: Schema) -> Any:
    node: Any = root
    try:
        origin, *path = unquote(ref).split("/")
        if origin != "#":
            raise KeyError(origin)
        for part in path:
            node = node[int(part) if isinstance(node, list) else part.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        raise SchemaError(f"the reference {ref!r} leads nowhere in it") from None
    return node
