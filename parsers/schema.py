"""Reading JSON Schema: which types a value may have, for the parser and the grammar alike."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from thinkrelay.parsers.spec import Schema

JSON_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
_PYTHON_TYPES = dict(zip((str, int, float, bool, type(None), list, dict), JSON_TYPES, strict=True))
_MOST_STEPS = 2000
_ITEMS = {"items", "prefixItems", "additionalItems"}
_MOST_ENTRIES = 20_000  # So many take a few milliseconds, and the following count as so many.
_NODE_ENTRIES, _PATTERN_CHARACTER_ENTRIES, _WIDE_RANGE_ENTRIES = 10, 20, 10_000
_WALKED = ("$ref", "allOf", "anyOf", "oneOf", "enum", "properties", "required", "type")
_WIDE_RANGE = re.compile(r"-(?:[^\x00-\xff]|\\[uUN])")  # Compiling one visits each character in it.
_COMBINERS = ("$ref", "allOf", "anyOf", "oneOf", "if", "then", "else", "nullable")


class SchemaError(ValueError):
    pass


class Admitted(NamedTuple):
    types: frozenset[str]  # This is empty where the schema says nothing.
    strings: frozenset[str] = frozenset()  # These are the strings that the schema lists.


class _Effort:
    """Bounds a look-up while a stream is parsed. It counts entries, not time, so a replay reads alike."""

    def __init__(self) -> None:
        self._left = _MOST_ENTRIES

    def spend(self, entries: int) -> None:
        self._left -= entries
        if self._left < 0:
            raise SchemaError("it is too large")

    def copy(self, node: Schema) -> None:
        """Each of a schema's types is a copy of it."""
        walked = (node.get(key) for key in _WALKED)
        entries = len(node) + sum(len(part) for part in walked if isinstance(part, list | dict | str))
        self.spend(_NODE_ENTRIES + entries * max(len(as_list(node.get("type"))), 1))


def branches(schema: Any, root: Schema, effort: _Effort | None = None) -> list[Schema]:
    """`schema` as alternatives that each have one type at most and no reference or combinator on top."""
    steps = iter(range(_MOST_STEPS))

    def expand(node: Any, seen: tuple[str, ...]) -> list[Schema]:
        if len(seen) > 50:
            raise SchemaError("its references nest too deeply")
        if effort:
            effort.copy(node if isinstance(node, dict) else {})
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
                if effort:
                    effort.copy(one)
                    effort.copy(other)
                    effort.spend(len(one.get("enum", ())) * len(other.get("enum", ())) // 8)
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


class Parameters:
    """One tool's parameters, as far as they can be understood: a bad schema only types nothing."""

    def __init__(self, schema: Schema | None, root: Schema | None = None) -> None:
        self._root = (schema or {}) if root is None else root
        self._branches = self._expand(schema or {}, _Effort(), otherwise=schema or {})
        self.keys = {key for branch in self._branches for key in properties_of(branch)}

    def inside(self, place: str | int) -> "Parameters":
        """The members or entries of the value at a key, or at a position in an array."""
        return Parameters({"anyOf": self._schemas_at(place, _Effort())}, self._root)

    def _schemas_at(self, place: str | int, effort: _Effort) -> list[Any]:
        found = (
            _entry_of(place, one) if isinstance(place, int) else _schema_of(place, one, effort)
            for one in self._branches
        )
        try:
            return [schema for schema in found if schema is not None]
        except SchemaError:
            return []

    def admitted(self, place: str | int) -> Admitted:
        schemas = self._schemas_at(place, effort := _Effort())
        options = [branch for schema in schemas for branch in self._expand(schema, effort, otherwise={})]
        if not all("type" in branch for branch in options):
            return Admitted(frozenset())
        listed = (value for branch in options for value in branch.get("enum", ()) if isinstance(value, str))
        return Admitted(frozenset(branch["type"] for branch in options), frozenset(listed))

    def _expand(self, schema: Any, effort: _Effort, otherwise: Schema) -> list[Schema]:
        try:
            return branches(schema, self._root, effort)
        except (SchemaError, RecursionError):
            return [otherwise]


def _entry_of(position: int, branch: Schema) -> Any:
    leading, further = items_of(branch)
    return leading[position] if position < len(leading) else further


def _schema_of(key: str, branch: Schema, effort: _Effort) -> Any:
    if key in (properties := properties_of(branch)):
        return properties[key]
    if isinstance(patterns := branch.get("patternProperties"), dict):
        for pattern, schema in patterns.items():
            effort.spend((len(pattern) + 1) * _PATTERN_CHARACTER_ENTRIES)
            effort.spend(len(_WIDE_RANGE.findall(pattern)) * _WIDE_RANGE_ENTRIES)
            if _matches_safely(pattern, key):
                return schema
    other = branch.get("additionalProperties", branch.get("unevaluatedProperties"))
    return other if isinstance(other, dict) else None


def _matches_safely(pattern: str, key: str) -> bool:
    """A request's regular expression runs here only if it cannot backtrack for long."""
    repeats, choices = len(re.findall(r"[*+{]", pattern)), len(re.findall(r"[?|]", pattern))
    if repeats > 2 or choices > 4 or len(key) > 64 or re.search(r"\)[*+{]", pattern):
        return False
    try:
        return re.search(pattern, key) is not None
    except (re.error, OverflowError):
        return False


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
