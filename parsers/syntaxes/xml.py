"""Calls whose arguments are nested elements: a key is a tag, and a list's entries share one tag."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from thinkrelay.parsers.format import Calls, Elements, Format, require
from thinkrelay.parsers.scan.patterns import (
    END,
    FIRST_NONBLANK,
    PEEK,
    SPACE,
    Hit,
    Pattern,
    Patterns,
    filled,
    literals,
    shape,
)
from thinkrelay.parsers.scan.reader import Program, Until
from thinkrelay.parsers.spec import Schema
from thinkrelay.parsers.syntaxes.bare_values import Value
from thinkrelay.parsers.syntaxes.base import (
    CallReader,
    ElementsState,
    WrittenCall,
    as_json,
    elements_of,
    ends_in_opener,
    outer_markup,
)
from thinkrelay.parsers.syntaxes.json_text import read_json_instead
from thinkrelay.parsers.syntaxes.wrapped_arguments import WRAPPER_KEY, may_wrap
from thinkrelay.schema.grammar.notation import Container, Notation
from thinkrelay.schema.grammar.tags import Tag
from thinkrelay.schema.grammar.values import arguments_grammar
from thinkrelay.schema.parameter_types import NO_TYPES, ParameterTypes
from thinkrelay.schema.reading import ordered

_EMPTY = {"array": "[]", "object": "{}", "null": "null"}


@dataclass
class _Container:
    """An element whose closer is still to come."""

    key: str
    schema: ParameterTypes
    brackets: str = "{}"
    declared: bool = True
    entries: int = 0
    keys: set[str] = field(default_factory=set)

    @property
    def closing(self) -> str:
        return self.brackets[1] if self.entries else self.brackets


class _Searches(NamedTuple):
    tags: Patterns
    next_tag: Patterns  # This finds the same markup, but only with no text before it.
    peeked_tag: Patterns
    in_text: Patterns  # This also takes the layout before a tag, in case the value's closer is missing.
    around_calls: dict[str, str]  # This names the markup around calls that also looks like an element's tag.


@cache
def _searches(format: Format) -> _Searches:
    calls, elements = format.calls, format.arguments
    assert calls and elements
    closer, openers = shape(elements.close), [shape(opener) for opener in elements.open]
    heads = NestedXmlState.heads(format, calls)
    section = shape(calls.section_open)
    rows = (
        ("head", heads),
        ("outer", [(*section, PEEK, SPACE, *head) for head in heads if section]),
        ("closer", [closer]),
        ("opener", openers),
        ("close", [shape(closer) for closer in calls.close]),
        ("outer", outer_markup(calls)),
    )
    around = {marker.strip(): "outer" for marker in calls.section_markers}
    peeked = ("closer", [(PEEK, *closer)]), ("opener", [(PEEK, *opener) for opener in openers])
    return _Searches(
        Patterns(*rows),
        Patterns(*rows, anchored=True),
        Patterns(*peeked, anchored=True),
        Patterns(*((name, [(*elements.after, *tag) for tag in tags]) for name, tags in rows), *rows),
        around | {closer.strip(): "close" for closer in calls.close},
    )


def _written(value: Any, elements: Elements, key_order: str) -> str:
    if not isinstance(value, dict | list):
        return value if isinstance(value, str) else as_json(value)
    members = ordered(value, key_order).items() if isinstance(value, dict) else None
    return "".join(
        filled(elements.open[0], key=key)
        + _written(item, elements, key_order)
        + filled(elements.close, key=key)
        + elements.after
        for key, item in ([(elements.item, item) for item in value] if members is None else members)
    )


class NestedXmlState(ElementsState):
    """Nothing is escaped or typed, so the tool's schema tells a string from the elements of a container."""

    own_keys = ("arguments", "arguments.item")

    def __init__(self, format: Format, calls: Calls, reader: CallReader) -> None:
        super().__init__(format, calls, reader)
        self._searches = _searches(format)

    @classmethod
    def check(cls, format: Format, calls: Calls) -> None:
        super().check(format, calls)
        elements = elements_of(format)
        require("{key}" in elements.close, "arguments.close", "must hold {key}")
        for key in ("padding", "types", "entities", "json_open"):
            require(not getattr(elements, key), f"arguments.{key}", "goes with a tagged body")
        require("{type}" not in elements.open[0], "arguments.open", "holds {type} only in a tagged body")

    @classmethod
    def write(cls, format: Format, calls: Calls, call: WrittenCall, index: int) -> str:
        return _written(call.arguments, elements_of(format), calls.key_order)

    @classmethod
    def grammar(cls, format: Format, calls: Calls, name: str, schema: Schema | None) -> Tag:
        elements = elements_of(format)
        entry = elements.open[0] + "{value}" + elements.close
        members = Container("", entry, "", "", bare_keys=True)
        items = Container("", entry.replace("{key}", elements.item), "", "")
        notation = Notation(members, items, quotes=("",), escapes=False, closer=literals(elements.close)[0])
        return arguments_grammar(schema, calls.key_order, notation)

    @classmethod
    def argument_starts(cls, format: Format, calls: Calls) -> list[Pattern]:
        starts = [(PEEK, *shape(markup)) for markup in (*elements_of(format).open, calls.close[0])]
        return [*starts, *super().argument_starts(format, calls)]

    def read(self, head: Hit) -> Program[None]:
        reader = self.reader
        self._tool = tool = reader.begin_call(self.name_in(head))
        if (yield from self._read_empty_call(head)) or (yield from read_json_instead(reader, self.format)):
            return
        # Nesting is kept on a stack, so that no depth can exhaust Python's own.
        self._open = [_Container("", tool.types if tool else NO_TYPES)]
        strays: list[str] = []
        unfinished = False
        while True:
            if reader.in_thought:  # Reasoning that goes on must not wait for the end of a mere mention.
                yield Until(FIRST_NONBLANK)
            search = self._searches.next_tag if reader.in_thought else self._searches.tags
            hit, inner = (yield Until(search, strays.append, in_markup=True)), self._open[-1]
            if hit.name != "opener" or inner.schema.keys or inner.brackets == "[]":
                hit = self._classified(hit, inner.key)  # Only a free-form object may have any key.
            if hit.name not in ("opener", "closer"):
                break
            if self._ends_container(hit):
                reader.arguments(self._open.pop().closing)
            elif hit.name == "closer" and hit.holes["key"] in self._open[-1].keys:
                reader.out.decide("stray_closer", detail=hit.text)
            elif hit.name == "closer":
                strays.append(hit.text)
            elif unfinished := not (yield from self._element(hit.holes["key"])):
                break
        if hit is END:
            in_value = len(self._open) > 1 or ends_in_opener("".join(strays), self._elements)
            unfinished = in_value or reader.cut or not reader.unconstrained
        if unfinished:
            reader.abandon_call()
        else:
            if hit.name != "close" or len(self._open) > 1:
                self.recovered(self._elements.close if hit.name == "close" else self.calls.close[0])
            if hit.name != "close":
                reader.unread(hit.text)
            reader.arguments("".join(container.closing for container in reversed(self._open)))
            reader.end_call(complete=hit.name == "close" or not reader.in_thought)
        self._give_back_strays(strays, abandoned=unfinished)

    def _classified(self, hit: Hit, open_key: str) -> Hit:
        """Markup around calls is an element's tag only if the schema or the nesting says so."""
        if hit.name in ("opener", "closer") and (name := self._searches.around_calls.get(hit.text.lstrip())):
            key = hit.holes["key"]
            if key != open_key if hit.name == "closer" else key not in self._open[-1].schema.keys:
                return hit._replace(name=name)
        return hit

    def _is_closer(self, hit: Hit, key: str, declared: bool) -> bool:
        # A grammar cannot make a free key's closer repeat that key.
        return hit.name == "closer" and (
            hit.holes["key"] == key or not (declared or self.reader.unconstrained)
        )

    def _ends_container(self, hit: Hit) -> bool:
        if len(self._open) == 1:
            return False
        outer, inner = self._open[-2:]
        if self._is_closer(hit, inner.key, inner.declared):
            return True
        key = hit.holes["key"]
        if hit.name == "closer":
            overdue = key == outer.key
        elif inner.brackets == "[]":
            overdue = key != self._elements.item
        else:
            overdue = (
                bool(inner.schema.keys) and key not in inner.schema.keys and self._comes_next(outer, key)
            )
        if overdue := overdue and self.reader.unconstrained:
            self.recovered(filled(self._elements.close, key=inner.key))
            self.reader.unread(hit.text)
        return overdue

    def _comes_next(self, container: _Container, key: str) -> bool:
        if container.brackets == "[]":
            return key == self._elements.item
        return key in container.schema.keys and key not in container.keys

    def _element(self, key: str) -> Program[bool]:
        """Read a value, or up to a container's first entry. False if the output ends inside the value."""
        reader, parent = self.reader, self._open[-1]
        in_list = parent.brackets == "[]"
        closes_itself = key.endswith("/") and reader.unconstrained and key not in parent.schema.keys
        key = key[:-1].rstrip() if closes_itself else key
        place = parent.entries if in_list else key
        reader.arguments(
            (", " if parent.entries else parent.brackets[0]) + ("" if in_list else f"{as_json(key)}: ")
        )
        parent.entries += 1
        parent.keys.add(key)
        admitted, declared = parent.schema.admitted(place), key in parent.schema.keys
        types, blank = admitted.types or {"string", "array", "object"}, list[str]()
        if closes_itself:
            kinds = (kind for kind in _EMPTY if kind in types and "string" not in types)
            reader.arguments(_EMPTY.get(next(kinds, ""), '""'))
            return True
        if types != {"string"}:
            yield Until(FIRST_NONBLANK, blank.append, in_value=True)
            first = yield Until(self._searches.peeked_tag, in_value=True)
            schema, inner_key = parent.schema.inside(place), first.holes.get("key", "")
            if key == WRAPPER_KEY and parent is self._open[0] and may_wrap(self._tool):
                schema, types = parent.schema, {"object"}
            is_tag = first.name == "opener" and (inner_key in schema.keys or inner_key.split() == [inner_key])
            is_list = "array" in types and inner_key == self._elements.item
            is_empty = first.name == "closer" and "string" not in types
            if is_tag and (is_list or "object" in types):
                self._open.append(_Container(key, schema, "[]" if is_list else "{}", declared))
                return True
            if is_empty and (empty := next((_EMPTY[kind] for kind in _EMPTY if kind in types), "")):
                reader.arguments(empty)
                if not self._is_closer(closer := (yield Until(self._searches.next_tag)), key, declared):
                    reader.unread(closer.text)
                return True
        value = Value(reader, key, admitted)
        value.write("".join(blank))
        closed = yield from self._text(value, key, declared)
        value.end(closed)
        return closed

    def _text(self, value: Value, key: str, declared: bool) -> Program[bool]:
        """Read to the element's closer, or to where it is missing."""
        reader, parent = self.reader, self._open[-1]
        step = Until(self._searches.in_text, value.write, value.fast_path, in_value=True)
        while (hit := self._classified((yield step), key)) is not END:
            if self._is_closer(hit, key, declared):
                value.write(hit.text.removesuffix(hit.text.lstrip()))
                return True
            if hit.name == "opener":
                may_end = self._comes_next(parent, hit.holes["key"])
            else:
                may_end = hit.name != "closer" or hit.holes["key"] == parent.key != ""
            if may_end and reader.unconstrained:
                return (yield from self._doubted_text(value, key, hit))
            self._pass_over(hit, value.write)
        return False

    def _doubted_text(self, value: Value, key: str, markup: Hit) -> Program[bool]:
        """The markup is text if the value's own closer comes before the next call, or its like."""
        reader, held, hit = self.reader, [markup.text], markup
        if reader.position > self._searched.end and markup.holes.get("key") != key:
            step = Until(self._searches.tags, held.append, in_value=True)
            while (hit := (yield step)).name not in ("end", "head") and hit.holes.get("key") != key:
                self._pass_over(hit, held.append)
            unclosed = hit is END and (reader.cut or literals(self._elements.close)[0] not in "".join(held))
            if hit.name == "closer" or (unclosed and (reader.cut or markup.name != "close")):
                reader.out.decide("markup_in_value", detail=markup.text)
                value.write("".join(held))
                return hit is not END
            held.append(hit.text)
            self._searched.end = reader.position - len(hit.text)
        self.recovered(filled(self._elements.close, key=key))
        reader.unread("".join(held))
        return True
