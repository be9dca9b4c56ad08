"""Whether a finished choice meets all that its request demanded, with or without a grammar's help."""

import json
from collections.abc import Iterator
from typing import NamedTuple

import regex

from thinkrelay.parsers.events import Collected
from thinkrelay.parsers.spec import OutputSpec, Schema
from thinkrelay.schema.allowance import Allowance, TooCostly
from thinkrelay.schema.check import schema_breach
from thinkrelay.schema.patterns.values import matches
from thinkrelay.schema.reading import SchemaError

UNCHECKED = "unchecked"
_NO_ARGUMENTS: Schema = {"type": "object", "additionalProperties": False}
_decode_json = json.JSONDecoder(parse_constant=int).decode  # `int` refuses NaN.


class Breach(NamedTuple):
    reason: str  # This is a key of `suspicion.REASONS`, or UNCHECKED where the allowance ran out.
    message: str
    constrained: bool = True  # The request's grammar is there to prevent it.
    strict: bool = False  # It concerns a strict tool or a strict response schema.


def breaches(answer: Collected, spec: OutputSpec, allowance: Allowance) -> Iterator[Breach]:
    """Every way in which `answer` falls short. Being cut by the token limit or a stop string is none."""
    ended = answer.finish_reason not in (None, "length") and answer.stop_string is None
    tools, forced = {tool.name: tool for tool in spec.callable_tools}, spec.tool_choice == "required"
    if len(answer.calls) > 1 and (spec.named_tool is not None or not spec.parallel_calls):
        yield Breach("constraint_unmet", f"The model made {len(answer.calls)} calls where one is allowed.")
    for call in answer.calls:
        tool, subject = tools.get(call.name), f"The call of {call.name[:256]!r}"
        if tool is None and spec.constrained:
            yield Breach("constraint_unmet", f"{subject} is not allowed.")
        strict = tool is not None and tool.strict
        if call.complete:
            schema = (tool and tool.parameters) or (_NO_ARGUMENTS if tool and (forced or strict) else None)
            for reason, problem in _faults(call.arguments, schema, "broken_arguments", allowance):
                constrained = spec.constrained if reason == "broken_arguments" else forced or strict
                yield Breach(reason, f"{subject} {problem}.", constrained, strict)
        elif ended and spec.constrained:
            yield Breach("constraint_unmet", f"{subject} is unfinished.", strict=strict)
    if ended and not answer.calls and forced:
        yield Breach("constraint_unmet", "The model made no call.")
    elif ended and not answer.calls and spec.response_schema is not None:
        for reason, problem in _faults(answer.content, spec.response_schema, "constraint_unmet", allowance):
            yield Breach(reason, f"The answer {problem}.", strict=spec.strict_response)
    elif ended and not answer.calls and spec.demands_text and spec.response_tag is None:
        try:
            if not _is_demanded_text(answer.content, spec, allowance):
                yield Breach("constraint_unmet", "The answer is not the text that was asked for.")
        except (TooCostly, SchemaError, RecursionError, regex.error):
            allowance.gave_up = True
            yield Breach(UNCHECKED, "The answer cannot be checked against its regular expression.")


def _is_demanded_text(text: str, spec: OutputSpec, allowance: Allowance) -> bool:
    if spec.response_regex is None:
        return text in spec.response_choices
    return matches(f"^(?s:{spec.response_regex})$", text, allowance)


def is_json(text: str) -> bool:
    try:
        _decode_json(text)
    except (ValueError, RecursionError):
        return False
    return True


def _faults(text: str, schema: Schema | None, if_broken: str, allowance: Allowance) -> list[tuple[str, str]]:
    try:
        value = _decode_json(text)
    except (ValueError, RecursionError):
        return [(if_broken, "is not JSON")]
    try:
        place = schema_breach(value, schema, allowance) if schema else ""
    except TooCostly:
        allowance.gave_up = True
        return [(UNCHECKED, "takes too long to check against its schema")]
    return [("schema_violation", f"breaks its schema: {place}")] if place else []
