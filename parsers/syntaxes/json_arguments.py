"""Calls whose opener names the tool, and whose body is the arguments as JSON."""

from thinkrelay.parsers.format import Calls, Format
from thinkrelay.parsers.scan.patterns import END, FIRST_NONBLANK, Hit
from thinkrelay.parsers.scan.reader import Program, Until
from thinkrelay.parsers.spec import Schema
from thinkrelay.parsers.syntaxes.base import NativeGrammarState, WrittenCall, as_json
from thinkrelay.parsers.syntaxes.json_text import (
    end_json_call,
    json_value,
    until_outer_markup,
    visibly_broken,
)
from thinkrelay.schema.grammar.tags import Tag
from thinkrelay.schema.grammar.values import arguments_grammar


class JsonArgumentsState(NativeGrammarState):
    @classmethod
    def check(cls, format: Format, calls: Calls) -> None:
        if calls.open or not format.messages:  # Otherwise the message's recipient is the name.
            super().check(format, calls)

    @classmethod
    def write(cls, format: Format, calls: Calls, call: WrittenCall, index: int) -> str:
        return as_json(call.arguments)

    @classmethod
    def grammar(cls, format: Format, calls: Calls, name: str, schema: Schema | None) -> Tag:
        return arguments_grammar(schema, calls.key_order)

    def read(self, head: Hit) -> Program[None]:
        reader = self.reader
        # An id that holds the call's number is ours to count, so that it is unique in the conversation.
        reader.begin_call(self.name_in(head), head.holes.get("id", "") if "name" in head.holes else "")
        first = yield Until(FIRST_NONBLANK)
        if first.following == "{":
            complete = yield from json_value(
                reader, self.format, reader.arguments, reader.arguments_fast_path
            )
            return (yield from end_json_call(reader, self.calls, complete, True))
        other: list[str] = []
        hit = yield Until(until_outer_markup(self.calls), other.append)
        reader.unread(hit.text)
        unfinished = hit is END and (reader.cut or bool(self.calls.close))
        reader.arguments(visibly_broken("".join(other)) if reader.exhausted else "".join(other))
        return (yield from end_json_call(reader, self.calls, not (other or unfinished), bool(other)))
