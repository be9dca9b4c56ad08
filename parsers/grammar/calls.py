"""The grammar of calls, from the same table that the parser reads them by."""

import json
import re

from thinkrelay.parsers.format import Calls, Format
from thinkrelay.parsers.grammar.arguments import (
    ANY_OBJECT,
    any_elements,
    escaped_name,
    json_arguments,
    tagged_arguments,
)
from thinkrelay.parsers.grammar.tags import (
    Tag,
    either,
    forceable,
    layout,
    newlines,
    optional,
    regex,
    sequence,
    star,
)
from thinkrelay.parsers.schema import SchemaError
from thinkrelay.parsers.spec import OutputSpec, Schema, Tool

_NO_PARAMETERS: Schema = {"type": "object", "properties": {}, "additionalProperties": False}
_UNSPELLABLE = re.compile(r'[\s<>"\[{`\x00-\x1f]|.{200}')


class CallGrammar:
    def __init__(self, format: Format, calls: Calls, spec: OutputSpec) -> None:
        self._format, self._calls = format, calls
        self._forced = spec.tool_choice == "required"
        self.tools = spec.callable_tools
        self.parallel = calls.parallel and spec.parallel_calls and spec.named_tool is None

    def triggers(self) -> list[str]:
        """The text that can only begin a call."""
        if "" not in self._calls.open:
            return list(self._calls.openers)
        names = [json.dumps(tool.name, ensure_ascii=False) for tool in self.tools]
        return [*self._calls.openers, *(f'{{"name":{space}{name}' for name in names for space in ("", " "))]

    def block(self) -> Tag:
        """The calls of a flat turn."""
        call = either(map(self._call, self.tools))
        if self._calls.section_per_call:
            return self._repeated(self._section(call))
        return self._section(self._repeated(call))

    def message(self) -> Tag:
        """One message to a tool, with its header."""
        assert self._format.messages
        options = []
        for tool in self.tools:
            name = self._calls.name_prefix + tool.name
            header = either(layout(header, name=name) for header in forceable(self._format.messages.call))
            call = self._call(tool)
            options.append(
                sequence(header, self._section(self._repeated(call) if self._calls.close else call))
            )
        return either(options)

    def _repeated(self, call: Tag) -> Tag:
        return sequence(call, star(newlines(2), call)) if self.parallel else call

    def _section(self, inside: Tag) -> Tag:
        return sequence(layout(self._calls.section_open), inside, layout(self._calls.section_close))

    def _call(self, tool: Tool) -> Tag:
        calls = self._calls
        try:
            in_json = calls.body == "object" and not self._format.messages
            if not tool.name or (not in_json and _UNSPELLABLE.search(tool.name)):
                raise SchemaError("this model's call syntax cannot spell its name")
            body = self._arguments(tool)
        except (SchemaError, TypeError, ValueError) as error:
            raise SchemaError(f"the tool {tool.name!r} cannot be enforced: {error}") from None
        if calls.body == "object":
            name, space = json.dumps(tool.name, ensure_ascii=False), optional(" ")
            body = sequence(
                '{"name":', space, name, ",", space, f'"{calls.arguments_key}":', space, body, "}"
            )
        holes: dict[str, Tag | str] = {
            "name": escaped_name(tool.name, self._format.arguments),
            "index": regex("[0-9]{1,6}"),
        }
        random = regex(f"[a-zA-Z0-9]{{{calls.id_length}}}")
        id = sequence(*(random if part == "{random}" else layout(part, **holes) for part in _parts(calls.id)))
        head = either(layout(head, id=id, **holes) for head in forceable(calls.open) or [""])
        return sequence(head, body, layout("".join(calls.close[:1])))

    def _arguments(self, tool: Tool) -> Tag:
        """Where the model chooses freely, only a strict tool is held to its schema."""
        elements, enforced = self._format.arguments, self._forced or tool.strict
        schema = tool.parameters or _NO_PARAMETERS
        in_json = schema if enforced else ANY_OBJECT
        if not elements:
            return json_arguments(self._calls, in_json)
        tagged = tagged_arguments(self._calls, elements, schema) if enforced else any_elements(elements)
        if not elements.json_open:
            return tagged
        whole = sequence(elements.json_open, json_arguments(self._calls, in_json), elements.json_close)
        return either([tagged, whole])


def _parts(id_shape: str) -> list[str]:
    return re.split(r"(\{random\})", id_shape)
