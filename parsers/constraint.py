"""Constraints: what a request demands, as xgrammar structural tags in the model's own syntax."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache

from thinkrelay.parsers.format import Calls, Format, Messages
from thinkrelay.parsers.grammar import tags
from thinkrelay.parsers.grammar.json_schema import for_xgrammar
from thinkrelay.parsers.grammar.tags import EMPTY, Tag, either, layout, newlines, optional, sequence, star
from thinkrelay.parsers.patterns import literals
from thinkrelay.parsers.prefill import ReasoningPrefill, Thinking
from thinkrelay.parsers.schema import SchemaError
from thinkrelay.parsers.spec import OutputSpec, Schema, Tool
from thinkrelay.parsers.syntaxes import SYNTAXES

_NO_PARAMETERS: Schema = {"type": "object", "properties": {}, "additionalProperties": False}
_UNSPELLABLE = re.compile(r'[\s<>"\[{`\x00-\x1f]|.{200}')
_BLANK = tags.regex(r"[ \n]{0,4}")
_LARGEST_CACHED = 64_000  # Tools and schemas of more characters than this are not cached.


@dataclass(frozen=True, slots=True)
class Constraint:
    whole: str  # This holds from the first generated token.
    after_thought: str  # This holds after the thought's closer, and is empty if none is expected.


class ConstraintError(ValueError):
    def __init__(self, message: str, field: str) -> None:
        super().__init__(message)
        self.field = field


class CallGrammar:
    """The markup around calls, whose bodies their syntax supplies."""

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
            header = either(
                layout(header, name=name) for header in tags.forceable(self._format.messages.call)
            )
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
        format, calls, syntax = self._format, self._calls, SYNTAXES[self._calls.body]
        # Where the model chooses freely, only a strict tool is held to its schema.
        schema = (tool.parameters or _NO_PARAMETERS) if self._forced or tool.strict else None
        try:
            in_markup = syntax.names_in_head or format.messages
            if not tool.name or (in_markup and _UNSPELLABLE.search(tool.name)):
                raise SchemaError("this model's call syntax cannot spell its name")
            body = syntax.grammar(format, calls, tool.name, schema)
        except (SchemaError, TypeError, ValueError) as error:
            raise SchemaError(f"the tool {tool.name!r} cannot be enforced: {error}") from None
        index = tags.regex("[0-9]{1,6}")
        holes: dict[str, Tag | str] = {"name": syntax.spelled(format, tool.name), "index": index}
        random = tags.regex(f"[a-zA-Z0-9]{{{calls.id_length}}}")
        parts = re.split(r"(\{random\})", calls.id)
        id = sequence(*(random if part == "{random}" else layout(part, **holes) for part in parts))
        head = either(layout(head, id=id, **holes) for head in tags.forceable(calls.open) or [""])
        return sequence(head, body, layout("".join(calls.close[:1])))


def build_constraint(format: Format, prefill: ReasoningPrefill, spec: OutputSpec) -> Constraint | None:
    if not spec.constrained:
        return None
    tools = [(tool.name, tool.parameters, None, tool.strict) for tool in spec.callable_tools]
    try:
        demand = json.dumps(
            [tools, spec.tool_choice, spec.named_tool, spec.parallel_calls, spec.response_schema]
        )
        build = _build if len(demand) <= _LARGEST_CACHED else _build.__wrapped__
        return build(format, Thinking(prefill.tail), prefill.expects_reasoning, prefill.newlines, demand)
    except RecursionError:
        field = "response_format" if spec.response_schema is not None else "tools"
        raise ConstraintError("the schema nests too deeply", field) from None


@lru_cache(maxsize=64)
def _build(format: Format, tail: Thinking, expects: bool, newlines_due: int, demand: str) -> Constraint:
    tools, *rest = json.loads(demand)
    spec = OutputSpec(tuple(Tool(*tool) for tool in tools), *rest)
    if (spec.tools and not format.calls) or (spec.tool_choice == "required" and not spec.tools):
        why = "this model has no known call syntax" if spec.tools else "no offered tool can be called"
        raise ConstraintError(why, "tools")
    calls = CallGrammar(format, format.calls, spec) if format.calls and spec.tools else None
    expects = expects and bool(format.thought_closer)
    try:
        if format.messages:
            whole, after = _message_run(format, format.messages, tail, expects, spec, calls)
        else:
            whole, after = _flat_turn(format, tail, expects, newlines_due, spec, calls)
    except SchemaError as error:
        raise ConstraintError(str(error), "tools") from None
    return Constraint(tags.to_json(whole), tags.to_json(after) if expects else "")


def _json_answer(spec: OutputSpec) -> Tag:
    if spec.response_schema is None or spec.tool_choice == "required":
        return EMPTY
    try:
        return tags.json_of(for_xgrammar(spec.response_schema))
    except (SchemaError, TypeError) as error:
        raise ConstraintError(f"the schema cannot be enforced: {error}", "response_format") from None


def _flat_turn(
    format: Format,
    tail: Thinking,
    expects: bool,
    newlines_due: int,
    spec: OutputSpec,
    calls: CallGrammar | None,
) -> tuple[Tag, Tag]:
    wrapper, thought = format.wrapper, format.thought
    close_text, end = (wrapper.close, optional(wrapper.end)) if wrapper else ("", EMPTY)
    options = [sequence(answer, close_text)] if (answer := _json_answer(spec)) else []
    if calls and format.calls:
        block = calls.block()
        if spec.tool_choice == "required" or answer:
            options.append(sequence(close_text, newlines(len(format.calls.before)), block, newlines(1)))
        else:
            prose = tags.any_text([*calls.triggers(), *([wrapper.close, wrapper.end] if wrapper else [])])
            more = star if calls.parallel else optional
            options.append(sequence(prose, close_text, more(block, EMPTY if wrapper else prose)))
    body = sequence(either(options), end)
    open_text = wrapper.open if wrapper else ""
    if not (thought and expects):
        return sequence(EMPTY if tail is Thinking.CLOSED else open_text, newlines(newlines_due), body), EMPTY
    after = sequence(_BLANK, open_text, body)
    rest = sequence(tags.any_text([thought.close]), thought.close)
    return sequence(rest if tail is Thinking.OPEN else optional(_BLANK, thought.open, rest), after), after


def _message_run(
    format: Format, run: Messages, tail: Thinking, expects: bool, spec: OutputSpec, calls: CallGrammar | None
) -> tuple[Tag, Tag]:
    end, then = run.ends[0], run.ends[0] + run.start
    marked = (literals(header)[0] for header in run.marked_headers)
    prose = tags.any_text(dict.fromkeys((run.start, *run.ends, *marked)))
    content_header = either(map(layout, tags.forceable(run.content)))
    answer = _json_answer(spec)
    options = [sequence(content_header, answer)] if answer else []
    called = EMPTY
    if calls:
        call = calls.message()
        if spec.tool_choice == "required" or answer:
            called = sequence(call, star(then, call)) if calls.parallel else call
            # Inkling's template writes an empty text message before its calls.
            options.append(sequence(optional(layout(run.content[0]), then), called))
        else:
            headers = tags.forceable((*run.content, *run.reasoning * expects))
            other = sequence(either(map(layout, headers)), prose)
            later = either([other, call]) if calls.parallel else other
            called = sequence(star(other, then), either([other, sequence(call, star(then, later))]))
            options.append(called)
    messages = sequence(either(options), optional(end))
    if tail is Thinking.CLOSED:  # The prompt ends inside a content message.
        free = not answer and spec.tool_choice != "required"
        going_on = sequence(prose, optional(then, called)) if free else sequence(then, called)
        return sequence(either(filter(None, [answer, called and going_on])), optional(end)), EMPTY
    if not expects:
        return messages, EMPTY
    after = sequence(run.start, messages)
    if tail is Thinking.OPEN:
        return sequence(prose, end, after), after
    return sequence(optional(layout(format.thought_opener), prose, then), messages), after
