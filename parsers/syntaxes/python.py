"""Calls written as in Python: `name(key=value, ...)`."""

import dataclasses
import re
from typing import Any

from thinkrelay.parsers.format import Calls, Format, require
from thinkrelay.parsers.scan.patterns import CALLEE, END, HOLE, KEYWORD, PEEK, SPACE, Hit, Pattern, shape
from thinkrelay.parsers.scan.reader import Program
from thinkrelay.parsers.spec import Schema
from thinkrelay.parsers.syntaxes.base import NativeGrammarState, WrittenCall, as_json
from thinkrelay.parsers.syntaxes.python_text import PYTHON, PythonLiteral, as_python, pass_arguments
from thinkrelay.parsers.syntaxes.quoted_strings import QuotedStrings
from thinkrelay.schema.grammar.notation import Container
from thinkrelay.schema.grammar.tags import Tag, sequence
from thinkrelay.schema.grammar.values import arguments_grammar
from thinkrelay.schema.reading import SchemaError

_KEYWORDS = dataclasses.replace(PYTHON, outermost=Container("(", "{key}={value}", ",", ")", bare_keys=True))
_FIRST_KEYS = (("{keyword}",), ('"', "{key}", '"'), ("'", "{key}", "'"))


class PythonState(NativeGrammarState):
    """A name is a call only once a keyword or the closing parenthesis follows it."""

    optional_keys = ("calls.notation",)
    names_in_head = False

    @classmethod
    def check(cls, format: Format, calls: Calls) -> None:
        super().check(format, calls)
        require(not any(map(HOLE.search, calls.open)), "calls.open", "holds no placeholder for this body")
        require(all(calls.open) or calls.open == ("",), "calls.open", "is either markup or empty")

    @classmethod
    def write(cls, format: Format, calls: Calls, call: WrittenCall, index: int) -> str:
        def keyword(key: str, value: Any) -> str:
            written = as_python(value, calls.key_order) if calls.notation == "python" else as_json(value)
            return f"{key if re.fullmatch(KEYWORD + '+', key) else as_json(key)}={written}"

        keywords = ", ".join(keyword(key, value) for key, value in call.arguments.items())
        return f"{calls.name_prefix}{call.name}({keywords})"

    @classmethod
    def grammar(cls, format: Format, calls: Calls, name: str, schema: Schema | None) -> Tag:
        if not re.fullmatch(CALLEE + "{1,200}", name):
            raise SchemaError("this model's call syntax cannot spell its name")
        return sequence(calls.name_prefix + name, arguments_grammar(schema, calls.key_order, _KEYWORDS))

    @classmethod
    def beginnings(cls, calls: Calls, name: str) -> list[str]:
        return [f"{calls.name_prefix}{name}("]

    @classmethod
    def is_listed(cls, calls: Calls) -> bool:
        return "" in calls.open

    @classmethod
    def heads(cls, format: Format, calls: Calls) -> list[Pattern]:
        return [
            (*shape(head), *([SPACE] if head else []), "{callee}", *start)
            for head in calls.open
            for start in cls.argument_starts(format, calls)
        ]

    @classmethod
    def argument_starts(cls, format: Format, calls: Calls) -> list[Pattern]:
        followers = [(")",), *((*key, SPACE, "=") for key in _FIRST_KEYS)]
        return [("(", PEEK, SPACE, *follower) for follower in followers]

    def name_in(self, head: Hit) -> str:
        return head.holes["callee" if "callee" in head.holes else "name"]

    def read(self, head: Hit) -> Program[None]:
        reader, name = self.reader, self.name_in(head)
        if not name.removeprefix(self.calls.name_prefix) or (
            self.calls.offered_only and not reader.offers(name)
        ):
            return (yield from self._read_as_text(head))
        strings = QuotedStrings(reader, reader.arguments, self.calls, reader.begin_call(name), self._searched)
        arguments = PythonLiteral(reader, strings, reader.arguments, self.calls)
        hit = yield from arguments.read()
        after_a_value = (
            arguments.well_formed and arguments.expected == "comma" and len(arguments.brackets) == 1
        )
        if hit is END and (reader.cut or not reader.unconstrained or not after_a_value):
            return reader.abandon_call()
        if hit.name != "mark":
            self.recovered(")")
            reader.unread(hit.text)
        broken = not arguments.well_formed or arguments.expected in ("colon", "value") or strings.ambiguous
        if broken:
            reader.out.decide("broken_arguments")
        else:
            reader.arguments("".join(inner.json_closer for inner in reversed(arguments.brackets[1:])) + "}")
        return reader.end_call(
            complete=not broken and (hit.name == "mark" or not reader.in_thought), closer_owed=True
        )

    def _read_as_text(self, head: Hit) -> Program[None]:
        """Its arguments are text as well, whatever calls their strings quote."""
        reader = self.reader
        reader.out.decide(
            "not_an_offered_tool" if self.calls.offered_only else "not_a_call", detail=head.text
        )
        reader.text(head.text)
        yield from pass_arguments(reader, self.calls)
