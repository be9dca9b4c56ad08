"""Reading JSON Schema: its references, its keywords, and the alternatives that a grammar is written from."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]
JSON_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
_PYTHON_TYPES = dict(zip((str, int, float, bool, type(None), list, dict), JSON_TYPES, strict=True))
_MOST_STEPS = 2000
_ITEMS = {"items", "prefixItems", "additionalItems"}
_COMBINERS = ("$ref", "allOf", "anyOf", "oneOf", "if", "then", "else", "nullable")


class SchemaError(ValueError):
    pass


def branches(schema: Any, root: Schema) -> list[Schema]:
    """`schema` as alternatives that each have one type at most and no reference or combinator on top."""
    steps = iter(range(_MOST_STEPS))

    def expand(node: Any, seen: tuple[str, ...]) -> list[Schema]:
        if len(seen) > 50:
            raise SchemaError("its references nest too deeply")
        if not isinstance(node, dict):
            return [] if node is False else [{}]
        own = {key: value for key, value in node.items() if key not in _COMBINERS}
        factors = [expand(part, seen) for part in as_list(node.get("allOf"))]
        if isinstance(ref := node.get("$ref"), str):
            factors.append([] if ref in seen else expand(resolve(ref, root), (*seen, ref)))
        conditional = [node.get("then"), node.get("else")] if "if" in node else None
        for options in filter(None, (node.get("anyOf"), node.get("oneOf"), conditional)):
            factors.append([branch for option in as_list(options) for branch in expand(option, seen)])
        found = list(_by_type(own))
        for factor in factors:
            merged = []
            for one, other in ((one, other) for one in found for other in factor):
                if next(steps, None) is None:
                    raise SchemaError("it has too many alternatives")
                merged.append(_merge(one, other))
            found = [branch for branch in merged if branch is not None]
        if next(steps, None) is None:
            raise SchemaError("it has too many alternatives")
        return [*found, {"type": "null"}] if node.get("nullable") is True else found

    return expand(schema, ())


def type_of(value: object) -> str:
    return _PYTHON_TYPES[type(value)]


def ordered(members: dict[str, Any], key_order: str) -> dict[str, Any]:
    spelling = str if key_order == "sorted" else str.lower
    return members if key_order == "schema" else {key: members[key] for key in sorted(members, key=spelling)}


def properties_of(branch: Schema) -> Schema:
    properties = branch.get("properties")
    return properties if isinstance(properties, dict) else {}


def required_of(branch: Schema) -> list[str]:
    return [key for key in as_list(branch.get("required")) if isinstance(key, str)]


def items_of(branch: Schema) -> tuple[list[Any], Any]:
    """The schemas of an array's first entries, and that of the others or None."""
    further = branch.get("items")
    if isinstance(further, list):  # JSON Schema wrote a tuple this way before 2020.
        return further, branch.get("additionalItems")
    return as_list(branch.get("prefixItems")), further


def _entry_of(position: int, branch: Schema) -> Any:
    leading, further = items_of(branch)
    return leading[position] if position < len(leading) else further


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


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


def _by_type(node: Schema) -> Iterator[Schema]:
    stated = node.pop("type", [])
    types = stated if isinstance(stated, list) else [stated]
    if unknown := [kind for kind in types if kind not in JSON_TYPES]:
        raise SchemaError(f"{unknown[0]!r} is no JSON type")
    listed = node.pop("enum", None)
    values = [node.pop("const")] if "const" in node else listed
    if not isinstance(values, list):
        yield from [node | {"type": kind} for kind in types] or [node]
        return
    values = values + [int(value) for value in values if type(value) is float and value.is_integer()]
    for python_type, kind in _PYTHON_TYPES.items():
        fits = not types or kind in types or (kind == "integer" and "number" in types)
        if fits and (of_kind := [value for value in values if type(value) is python_type]):
            yield node | {"type": kind, "enum": of_kind}


def _merge(one: Schema, other: Schema) -> Schema | None:
    """What satisfies both; None if nothing can."""
    merged = one | other
    if one.keys() & _ITEMS and other.keys() & _ITEMS:
        places = range(max(len(items_of(one)[0]), len(items_of(other)[0])) + 1)
        *leading, further = ({"allOf": [_entry_of(at, one), _entry_of(at, other)]} for at in places)
        merged |= {"prefixItems": leading, "items": further}
    for key in (one.keys() & other.keys()) - _ITEMS:
        first, second = one[key], other[key]
        if key == "type" and first != second:
            if {first, second} != {"integer", "number"}:
                return None
            merged[key] = "integer"
        elif key == "enum":
            merged[key] = [value for value in first if value in second]
            if not merged[key]:
                return None
        elif key == "required":
            merged[key] = list(dict.fromkeys(required_of(one) + required_of(other)))
        elif key in ("properties", "patternProperties") and type(first) is type(second) is dict:
            both = {name: {"allOf": [first[name], second[name]]} for name in first if name in second}
            merged[key] = first | second | both
        elif isinstance(first, int | float) and isinstance(second, int | float):
            merged[key] = max(first, second) if "min" in key.lower() else min(first, second)
    return merged
