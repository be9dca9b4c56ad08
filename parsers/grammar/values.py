"""The grammar of a schema's values in any notation, for those that xgrammar's JSON Schema cannot write."""

import json
import re
from collections.abc import Iterator
from typing import Any

from thinkrelay.parsers.grammar.ebnf import NOTHING, Rules, literal, one_of, repeated
from thinkrelay.parsers.grammar.notation import Container, Notation
from thinkrelay.parsers.grammar.numbers import number
from thinkrelay.parsers.grammar.strings import Strings
from thinkrelay.parsers.grammar.tags import MOST_WHITESPACE, Tag
from thinkrelay.parsers.schema import JSON_TYPES, branches, ordered, properties_of, required_of
from thinkrelay.parsers.spec import Schema

_IMPLIED_TYPES = {"properties": "object", "items": "array", "prefixItems": "array"}


def value_grammar(notation: Notation, schema: Schema, root: Schema, key_order: str = "schema") -> Tag:
    """`root` is where the references in `schema` lead."""
    rules = Rules()
    return rules.tag(_Walk(notation, rules, root, key_order).value(schema, notation.outermost))


class _Walk:
    def __init__(self, notation: Notation, rules: Rules, root: Schema, key_order: str) -> None:
        self._notation, self._rules, self._root, self._key_order = notation, rules, root, key_order
        self._strings = Strings(notation, rules)
        self._space = rules.name(f"[ \\n\\r\\t]{{0,{MOST_WHITESPACE}}}") if notation.spaced else ""

    def value(self, schema: Any, members: Container | None = None) -> str:
        def body() -> str:
            return one_of(
                option
                for branch in branches(schema, self._root)
                for kind in _types(branch)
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
            yield self._strings.matching(schema)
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
            return [self._array({"prefixItems": [{"const": item} for item in value], "minItems": len(value)})]
        if isinstance(value, dict):
            properties = {key: {"const": item} for key, item in value.items()}
            return [self._object({"properties": properties, "required": list(value)}, members)]
        return [literal(json.dumps(value))]

    def _array(self, schema: Schema) -> str:
        container = self._notation.array
        least, most = int(schema.get("minItems", 0)), schema.get("maxItems")
        leading, further = schema.get("prefixItems"), schema.get("items")
        if isinstance(further, list):  # JSON Schema wrote a tuple this way before 2020.
            leading, further = further, schema.get("additionalItems")
        if further is None:
            further = leading is None or len(leading) < least
        leading = (leading or [])[: None if most is None else int(most)]
        fewest, room = max(least - len(leading), 0), None if most is None else int(most) - len(leading)
        if not self._possible(further):
            further, room = {}, 0
        entries = [self._entry(container, self.value(item)) for item in leading]
        other = self._entry(container, self.value(further))
        if not entries:
            return self._enclosed(container, self._run(container, other, fewest, room), not least)
        rest = repeated(self._next(container, other), fewest, room)
        for index in range(len(entries) - 1, 0, -1):
            rest = self._rules.name(
                f"({self._next(container, entries[index])} {rest}){'?' * (index >= least)}"
            )
        return self._enclosed(container, [f"{entries[0]} {rest}"], not least)

    def _object(self, schema: Schema, container: Container) -> str:
        """As in xgrammar's JSON, an object that lists its properties has others only if it says so."""
        required, patterns = required_of(schema), schema.get("patternProperties") or {}
        unlisted = "properties" not in schema and not patterns
        other = schema.get("additionalProperties", schema.get("unevaluatedProperties", unlisted))
        properties = properties_of(schema)
        properties = properties | {key: other or {} for key in required if key not in properties}
        extras = [(self._strings.key_matching(container, key), value) for key, value in patterns.items()]
        if other is not False:
            extras.append((self._strings.other_key(container, properties), other))
        entries = [
            self._entry(container, self.value(value), key) for key, value in extras if self._possible(value)
        ]
        fewest = 0 if properties else int(schema.get("minProperties", 0))
        most = None if properties else schema.get("maxProperties")
        # Going backwards, `starts` are the ways to begin at or after a key, and `rest` is what follows it.
        starts = self._run(container, one_of(entries), fewest, most) if entries else []
        rest = repeated(self._next(container, one_of(entries)), 0, None) if entries else NOTHING
        for key in reversed(ordered(properties, self._key_order)):
            if key in required or self._possible(properties[key]):
                entry = self._entry(container, self.value(properties[key]), self._strings.key(container, key))
                starts = [f"{entry} {rest}", *([] if key in required else starts)]
                rest = self._rules.name(
                    f"({self._next(container, entry)}){'?' * (key not in required)} {rest}"
                )
        return self._enclosed(container, starts, not required and not fewest)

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


def _types(branch: Schema) -> list[str]:
    if "type" in branch:
        return [branch["type"]]
    implied = [kind for keyword, kind in _IMPLIED_TYPES.items() if keyword in branch]
    return implied[:1] or [kind for kind in JSON_TYPES if kind != "integer"]
