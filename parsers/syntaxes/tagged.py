"""Calls with one tagged element an argument. Nothing in a value is escaped, so closers need care."""

import dataclasses
import html
import re
from functools import cache
from typing import Any, NamedTuple

from thinkrelay.parsers.format import Calls, Elements, Format, require
from thinkrelay.parsers.scan import patterns
from thinkrelay.parsers.scan.patterns import (
    END,
    FIRST_NONBLANK,
    PEEK,
    SPACE,
    Hit,
    Pattern,
    Patterns,
    exact,
    shape,
)
from thinkrelay.parsers.scan.reader import Program, Until, skip_layout
from thinkrelay.parsers.spec import Schema
from thinkrelay.parsers.syntaxes.bare_values import Value
from thinkrelay.parsers.syntaxes.base import (
    ElementsState,
    WrittenCall,
    as_json,
    elements_of,
    ends_in_opener,
    layout,
    outer_markup,
)
from thinkrelay.parsers.syntaxes.json_text import json_value, read_json_instead
from thinkrelay.parsers.syntaxes.python_text import PYTHON, as_python
from thinkrelay.parsers.syntaxes.wrapped_arguments import WRAPPER_KEY, may_wrap
from thinkrelay.schema import reading as schemas
from thinkrelay.schema.grammar import tags
from thinkrelay.schema.grammar.automata import Text
from thinkrelay.schema.grammar.ebnf import CONTROLS, any_but
from thinkrelay.schema.grammar.notation import Notation
from thinkrelay.schema.grammar.strings import demands, raw_text
from thinkrelay.schema.grammar.tags import Tag, either, optional, regex, sequence
from thinkrelay.schema.grammar.values import arguments_grammar, in_key_orders, satisfiable, value_grammar
from thinkrelay.schema.parameter_types import NO_TYPES, Admitted
from thinkrelay.schema.reading import SchemaError, branches, ordered, type_of

_STRING, _UNTYPED = Admitted(frozenset({"string"})), Admitted(frozenset())
_OBJECT = Admitted(frozenset({"object"}))
_ESCAPED_NEWLINE = exact("\\n")
_ESCAPED_PADDING = Patterns(("padding", [_ESCAPED_NEWLINE]), anchored=True)
_CDATA, _CDATA_END = "<![CDATA[", "]]>"
_BARE_KEY = re.compile(r"[\w.-]+")
_TWO_TAGS = re.compile(r"(<[^<>]+>)(\s*)(<[^<>]+>)")
_CDATA_BEGINS = Patterns(("cdata", [(SPACE, *_CDATA)]), anchored=True)
_NEXT_CDATA_MARKER = Patterns(("end_marker", [exact(_CDATA_END)]), ("cdata", [exact(_CDATA)]))


class _Searches(NamedTuple):
    between_values: Patterns
    next_value: Patterns  # This finds the same markup, but only with no text before it.
    bound_value: Patterns
    free_value: Patterns
    doubted_value: Patterns  # This shows whether outer markup in a value was only text.
    forgotten_value: Patterns  # This finds the next opener straight after an opener.
    in_cdata: Patterns
    free_cdata: Patterns  # This also finds a closer that may have come without the end of the CDATA.


class TaggedState(ElementsState):
    own_keys = ("arguments",)
    optional_keys = ("calls.notation", "arguments.cdata")
    opener_needs_line_start = False

    @classmethod
    def check(cls, format: Format, calls: Calls) -> None:
        super().check(format, calls)
        elements = elements_of(format)
        require("{key}" not in elements.close, "arguments.close", "holds {key} only in the xml body")
        typed = "{type}" in elements.open[0]
        require(typed == ("string" in elements.types), "arguments.types", "with `string` goes with {type}")
        require(bool(elements.json_open) == bool(elements.json_close), "arguments.json_close", "is unpaired")

    @classmethod
    def spelled(cls, format: Format, name: str) -> str:
        return _escaped(name, elements_of(format))

    @classmethod
    def write(cls, format: Format, calls: Calls, call: WrittenCall, index: int) -> str:
        return "".join(
            _written(calls, elements_of(format), key, value) for key, value in call.arguments.items()
        )

    @classmethod
    def grammar(cls, format: Format, calls: Calls, name: str, schema: Schema | None) -> Tag:
        elements = elements_of(format)
        root = schema or {}
        objects = [branch for branch in branches(root, root) if branch.get("type", "object") == "object"]
        options = [_elements(calls, elements, branch, root) for branch in satisfiable(objects)]
        if elements.json_open:
            whole = arguments_grammar(schema, calls.key_order)
            options.append(sequence(elements.json_open, whole, elements.json_close))
        return either(options)

    @classmethod
    def argument_starts(cls, format: Format, calls: Calls) -> list[Pattern]:
        elements = elements_of(format)
        exact_ones = [
            shape(markup) for markup in (*elements.open, *calls.close, elements.json_open) if markup
        ]
        keys = [("{bare_key}", *tags) for tags in _tags_after_key(elements)]
        starts = (*exact_ones, *_garbled_openers(elements), *keys)
        return [*((PEEK, *start) for start in starts), *super().argument_starts(format, calls)]

    def name_in(self, head: Hit) -> str:
        name = super().name_in(head)
        return self._unescaped(name.removesuffix("/") if head.text.endswith("/>") else name)

    def read(self, head: Hit) -> Program[None]:
        reader = self.reader
        self._tool = tool = reader.begin_call(self.name_in(head))
        if (yield from self._read_empty_call(head)) or (yield from read_json_instead(reader, self.format)):
            return
        self._note_layout(escaped="\\n" in head.text)
        self._parameters = tool.types if tool else NO_TYPES
        self._keys: set[str] = set()
        strays: list[str] = []
        between = Until(self._searches.between_values, strays.append, in_markup=True)
        closing, whole = "{}", True
        while whole:
            earlier_strays = len(strays)
            if reader.in_thought:  # Reasoning that goes on must not wait for the end of a mere mention.
                yield Until(FIRST_NONBLANK)
                if (hit := (yield Until(self._searches.next_value))) is patterns.MISS:
                    break
            else:
                hit = yield between
            if hit.name == "after_key" and _BARE_KEY.fullmatch(
                key := "".join(strays[earlier_strays:]).strip()
            ):
                del strays[earlier_strays:]
                hit = hit._replace(name="garbled_argument", holes={"key": key})
            if hit.name == "garbled_argument":
                reader.out.decide("opener_recovered", detail=hit.text)
                hit = hit._replace(name="argument", holes=hit.holes | {"key": hit.holes["key"].strip("\"'")})
            if hit.name == "argument" and closing:
                whole = yield from self._argument(hit)
                closing = "}"
            elif hit.name == "json" and closing == "{}":
                closing = ""
                yield Until(FIRST_NONBLANK)
                closed = yield from json_value(
                    reader, self.format, reader.arguments, reader.arguments_fast_path
                )
                whole = closed or not reader.exhausted
            elif hit.name in ("argument", "json", "after_key"):
                strays.append(hit.text)
            elif hit.name == "escaped_layout":
                self._note_layout(escaped=True)
            elif hit.name == "stray":
                reader.out.decide("stray_closer", detail=hit.text)
            elif hit.name != "json_close":
                break
        if hit is END and closing:  # Arguments in one JSON element are whole without a closer.
            whole = reader.unconstrained and not (
                reader.cut or ends_in_opener("".join(strays), self._elements)
            )
        if not whole:
            reader.abandon_call()
        else:
            if hit.name != "close":
                self.recovered(self.calls.close[0])
                reader.unread(hit.text)
            reader.arguments(closing)
            reader.end_call(complete=hit.name in ("close", "section_close") or not reader.in_thought)
        self._give_back_strays(strays, abandoned=not whole)

    def _note_layout(self, escaped: bool) -> None:
        """A model that escapes the line breaks between its tags does so around its values too."""
        if escaped:
            self.reader.out.decide("opener_recovered", detail="\\n")
        self._escaped_padding = escaped and bool(self._elements.padding)
        self._searches = _searches(type(self), self.format, self._escaped_padding)

    def _argument(self, opener: Hit) -> Program[bool]:
        """False if the output ends inside the value."""
        reader, elements = self.reader, self._elements
        key = self._key_in(opener)
        reader.arguments(f"{', ' if self._keys else '{'}{as_json(key)}: ")
        self._keys.add(key)
        if opener.text.endswith('"/>') and elements.open[0].endswith('">'):
            self._value(key, opener.holes.get("type"), in_cdata=False).end(closed=True)
            return True
        forgotten = Until(self._searches.forgotten_value, in_value=True)
        if self._escaped_padding:
            yield Until(_ESCAPED_PADDING, in_value=True)
        elif not (reader.unconstrained and elements.padding and (yield forgotten).name == "argument"):
            yield from skip_layout(elements.padding, in_value=True)
        in_cdata = elements.cdata and (yield Until(_CDATA_BEGINS, in_value=True)).name == "cdata"
        value = self._value(key, opener.holes.get("type"), in_cdata)
        if in_cdata:
            closed = yield from self._cdata(value)
        elif reader.unconstrained:
            closed = yield from self._free_value(value)
        else:
            closed = yield from self._bound_value(value)
        value.end(closed)
        return closed

    def _value(self, key: str, marked: str | None, in_cdata: bool) -> Value:
        types, python = self._elements.types, self.calls.notation == "python"
        if marked in types.values():
            is_string = marked == types["string"]
            return Value(self.reader, key, _STRING if is_string else _UNTYPED, not is_string, python)
        admitted = self._parameters.admitted(key)
        if key == WRAPPER_KEY and len(self._keys) == 1 and may_wrap(self._tool):
            admitted = _OBJECT
        is_string = in_cdata and (not admitted.types or "string" in admitted.types)
        return Value(self.reader, key, _STRING if is_string else admitted, python=python)

    def _cdata(self, value: Value) -> Program[bool]:
        """Read to the end of the CDATA and the value's closer. False if the value is cut."""
        reader, searches = self.reader, self._searches
        search = searches.free_cdata if reader.unconstrained else searches.in_cdata
        while True:
            hit = yield Until(search, value.write, value.fast_path, in_value=True)
            if hit.name == "early_closer":
                held = [hit.text]
                following = yield Until(_NEXT_CDATA_MARKER, held.append, in_value=True)
                reader.unread("".join(held[1:]) + following.text)
                if following.name != "end_marker" and not (following is END and reader.cut):
                    break
                reader.out.decide("markup_in_value", detail=hit.text)
                value.write(hit.text)
                search = searches.in_cdata
            elif hit.name == "closer":
                return True
            elif hit is END:
                return False
            elif hit.name != "next_block":
                break
        self.recovered(self._elements.close if hit.name == "end_marker" else _CDATA_END)
        return True

    def _bound_value(self, value: Value) -> Program[bool]:
        """Read to the value's closer. In JSON that the grammar has checked, a string may hold that too."""
        if not value.may_be_string and self.calls.notation == "json":
            first = yield Until(FIRST_NONBLANK, value.write, in_value=True)
            if first.following in ("{", "["):
                yield from json_value(self.reader, None, value.write, value.fast_path)
        return (
            yield Until(self._searches.bound_value, value.write, value.fast_path, in_value=True)
        ) is not END

    def _free_value(self, value: Value) -> Program[bool]:
        """Read to the value's closer, or to where it is missing. False if the value is cut."""
        reader = self.reader
        while True:
            hit = yield Until(self._searches.free_value, value.write, value.fast_path, in_value=True)
            if hit.name == "closer":
                return True
            if hit.name == "argument" and not self._may_follow(self._key_in(hit)):
                reader.out.decide("markup_in_value", detail=hit.text.strip())
                self._pass_over(hit, value.write)
                continue
            read = hit.text
            if hit.name in ("outer_closer", "next_call") and reader.position > self._searched.end:
                has_closer = hit.name == "outer_closer"
                held = [markup := hit.text]
                hit = yield Until(self._searches.doubted_value, held.append, in_value=True)
                read = "".join(held) + hit.text
                if hit.name == "closer":
                    reader.out.decide("markup_in_value", detail=markup.strip())
                    value.write("".join(held))
                    return True
                self._searched.end = reader.position - len(hit.text)
                # After a cut, only markup that stands where the layout puts it is trusted.
                distrusted = reader.cut and not markup.startswith(self._elements.after)
                has_closer = has_closer or any(closer.strip() in read for closer in self.calls.close)
                cut = hit is END and (distrusted or not has_closer)
            else:
                cut = hit is END
            if cut:
                value.write(read)
                return False
            self.recovered(self._elements.close)
            reader.unread(read)
            return True

    def _may_follow(self, key: str) -> bool:
        """Whether an opener inside a value is the next argument's, rather than text."""
        if self.opener_needs_line_start:
            return True
        declared = self._parameters.keys
        return key not in self._keys and (key in declared or not declared)

    def _key_in(self, opener: Hit) -> str:
        key = self._unescaped(opener.holes["key"])
        return key if key in self._parameters.keys else key.strip()

    def _unescaped(self, name: str) -> str:
        return html.unescape(name) if self._elements.entities else name


class QwenXmlState(TaggedState):
    """Values stand on lines of their own, so only an opener that starts a line can end one."""

    opener_needs_line_start = True


class GlmState(TaggedState):
    """No marker ends the name: it is known once an argument or the closer follows."""

    body_ends_name = True

    @classmethod
    def heads(cls, format: Format, calls: Calls) -> list[Pattern]:
        followers = (patterns.literals(elements_of(format).open[0])[0], calls.close[0].strip())
        return [(*shape(head), PEEK, *follower) for head in calls.open for follower in followers]

    def name_in(self, head: Hit) -> str:
        return super().name_in(head).removesuffix("\\n")

    @classmethod
    def unclosed_heads(cls, calls: Calls) -> list[Pattern]:
        followers = [(patterns.AT_END,), *map(exact, calls.openers)]
        return [(*shape(head), PEEK, *follower) for head in calls.open for follower in followers]


def _garbled_openers(elements: Elements) -> list[Pattern]:
    """A value's opener that is misspelt, has a tag too few after the key, or closes itself."""
    garbled: list[Pattern] = []
    for opener in elements.open:
        before, _, after = opener.partition("{key}")
        garbled += [(*start, *shape("{key}" + after)) for start in patterns.misspelt(before, stem=4)]
        if tags := _TWO_TAGS.fullmatch(after):
            key, (first, gap, second) = (*shape(before), "{key}"), tags.groups()
            last_tags = [*patterns.misspelt(second, stem=len(second) // 2 + 1), ()]
            garbled += [(*key, *first, *gap, *last) for last in last_tags] + [(*key, SPACE, *second)]
            garbled.append((*key, *first, *_ESCAPED_NEWLINE, *second))
        elif opener.endswith('">'):
            garbled.append((*shape(opener[:-1]), *"/>"))
    # Each is tried before those that are its beginning.
    return sorted(garbled, key=len, reverse=True)


def _tags_after_key(elements: Elements) -> list[Pattern]:
    """Where two tags follow a key, they show it even if its opener is missing."""
    tags = _TWO_TAGS.fullmatch(elements.open[0].partition("{key}")[2])
    return [(*tags[1], SPACE, *tags[3])] if tags else []


@cache
def _searches(body: type[TaggedState], format: Format, escaped_padding: bool) -> _Searches:
    calls, elements = format.calls, format.arguments
    assert calls and elements
    gap = exact(elements.after)
    openers = [shape(opener) for opener in elements.open]
    heads = body.heads(format, calls)
    padding = _ESCAPED_NEWLINE if escaped_padding else exact(elements.padding)
    closer = ("closer", [(*padding, *elements.close), exact(elements.close)])
    section = [(*shape(calls.section_open), SPACE, *head) for head in heads] if calls.section_open else []
    closers = [shape(closer) for closer in (*calls.close, calls.section_close) if closer]
    next_argument = [(*gap, *opener) for opener in openers]
    if not body.opener_needs_line_start:
        next_argument += openers
    first_argument = [(*head, SPACE, *opener) for head in heads if PEEK not in head for opener in openers]
    between = (
        ("argument", openers),
        ("close", [shape(closer) for closer in calls.close]),
        ("json", [shape(elements.json_open)] if elements.json_open else []),
        ("json_close", [shape(elements.json_close)] if elements.json_close else []),
        ("stray", [shape(elements.close)]),
        ("section_close", [shape(calls.section_close)] if calls.section_close else []),
        ("outer", outer_markup(calls)),
        ("escaped_layout", [(*_ESCAPED_NEWLINE, PEEK, SPACE, start) for start in (elements.close[0], "\\")]),
        ("garbled_argument", _garbled_openers(elements)),
        ("after_key", _tags_after_key(elements)),
    )
    in_cdata = (
        ("next_block", [exact(_CDATA_END + _CDATA)]),
        ("closer", [(*_CDATA_END, SPACE, *elements.close)]),
        ("end_marker", [(*_CDATA_END, PEEK, SPACE, *markup) for markup in (*openers, *closers)]),
    )
    return _Searches(
        between_values=Patterns(*between),
        next_value=Patterns(*between, anchored=True),
        bound_value=Patterns(closer),
        free_value=Patterns(
            closer,
            ("argument", next_argument),
            ("outer_closer", [(*start, *markup) for start in (gap, ()) for markup in closers]),
            ("next_call", [(*start, *markup) for start in (gap, ()) for markup in (*section, *heads)]),
        ),
        doubted_value=Patterns(closer, ("argument", next_argument + first_argument)),
        forgotten_value=Patterns(("argument", [(PEEK, *opener) for opener in next_argument]), anchored=True),
        in_cdata=Patterns(*in_cdata),
        free_cdata=Patterns(*in_cdata, ("early_closer", closer[1])),
    )


def _written(calls: Calls, elements: Elements, key: str, value: Any) -> str:
    if isinstance(value, str):
        needs_cdata = elements.cdata and not set("<&\n").isdisjoint(value) and _CDATA_END not in value
        text = _CDATA + value + _CDATA_END if needs_cdata else value
    elif calls.notation == "python" or (elements.python_literals and not isinstance(value, dict | list)):
        text = as_python(value, calls.key_order)
    else:
        text = as_json(value)
    inside = elements.padding + text + elements.padding
    marked = _type_attribute(elements, type_of(value))
    opener = patterns.filled(elements.open[0], key=_escaped(key, elements), type=marked)
    return opener + inside + elements.close + elements.after


def _escaped(name: str, elements: Elements) -> str:
    return "".join(map(elements.entities.get, name, name)) if elements.entities else name


def _type_attribute(elements: Elements, kind: str) -> str:
    return elements.types.get(kind, elements.types.get("other", ""))


def _elements(calls: Calls, elements: Elements, branch: Schema, root: Schema) -> Tag:
    required = dict.fromkeys(schemas.required_of(branch))
    other = schemas.others_of(branch, False)
    properties = schemas.properties_of(branch)
    # Beside declared parameters, further ones are only allowed, so the declared ones alone satisfy it.
    if (other is not False and not properties) or branch.get("patternProperties"):
        raise SchemaError(
            "this model's call syntax cannot enforce free-form parameters; declare each one under "
            "`properties` and leave out `patternProperties`"
        )
    if not required and not branch.keys() & {"properties", "additionalProperties"}:
        any_key = regex(any_but(_after_key(elements) + CONTROLS) + "{1,64}")
        return tags.star(_element(calls, elements, any_key, [{}], {}))
    properties = properties | {key: other or {} for key in required if key not in properties}
    parts = {}
    for key in ordered(properties, calls.key_order):
        written = _escaped(key, elements)
        if _after_key(elements) in written or not written.isprintable() or len(written) > 256:
            raise SchemaError(f"this model's call syntax cannot spell the parameter {key!r}")
        options = branches(properties[key], root)
        if options or key in required:
            parts[key] = _element(calls, elements, written, satisfiable(options), root)
    return in_key_orders(parts, required)


def _element(calls: Calls, elements: Elements, key: Tag | str, options: list[Schema], root: Schema) -> Tag:
    values: dict[str, list[Tag]] = {}  # Values are grouped by their type attribute.
    for option in options:
        any_text_will_do = not elements.types and demands(option) == Text()
        kinds = (
            [option["type"]] if "type" in option else ["string"] if any_text_will_do else schemas.JSON_TYPES
        )
        for kind in kinds:
            typed = option | {"type": kind}
            value = _string(elements, typed) if kind == "string" else _json(calls, elements, typed, root)
            values.setdefault(_type_attribute(elements, kind), []).append(value)
    # A model that leaves the padding out must still be able to close; only some strings need it exact.
    counted = any(demands(option)._replace(most=None) != Text() for option in options)
    padding = elements.padding if counted else optional(elements.padding)
    opened = (
        sequence(layout(elements.open[0], key=key, type=marked), padding, either(alike))
        for marked, alike in values.items()
    )
    return sequence(either(opened), padding, elements.close, layout(elements.after))


def _string(elements: Elements, schema: Schema) -> Tag:
    if not elements.cdata:
        return either(satisfiable(raw_text(schema, elements.close)))
    wrapped = [sequence(_CDATA, text, _CDATA_END) for text in raw_text(schema, _CDATA_END)]
    return either(satisfiable(raw_text(schema, elements.close, _CDATA) + wrapped))


def _json(calls: Calls, elements: Elements, schema: Schema, root: Schema) -> Tag:
    python = calls.notation == "python"
    if schema["type"] in ("boolean", "null"):
        values = schema.get("enum", [True, False] if schema["type"] == "boolean" else [None])
        in_python = map(str, values if python or elements.python_literals else ())
        return either(map(tags.text, [*map(as_json, values), *in_python]))
    notation = dataclasses.replace(PYTHON if python else Notation(), closer=elements.close)
    return value_grammar(notation, schema, root, calls.key_order)


def _after_key(elements: Elements) -> str:
    return elements.open[0].partition("{key}")[2].lstrip()[:1]
