"""The types of a tool's parameters at every depth, worked out once and in time linear in the schema.

Alternatives are never multiplied out. What a schema always says of a key decides, and where that gives no
type, the key may have any type that some alternative gives it. A part that is malformed says nothing.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, KeysView
from typing import Any, NamedTuple

from thinkrelay.schema.patterns.keys import KeyMatcher, TooManySteps, needed_text
from thinkrelay.schema.reading import (
    Ref,
    Schema,
    SchemaError,
    factors_of,
    items_of,
    others_of,
    properties_of,
    resolve,
    types_of,
)

_CONTENTS = {
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"),
    *("items", "prefixItems"),
}
# References can combine their targets in more ways than the schema has characters. No more are followed
# than this, and one for each character.
_SPARE_STEPS = 5000


class Admitted(NamedTuple):
    types: frozenset[str]  # This is empty where the schema says nothing.
    strings: frozenset[str] = frozenset()  # These are the strings that the schema lists.


class _Place(NamedTuple):
    admitted: Admitted = Admitted(frozenset())
    inside: int = 0  # This is the number of the table of its members and entries. Table 0 is empty.


_UNKNOWN = _Place()


class _Table(NamedTuple):
    members: dict[str, _Place]
    entries: dict[int, _Place]
    patterns: tuple[tuple[str, str, _Place], ...] = ()  # Each pattern follows its `needed_text`.
    other_members: _Place = _UNKNOWN
    other_entries: _Place = _UNKNOWN
    unmatchable: _Place = _UNKNOWN  # This is for a key on which the patterns take too long.


class ParameterTypes:
    """The types in one object or array. Only a key's patterns are left to run while a call is parsed."""

    def __init__(self, tables: list[_Table], number: int) -> None:
        self._tables, self._table = tables, tables[number]

    @classmethod
    def of(cls, schema: Schema | None) -> "ParameterTypes":
        return cls(*_Tabulator(schema or {}).tables())

    @property
    def keys(self) -> KeysView[str]:
        """The keys that the schema declares."""
        return self._table.members.keys()

    def admitted(self, place: str | int) -> Admitted:
        """What the value at a key, or at a position in an array, may be."""
        return self._at(place).admitted

    def inside(self, place: str | int) -> "ParameterTypes":
        """The members or entries of that value."""
        return ParameterTypes(self._tables, self._at(place).inside)

    def _at(self, place: str | int) -> _Place:
        table = self._table
        if isinstance(place, int):
            return table.entries.get(place, table.other_entries)
        found = table.members.get(place)
        if found and (found.admitted.types or found.inside):
            return found
        matcher = KeyMatcher(place)
        try:
            for needed, pattern, matched in table.patterns:
                if needed in place and matcher.matches(pattern):
                    if matched.admitted.types:
                        return matched
                    found = found or matched
        except TooManySteps:
            return table.unmatchable
        return found or table.other_members


NO_TYPES = ParameterTypes([_Table({}, {})], 0)


class _Reading(NamedTuple):
    """What a schema says of its value, together with all that it refers to or combines."""

    types: frozenset[str] | None = None  # None is any type.
    strings: frozenset[str] = frozenset()
    contents: "_Contents | None" = None


class _Contents:
    """The schemas that describe a value's members or entries."""

    def __init__(self, own: Schema, always: list["_Contents"], sometimes: list["_Contents"]) -> None:
        self.own, self.always, self.sometimes = own, always, sometimes


class _Said(NamedTuple):
    """The schemas that one place has in any case, and those that it has in some alternative."""

    always: list[Any]
    sometimes: list[Any]


class _Tabulator:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._steps_left = self._copies_left = len(json.dumps(root, default=str)) + _SPARE_STEPS
        self._readings: dict[int, _Reading] = {}
        self._numbers: dict[tuple[tuple[_Contents, ...], ...], int] = {((), ()): 0}
        self._pending: list[tuple[tuple[_Contents, ...], ...]] = []
        self._places: dict[_Place, _Place] = {}

    def tables(self) -> tuple[list[_Table], int]:
        """All tables, and the number of the outermost."""
        outermost, tables = self._place(_Said([self._root], [])).inside, [_Table({}, {})]
        for always, sometimes in self._pending:  # It grows as tables lead to others.
            tables.append(self._table(always, sometimes) if self._steps_left > 0 else tables[0])
        return tables, outermost

    def _table(self, always: Iterable[_Contents], sometimes: Iterable[_Contents]) -> _Table:
        members, patterns, entries = (defaultdict[Any, _Said](lambda: _Said([], [])) for _ in range(3))
        other_members, other_entries = _Said([], []), _Said([], [])
        certain = _reached(always, through_alternatives=False)
        for contents in _reached([*always, *sometimes], through_alternatives=True):
            own, side = contents.own, contents not in certain
            leading, further = items_of(own)
            by_pattern, other = properties_of(own, "patternProperties"), others_of(own)
            listed = (members, properties_of(own).items()), (patterns, by_pattern.items())
            for places, schemas in (*listed, (entries, enumerate(leading))):
                for place, schema in schemas:
                    places[place][side].append(schema)
                    self._steps_left -= 1
            other_members[side].extend([other] * isinstance(other, dict))
            other_entries[side].extend([further] * isinstance(further, dict))
            self._steps_left -= 1 + len(contents.always) + len(contents.sometimes)
        table = _Table(
            members={key: self._place(said) for key, said in members.items()},
            patterns=tuple((needed_text(one), one, self._place(said)) for one, said in patterns.items()),
            other_members=self._place(other_members),
            entries={position: self._place(said) for position, said in entries.items()},
            other_entries=self._place(other_entries),
        )
        undeclared = (table.other_members, *(place for _, _, place in table.patterns))
        if any("string" in place.admitted.types for place in undeclared):  # Then the value stays as written.
            return table._replace(unmatchable=_Place(Admitted(frozenset(["string"]))))
        return table

    def _place(self, said: _Said) -> _Place:
        always, sometimes = ([self._read(schema) for schema in schemas] for schemas in said)
        types = _common(one.types for one in always)
        if types is None:
            types = frozenset().union(*(one.types or () for one in sometimes))
        key = (tuple(_contents_of(always)), tuple(_contents_of(sometimes)))
        if key not in self._numbers:
            self._numbers[key] = len(self._numbers)
            self._pending.append(key)
        # A listed string matters only where it could be taken for another type.
        strings = self._strings([*always, *sometimes]) if len(types) > 1 else frozenset()
        place = _Place(Admitted(types, strings), self._numbers[key])
        return self._places.setdefault(place, place)

    def _read(self, schema: Any) -> _Reading:
        """Each schema is read once, after its parts. No chain of references can exhaust Python's stack."""
        stack: list[tuple[Any, list[list[Any]] | None]] = [(schema, None)]
        while stack:
            node, factors = stack.pop()
            if factors is not None:
                self._readings[id(node)] = self._combined(node, factors)
            elif not isinstance(node, dict):
                self._readings[id(node)] = _Reading(frozenset() if node is False else None)
            elif id(node) not in self._readings:
                self._readings[id(node)] = _Reading(frozenset())  # A way back to itself adds nothing.
                factors = [list(map(self._followed, options)) for options in factors_of(node) if options]
                stack.append((node, factors))
                stack += [(option, None) for options in factors for option in options]
        return self._readings[id(schema)]

    def _followed(self, option: Any) -> Any:
        try:
            return resolve(option, self._root) if isinstance(option, Ref) else option
        except SchemaError:
            return True

    def _combined(self, node: Schema, factors: list[list[Any]]) -> _Reading:
        own = _own_reading(node)
        types, parts, always, sometimes = own.types, [own], list[_Contents](), list[_Contents]()
        for factor in factors:
            options = [self._readings[id(option)] for option in factor]
            if all(option.types is not None for option in options):
                types = _common([types, frozenset().union(*(option.types or () for option in options))])
            (always if len(options) == 1 else sometimes).extend(_contents_of(options))
            parts += options
        if types is not None and node.get("nullable") is True:
            types |= {"null"}
        if _CONTENTS.isdisjoint(node) and len(always) + len(sometimes) <= 1:
            contents = next(iter(always + sometimes), None)  # So all references to a schema share its table.
        else:
            contents = _Contents(node, always, sometimes)
        return _Reading(types, self._strings(parts), contents)

    def _strings(self, readings: list[_Reading]) -> frozenset[str]:
        distinct = {id(one.strings): one.strings for one in readings if one.strings}.values()
        if len(distinct) <= 1 or self._copies_left < 0:
            return max(distinct, key=len, default=frozenset())
        self._copies_left -= sum(map(len, distinct)) // 16
        return frozenset().union(*distinct)


def _own_reading(node: Schema) -> _Reading:
    try:
        typed = types_of(node)
    except SchemaError:
        typed = types_of(node | {"type": []})
    if typed is None:
        return _Reading()
    whole = ["integer"] * ({"type": "number"} in typed)
    strings = (value for one in typed if one["type"] == "string" for value in one.get("enum", ()))
    return _Reading(frozenset([one["type"] for one in typed] + whole), frozenset(strings))


def _common(types: Iterable[frozenset[str] | None]) -> frozenset[str] | None:
    stated = [one for one in types if one is not None]
    return frozenset.intersection(*stated) if stated else None


def _contents_of(readings: Iterable[_Reading]) -> dict[_Contents, None]:
    return dict.fromkeys(one.contents for one in readings if one.contents)


def _reached(starts: Iterable[_Contents], through_alternatives: bool) -> dict[_Contents, None]:
    found, pending = dict[_Contents, None](), list(starts)
    for contents in pending:  # It grows as they lead to others.
        if contents not in found:
            found[contents] = None
            pending += contents.always + contents.sometimes if through_alternatives else contents.always
    return found
