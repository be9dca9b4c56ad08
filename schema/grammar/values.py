"""The grammar of a schema's values in any notation. It may admit too much, but never too little.

xgrammar's own reading of JSON Schema forbids valid values, admits broken JSON, and differs between versions.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from thinkrelay.schema.grammar.ebnf import NOTHING, Rules, any_of, literal, one_of, repeated
from thinkrelay.schema.grammar.notation import JSON, Container, Notation
from thinkrelay.schema.grammar.numbers import number
from thinkrelay.schema.grammar.strings import Strings, demands
from thinkrelay.schema.grammar.tags import MOST_WHITESPACE, Tag, common_beginning, either, optional, sequence
from thinkrelay.schema.parameter_types import ParameterTypes
from thinkrelay.schema.patterns.characters import ranges_of
from thinkrelay.schema.reading import (
    JSON_TYPES,
    Schema,
    SchemaError,
    branches,
    items_of,
    ordered,
    others_of,
    properties_of,
    required_of,
)

_ALL_TYPES = [kind for kind in JSON_TYPES if kind != "integer"]


def value_grammar(notation: Notation, schema: Schema, root: Schema, key_order: str = "schema") -> Tag:
    """`root` is where the references in `schema` lead."""
    rules = Rules()
    return rules.tag(_Walk(notation, rules, root, key_order).value(schema, notation.outermost))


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


class _Walk:
    def __init__(self, notation: Notation, rules: Rules, root: Schema, key_order: str) -> None:
        self._notation, self._rules, self._root, self._key_order = notation, rules, root, key_order
        self._strings = Strings(notation, rules)
        self._space = _whitespace(notation, rules)

    def value(self, schema: Any, members: Container | None = None) -> str:
        def body() -> str:
            return one_of(
                option
                for branch in branches(schema, self._root)
                for kind in ([branch["type"]] if "type" in branch else _ALL_TYPES)
                for option in self._typed(branch | {"type": kind}, members or self._notation.object)
            )

        return self._rules.define(("value", json.dumps(schema), members), body)

    def _typed(self, schema: Schema, members: Container) -> Iterator[str]:
        notation, kind = self._notation, schema["type"]
        if kind == "null":
            yield from map(literal, notation.null)
        elif kind == "boolean":
            for value in schema.get("enum", [True, False]):
                yield from map(literal, notation.true if value else notation.false)
        elif "enum" in schema:
            for value in schema["enum"]:
                yield from self._constant(value, members)
        elif kind == "string":
            yield self._strings.quoted(demands(schema))
        elif kind == "array":
            yield self._array(schema)
        elif kind == "object":
            yield self._object(schema, members)
        else:
            yield number(schema)

    def _constant(self, value: Any, members: Container) -> list[str]:
        if isinstance(value, str):
            return self._strings.spellings(value)
        if isinstance(value, list):
            items = [{"const": item} for item in value]
            return [self._array({"prefixItems": items, "items": False, "minItems": len(value)})]
        if isinstance(value, dict):
            listed = {
                "properties": {key: {"const": item} for key, item in value.items()},
                "required": [*value],
            }
            return [self._object(listed | {"additionalProperties": False}, members)]
        return [literal(json.dumps(value))]

    def _array(self, schema: Schema) -> str:
        container = self._notation.array
        least, most = int(schema.get("minItems", 0)), schema.get("maxItems")
        leading, further = items_of(schema)
        leading = leading[: None if most is None else int(most)]
        if len(possible := list(takewhile(self._possible, leading))) < len(leading):
            leading, further = possible, False
        fewest, room = max(least - len(leading), 0), None if most is None else int(most) - len(leading)
        if not self._possible(further):
            room = 0
        entries = [self._entry(container, self.value(item)) for item in leading]
        other = self._entry(container, self.value(further or {})) if room != 0 else NOTHING
        if not entries:
            return self._enclosed(container, self._run(container, other, fewest, room), not least)
        rest = repeated(self._next(container, other), fewest, room)
        for index in range(len(entries) - 1, 0, -1):
            rest = self._rules.name(
                f"({self._next(container, entries[index])} {rest}){'?' * (index >= least)}"
            )
        return self._enclosed(container, [f"{entries[0]} {rest}"], not least)

    def _object(self, schema: Schema, container: Container) -> str:
        """An object that lists its properties has others only if it says so."""
        required, patterns = dict.fromkeys(required_of(schema)), schema.get("patternProperties") or {}
        properties, fewest = properties_of(schema), int(schema.get("minProperties", 0))
        unlisted = not (properties or patterns) or fewest > len(properties)
        other = others_of(schema, unlisted)
        # A pattern may be what declares a required key.
        unknown = {} if patterns else other or {}
        properties = properties | {key: unknown for key in required if key not in properties}
        # A declared key must not come again among the others, with a value of another kind.
        names = demands(schema.get("propertyNames"))._replace(other_than=frozenset(properties))
        extras = [(names._replace(patterns=(*names.patterns, key)), value) for key, value in patterns.items()]
        entries = [
            self._entry(container, self.value(value), self._strings.any_key(container, key))
            for key, value in [*extras, (names, other)]
            if self._possible(value)
        ]
        fewest, most = (0, None) if properties else (fewest, schema.get("maxProperties"))
        declared = {
            key: self._entry(container, self.value(value), self._strings.key(container, key))
            for key, value in ordered(properties, self._key_order).items()
            if key in required or self._possible(value)
        }
        further = repeated(self._next(container, one_of(entries)), 0, None) if entries else NOTHING
        sorted_in = further if entries and self._key_order != "schema" else ""  # Otherwise they come last.
        all_starts = []
        for order in key_orders(list(declared), required):
            # Going backwards, `starts` are the ways to begin at or after a key, and `rest` follows it.
            starts, rest = self._run(container, one_of(entries), fewest, most) if entries else [], further
            for key in reversed(order):
                if key in required:
                    starts.clear()
                starts.append(f"{declared[key]} {rest}")
                entry = self._next(container, declared[key])
                rest = self._rules.name(f"({sorted_in} {entry}){'?' * (key not in required)} {rest}")
            if sorted_in and properties:
                starts.append(f"{one_of(entries)} {rest}")
            all_starts += starts
        return self._enclosed(container, all_starts, not required and not fewest)

    def _possible(self, schema: Any) -> bool:
        return bool(branches(schema, self._root))

    def _entry(self, container: Container, value: str, key: str = "") -> str:
        holes = {"{key}": key, "{value}": value}
        parts = filter(None, re.split(r"(\{key\}|\{value\})", container.entry))
        # Whitespace beside a string that has no quotes would be part of it.
        space = self._space if all(self._notation.quotes) else ""
        return self._rules.name(f" {space} ".join(holes.get(part) or literal(part) for part in parts))

    def _next(self, container: Container, entry: str) -> str:
        separator = f"{self._space} {literal(container.separator)}" if container.separator else ""
        return f"{separator} {self._space} {entry}"

    def _run(self, container: Container, entry: str, least: int, most: int | None) -> list[str]:
        """Between `least` and `most` entries, but not none."""
        if most == least == 0:
            return []
        more = repeated(
            self._next(container, entry), max(least - 1, 0), None if most is None else int(most) - 1
        )
        return [f"{entry} {more}"]

    def _enclosed(self, container: Container, starts: list[str], may_be_empty: bool) -> str:
        inside = one_of([f"{start} {self._space}" for start in starts] + [NOTHING] * may_be_empty)
        return f"{literal(container.open)} {self._space} {inside} {literal(container.close)}"


def _whitespace(notation: Notation, rules: Rules) -> str:
    """Told what may follow, xgrammar need not try each token that begins with a space as it generates."""
    run = "Regex(" + literal(f"[ \n\r\t]{{0,{MOST_WHITESPACE}}}") + ")"
    containers = [notation.object, notation.array, *filter(None, [notation.outermost])]
    if any(container.bare_keys for container in containers):
        return rules.name(run)
    markup = [*notation.quotes, *"-0123456789"]
    for each in containers:
        markup += [each.open, each.separator, each.close, *re.split(r"\{key\}|\{value\}", each.entry)]
    words = map(literal, (*notation.true, *notation.false, *notation.null))
    follower = rules.name(one_of([any_of(ranges_of(text[0] for text in markup if text)), *words]))
    return rules.name(f"{run} (= {follower})")


def key_orders(keys: Sequence[str], required: Collection[str]) -> list[tuple[str, ...]]:
    """The keys as given, and with the optional ones after the required ones.

    There the optional keys that had to move stand either before or after those that did not. No small
    grammar admits every order without also admitting a key twice, so there are these three at most.
    """
    needed = [key for key in keys if key in required]
    end = keys.index(needed[-1]) + 1 if needed else 0
    moved, last = [key for key in keys[:end] if key not in required], keys[end:]
    return list(dict.fromkeys([tuple(keys), (*needed, *moved, *last), (*needed, *last, *moved)]))


def in_key_orders(elements: Mapping[str, Tag], required: Collection[str]) -> Tag:
    """The elements in any of those orders. A tag cannot name a part, so orders share their beginnings."""

    def any_of(orders: list[tuple[str, ...]]) -> Tag:
        shared = common_beginning(orders)
        rests: dict[str, list[tuple[str, ...]]] = {}
        for order in orders:
            if rest := order[len(shared) :]:
                rests.setdefault(rest[0], []).append(rest)
        beginning = (elements[key] if key in required else optional(elements[key]) for key in shared)
        return sequence(*beginning, either(map(any_of, rests.values())) if rests else "")

    return any_of(key_orders(list(elements), required))
