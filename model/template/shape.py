"""How one template wants its input. The rest of the router knows one shape, and this converts from it.

In that shape content is a string, an image is a mark in it, a thought is a field, and the tools are the
variable `tools`.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from thinkrelay.model.template.renderer import Json, Verbatim
from thinkrelay.model.tokenize.control_tokens import private_mark

THOUGHT_FIELD = "reasoning_content"  # where a thought stands until it becomes a part or inline text
COMMAND = "thinking_command"  # a variable whose text, such as /no_think, goes into the first message
RESPONSE_FORMAT = "response_format"
IMAGE = private_mark()  # stands where an image does, after the image's number
_NUMBER_DIGITS = 8


@dataclass(frozen=True)
class ThoughtPart:
    """A thought as one of the content's parts."""

    type: str
    key: str
    text_type: str = "text"
    container: str = ""  # the key of the mapping that holds the parts, if they are not the content itself


@dataclass(frozen=True)
class Shape:
    parts: bool = False  # all content is a list of parts
    empty_content: Literal["text", "none", "parts", "absent"] = "text"  # of a message that only calls
    result: Literal["text", "list", "parts", "verbatim"] = "text"
    results_named: bool = False  # it refuses a result that does not name its tool
    tools_always_list: bool = False  # it loops over `tools` without asking whether there are any
    tools_variable: str = "tools"
    tools_field: str = ""  # of the system message
    tools_as_text: bool = False
    tools_unwrapped: bool = False  # each tool is its function's own mapping
    tools_need_system: bool = False
    command_needs_system: bool = False
    schema_in_system: bool = False  # `response_format` is a field of the system message
    demanded_field: str = ""  # it refuses an assistant's message that lacks this one, even if it is empty
    thought_part: ThoughtPart | None = None
    inline_thought: tuple[str, str] | None = None  # the markers around a thought inside the content
    image_part: Json | None = None  # set only for conversations with images

    def variables(self, messages: list[Json], tools: list[Json] | None, given: Json) -> Json:
        command = given.get(COMMAND, "")
        schema = given.get(RESPONSE_FORMAT) if self.schema_in_system else None
        if schema or (tools and self.tools_need_system) or (command and self.command_needs_system):
            messages = messages if messages[0]["role"] == "system" else [_EMPTY_SYSTEM, *messages]
        if command:
            first, *rest = messages
            messages = [first | {"content": f"{command} {first['content']}".rstrip()}, *rest]
        if schema:
            messages = [messages[0] | {RESPONSE_FORMAT: schema}, *messages[1:]]
        if self.results_named:
            messages = list(_with_result_names(messages))
        variables: Json = {"tools": [] if tools is None and self.tools_always_list else tools}
        if tools:
            tools = [tool["function"] for tool in tools] if self.tools_unwrapped else tools
            shown = json.dumps(tools, ensure_ascii=False) if self.tools_as_text else tools
            if self.tools_field:
                messages = [messages[0] | {self.tools_field: shown}, *messages[1:]]
            else:
                variables[self.tools_variable] = shown
        return variables | {"messages": list(map(self._message, messages)) if self._converts else messages}

    @cached_property
    def _converts(self) -> bool:
        usual = self.empty_content == self.result == "text" and not self.demanded_field
        return bool(self.parts or self.thought_part or self.inline_thought or self.image_part or not usual)

    def _message(self, message: Json) -> Json:
        message = dict(message)
        text, role = message.get("content", ""), message["role"]
        if self.image_part and IMAGE in text:
            return message | {"content": _with_images(text, self.image_part)}
        if role == "assistant":
            if self.demanded_field:
                message.setdefault(self.demanded_field, "")
            thought = message.pop(THOUGHT_FIELD, "") if self.thought_part or self.inline_thought else ""
            if (part := self.thought_part) and (thought or part.container):
                parts = [{"type": part.type, part.key: thought}] if thought else []
                parts += [{"type": part.text_type, "text": text}] if text else []
                return message | {"content": {part.container: parts} if part.container else parts}
            if thought and self.inline_thought:
                text = message["content"] = thought.join(self.inline_thought) + text
            if not text and self.empty_content == "parts":
                return message | {"content": _as_parts(text)}
            if not text and "tool_calls" in message and self.empty_content != "text":
                message.pop("content", None)
                return message | {"content": None} if self.empty_content == "none" else message
        if role == "tool" and self.result == "verbatim":
            return message | {"content": Verbatim(text)}
        if role == "tool" and self.result != "text":
            return message | {"content": [text] if self.result == "list" else _as_parts(text)}
        return message | {"content": _as_parts(text)} if self.parts else message


_EMPTY_SYSTEM = {"role": "system", "content": ""}


def _with_result_names(messages: list[Json]) -> Iterator[Json]:
    names: dict[str, str] = {}
    for message in messages:
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
        is_result = message["role"] == "tool"
        yield {"name": names.get(message.get("tool_call_id", ""), "")} | message if is_result else message


def _as_parts(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]


def image_mark(number: int) -> str:
    return f"{number:0{_NUMBER_DIGITS}}{IMAGE}"


def image_numbers(messages: list[Json]) -> tuple[int, ...]:
    """The numbers of the marks, in the order in which a template meets them."""
    marked = (text for message in messages for text in message["content"].split(IMAGE)[:-1])
    return tuple(int(text[-_NUMBER_DIGITS:]) for text in marked)


def _with_images(content: str, image: Json) -> list[Json]:
    *marked, last = content.split(IMAGE)
    parts = [part for text in marked for part in (*_as_parts(text[:-_NUMBER_DIGITS]), image)]
    return [part for part in parts + _as_parts(last) if part.get("text") != ""]
