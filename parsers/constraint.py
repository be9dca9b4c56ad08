"""Constraints: what a request demands, as xgrammar structural tags in the model's own syntax."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

from thinkrelay.parsers.format import Calls, Format, Messages, Wrapper
from thinkrelay.parsers.prefill import ReasoningPrefill, Thinking
from thinkrelay.parsers.scan.patterns import literals
from thinkrelay.parsers.spec import OutputSpec, Schema, Tool
from thinkrelay.parsers.syntaxes import SYNTAXES
from thinkrelay.parsers.syntaxes.base import INDEX, call_id, forceable, layout
from thinkrelay.schema.grammar import tags
from thinkrelay.schema.grammar.automata import Text, within_one_allowance
from thinkrelay.schema.grammar.tags import (
    EMPTY,
    Tag,
    either,
    factored,
    newlines,
    optional,
    sequence,
    spacing,
    star,
)
from thinkrelay.schema.grammar.values import json_answer, outline
from thinkrelay.schema.reading import SchemaError

_NO_PARAMETERS: Schema = {"type": "object", "properties": {}, "additionalProperties": False}
_UNSPELLABLE = re.compile(r'[\s<>"\[{`\x00-\x1f]|.{200}')
_FAULTS = (ValueError, TypeError, AttributeError, ArithmeticError)  # A malformed schema raises one of these.
_LARGEST_CACHED = 64_000  # Tools and schemas of more characters than this are not cached.
_MOST_NAMED = 16  # No more omitted demands are reported.
_DEMANDS = (
    *("tool_choice", "named_tool", "allowed_tools", "parallel_calls"),
    *("response_schema", "response_regex", "response_choices", "response_tag"),
)


@dataclass(frozen=True, slots=True)
class Constraint:
    whole: str  # This holds from the first generated token.
    after_thought: str  # An engine may hold this back until the closer. It is empty unless that must come.
    resumed_answer: str = ""  # This takes over from `whole` after a closer that has come.
    # This is `whole` for a caller that closes thoughts itself: the turn may end in one that the model opened.
    # A model that never learnt to think can stray into a thought, and would otherwise never get out.
    open_ended: str = ""
    omitted: tuple[str, ...] = ()  # The limit on pattern work left these demands out, in whole or in part.


class _Tags(NamedTuple):
    whole: Tag
    answer: Tag = EMPTY
    open_ended: Tag = EMPTY


class ConstraintError(ValueError):
    def __init__(self, message: str, field: str) -> None:
        super().__init__(message)
        self.field = field


class CallGrammar:
    """The markup around calls, whose bodies their syntax supplies."""

    def __init__(self, format: Format, calls: Calls, spec: OutputSpec) -> None:
        self._format, self._calls = format, calls
        self._forced = spec.tool_choice == "required"
        self._offered = spec.tools
        self.tools = spec.callable_tools
        self.parallel = calls.parallel and spec.parallel_calls and spec.named_tool is None

    def triggers(self) -> list[str]:
        """The text that can only begin a call, whether or not its tool may be called."""
        calls, syntax = self._calls, SYNTAXES[self._calls.body]
        if "" not in calls.open or (calls.openers and syntax.is_listed(calls)):
            return list(calls.openers)
        beginnings = (text for tool in self._offered for text in syntax.beginnings(calls, tool.name))
        return [*calls.openers, *dict.fromkeys(beginnings)]

    def block(self) -> Tag:
        """The calls of a flat turn."""
        call = factored(map(self._call, self.tools))
        if self._calls.section_per_call:
            return self._repeated(self._section(call))
        return self._section(self._repeated(call))

    def message(self) -> Tag:
        """One message of calls, with its header."""
        assert self._format.messages
        headers = forceable(self._format.messages.call)
        unaddressed = [layout(header) for header in headers if "{name}" not in header]
        options = [sequence(either(unaddressed), self.block())] if unaddressed else []
        addressed = [header for header in headers if "{name}" in header]
        for tool in self.tools if addressed else ():
            header = either(layout(header, name=self._calls.name_prefix + tool.name) for header in addressed)
            call = self._call(tool)
            options.append(
                sequence(header, self._section(self._repeated(call) if self._calls.close else call))
            )
        return either(options)

    def _repeated(self, call: Tag) -> Tag:
        between = self._calls.between
        gap = spacing(between, len(between) + 1) if between else newlines(2)
        separator = sequence(gap, between.strip(), gap) if between.strip() else gap
        return sequence(call, star(separator, call)) if self.parallel else call

    def _section(self, inside: Tag) -> Tag:
        calls = self._calls
        opener, closer = map(layout, calls.section_markers)
        if not calls.bracketed:
            return sequence(opener, inside, closer)
        indent = max(len(calls.section_open.rpartition("[")[2]), len(calls.section_close.partition("]")[0]))
        gap = spacing(" ", indent + 2)
        # The bracket ends the calls, so a model may stop there, as it must if the closer is an end token.
        return sequence(opener, opener and optional(" "), "[", gap, inside, gap, "]", optional(closer))

    def _body(self, tool: Tool) -> Tag:
        grammar = partial(SYNTAXES[self._calls.body].grammar, self._format, self._calls, tool.name)
        schema = tool.parameters or _NO_PARAMETERS
        if tool.strict:
            return grammar(schema)
        # An ordinary tool is held to as much of its schema as a grammar can be written from.
        if self._forced:
            with suppress(*_FAULTS, RecursionError):
                return grammar(schema)
            with suppress(*_FAULTS, RecursionError):
                return grammar(outline(schema))
        return grammar(None)

    def _call(self, tool: Tool) -> Tag:
        format, calls, syntax = self._format, self._calls, SYNTAXES[self._calls.body]
        try:
            in_markup = syntax.names_in_head or format.messages
            if not tool.name or (in_markup and _UNSPELLABLE.search(tool.name)):
                raise SchemaError("this model's call syntax cannot spell its name")
            body = self._body(tool)
        except _FAULTS as error:
            raise SchemaError(f"the tool {tool.name!r} cannot be enforced: {error}") from None
        name = syntax.spelled(format, tool.name)
        holes: dict[str, Tag | str] = {"name": name, "id": call_id(calls, name), "index": INDEX}
        head = factored(layout(head, **holes) for head in forceable(calls.open) or [""])
        return sequence(head, body, layout("".join(calls.close[:1])))


def build_constraint(format: Format, prefill: ReasoningPrefill, spec: OutputSpec) -> Constraint | None:
    if not spec.constrained:
        return None
    format = format.under(prefill.marker)
    callable_names = {tool.name for tool in spec.callable_tools}
    tools = [
        (tool.name, tool.parameters, None, tool.strict) if tool.name in callable_names else (tool.name,)
        for tool in spec.tools
    ]
    try:
        demand = json.dumps([tools, {name: getattr(spec, name) for name in _DEMANDS}])
        build = _build if len(demand) <= _LARGEST_CACHED else _build.__wrapped__
        return build(format, Thinking(prefill.tail), prefill.expects_reasoning, prefill.newlines, demand)
    except RecursionError:
        field = "response_format" if spec.response_schema is not None else "tools"
        raise ConstraintError("the schema nests too deeply", field) from None


@lru_cache(maxsize=64)
def _build(format: Format, tail: Thinking, expects: bool, newlines_due: int, demand: str) -> Constraint:
    tools, rest = json.loads(demand)
    spec = OutputSpec(tuple(Tool(*tool) for tool in tools), **rest)
    may_call = bool(spec.callable_tools)
    if (may_call and not format.calls) or (spec.tool_choice == "required" and not may_call):
        why = "this model has no known call syntax" if may_call else "no offered tool can be called"
        raise ConstraintError(why, "tools")
    calls = CallGrammar(format, format.calls, spec) if format.calls and may_call else None
    expects = expects and bool(format.thought_closer)
    if format.messages:
        write = partial(_message_run, format, format.messages, tail, expects, spec, calls)
    else:
        write = partial(_flat_turn, format, tail, expects, newlines_due, spec, calls)
    try:
        turn, omitted = within_one_allowance(write)
    except SchemaError as error:
        raise ConstraintError(str(error), "tools") from None
    answer, open_ended = (tags.to_json(tag) if tag else "" for tag in (turn.answer, turn.open_ended))
    # A model that skips its thought writes no closer, and would escape a grammar that waits for one.
    closer_must_come = tail is Thinking.OPEN and not (format.thought and format.thought.also_close)
    after_thought = answer if closer_must_come else ""
    named = tuple(map(_described, omitted[:_MOST_NAMED]))
    return Constraint(tags.to_json(turn.whole), after_thought, answer, open_ended, named)


def _described(text: Text) -> str:
    parts = [f"pattern {pattern[:200]}" for pattern in text.patterns]
    parts += [f"minLength {text.least}"] * (text.least > 1) + [f"maxLength {text.most}"] * bool(text.most)
    return ", ".join(parts + ["no declared key again"] * bool(text.other_than))


def _demanded_answer(spec: OutputSpec) -> Tag:
    if spec.response_tag is not None and spec.callable_tools:  # Our own calls would be a way around it.
        raise ConstraintError(
            "a grammar or a structural tag describes the whole answer, so no tool may be callable beside it: "
            'use `strict` tools in its place, or a `tool_choice` of "none"',
            "response_format",
        )
    if spec.tool_choice == "required":
        return EMPTY
    if spec.response_regex is not None:
        return tags.regex(spec.response_regex)
    if spec.response_choices:
        return either(map(tags.text, spec.response_choices))
    try:
        if spec.response_tag is not None:
            return tags.from_caller(spec.response_tag)
        return EMPTY if spec.response_schema is None else json_answer(spec.response_schema)
    except _FAULTS as error:
        raise ConstraintError(f"the schema cannot be enforced: {error}", "response_format") from None


def _flat_turn(
    format: Format,
    tail: Thinking,
    expects: bool,
    newlines_due: int,
    spec: OutputSpec,
    calls: CallGrammar | None,
) -> _Tags:
    thought = format.thought
    opener, body = _answer(format, spec, calls)
    after_closer = thought.after if thought else ""
    if not (thought and expects):
        in_prompt = tail is Thinking.CLOSED and format.wrapper and format.wrapper.end
        return _Tags(sequence(spacing(after_closer, newlines_due), EMPTY if in_prompt else opener, body))
    blank = tags.regex(rf"[ \n]{{0,{max(4, len(after_closer))}}}")
    # Any blank but the format's own would become part of an answer that has to be exact.
    after = sequence(after_closer if spec.demands_text else blank, opener, body)
    without_thought = sequence(opener, body) if spec.demands_text else after
    closer = either(map(sequence, thought.closers))
    if not (calls and thought.ended_by_calls):
        reasoning = tags.any_text(thought.closers)
        if tail is Thinking.OPEN:
            return _Tags(sequence(reasoning, closer, after), after)
        whole, open_ended = (
            either([sequence(blank, thought.open, reasoning, ending(closer, after)), without_thought])
            for ending in (sequence, optional)
        )
        return _Tags(whole, after, open_ended)
    # No engine can hold this grammar back until the thought's closer, which may never come.
    reasoning = tags.any_text([*thought.closers, *calls.triggers()])
    rest = sequence(reasoning, either([sequence(closer, after), calls.block()]))
    opening = sequence(blank, thought.open, rest)
    return _Tags(rest if tail is Thinking.OPEN else either([opening, without_thought]))


def _answer(format: Format, spec: OutputSpec, calls: CallGrammar | None) -> tuple[Tag, Tag]:
    """The opener of a flat turn's answer, and all that follows it."""
    wrapper = format.wrapper or Wrapper()
    if wrapper.end:
        opener, closer, end = sequence(wrapper.open), sequence(wrapper.close), optional(wrapper.end)
    else:  # Calls may stand inside these markers, after them or in their place.
        spell = sequence if spec.demands_text else layout  # A spare newline would be part of the answer.
        opener = sequence(optional(spell(wrapper.open)), optional(wrapper.prefix))
        closer, end = optional(spell(wrapper.close)), EMPTY
    options = [sequence(answer, closer)] if (answer := _demanded_answer(spec)) else []
    if calls and format.calls:
        block, more = calls.block(), star if calls.parallel else optional
        if spec.tool_choice == "required" or answer:
            late_closer = EMPTY if wrapper.end else closer
            options.append(sequence(closer, spacing(format.calls.before), block, newlines(1), late_closer))
        elif wrapper.end:
            options.append(
                sequence(tags.any_text([*calls.triggers(), wrapper.close, wrapper.end]), closer, more(block))
            )
        else:
            prose = tags.any_text(calls.triggers())
            if format.calls.section_open and not format.calls.section_close:  # The turn's end closes it.
                return EMPTY, sequence(prose, optional(block, newlines(1)))
            return EMPTY, sequence(prose, more(block, prose))
    return opener, sequence(either(options), end)


def _message_run(
    format: Format, run: Messages, tail: Thinking, expects: bool, spec: OutputSpec, calls: CallGrammar | None
) -> _Tags:
    end, then = run.ends[0], run.ends[0] + run.start
    marked = (literals(header)[0] for header in run.marked_headers)
    prose = tags.any_text(dict.fromkeys((run.start, *run.ends, *marked)))
    content_header = either(map(layout, forceable(run.content)))
    answer = _demanded_answer(spec)
    options = [sequence(content_header, answer)] if answer else []
    called = EMPTY
    if calls:
        call = calls.message()
        if spec.tool_choice == "required" or answer:
            called = sequence(call, star(then, call)) if calls.parallel else call
            # Inkling's template writes an empty text message before its calls.
            options.append(sequence(optional(layout(run.content[0]), then), called))
        else:
            headers = forceable((*run.content, *run.reasoning * expects))
            other = sequence(either(map(layout, headers)), prose)
            later = either([other, call]) if calls.parallel else other
            called = sequence(star(other, then), either([other, sequence(call, star(then, later))]))
            options.append(called)
    messages = sequence(either(options), optional(end))
    if tail is Thinking.CLOSED:  # The prompt ends inside a content message.
        free = not answer and spec.tool_choice != "required"
        going_on = sequence(prose, optional(then, called)) if free else sequence(then, called)
        return _Tags(sequence(either(filter(None, [answer, called and going_on])), optional(end)))
    first = run.start if run.model_writes_start else ""
    if not expects:
        return _Tags(sequence(first, messages))
    after = sequence(run.start, messages)
    if tail is Thinking.OPEN:
        return _Tags(sequence(prose, end, after), after)
    return _Tags(sequence(first, optional(layout(format.thought_opener), prose, then), messages), after)
