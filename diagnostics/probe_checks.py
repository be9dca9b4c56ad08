"""What the probe holds a reply to. A check yields a sentence for each thing that it finds."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from thinkrelay.diagnostics.calls_as_text import call_as_text
from thinkrelay.diagnostics.markers import ANY_MARKER
from thinkrelay.diagnostics.probe_reply import Reply
from thinkrelay.diagnostics.probe_scenarios import Scenario
from thinkrelay.parsers import FORMATS
from thinkrelay.schema.allowance import Allowance, TooCostly
from thinkrelay.schema.check import schema_breach


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    problem: str
    level: Literal["fail", "warn"] = "fail"  # A warning is for what the model was free to do.


_THOUGHT_MARKERS = {m for f in FORMATS.values() if f.thought for m in (f.thought.open, f.thought.close)}


def _stream_ending(scenario: Scenario, reply: Reply) -> Iterator[Finding]:
    for fault in dict.fromkeys(reply.stream_faults):
        yield Finding("stream_ending", fault)


def _finish_reason(scenario: Scenario, reply: Reply) -> Iterator[Finding]:
    allowed = ["tool_calls"] if reply.calls else ["stop"]
    if reply.calls and scenario.tool_choice == "named":
        allowed.append("stop")  # OpenAI's own service says so.
    if not reply.finish_reasons:
        yield Finding("finish_reason", "there is none")
    elif reply.cut:
        yield Finding("finish_reason", "the token limit cut the answer: raise --max-tokens")
    elif (reason := reply.finish_reasons[-1]) not in allowed:
        calls = "with" if reply.calls else "without"
        yield Finding("finish_reason", f"it is {reason!r} {calls} a call, and should be {allowed[0]!r}")


def _tool_choice(scenario: Scenario, reply: Reply) -> Iterator[Finding]:
    asked, names = scenario.tool_choice, [call.name for call in reply.calls.values()]
    if asked == "none" and names:
        yield Finding("tool_choice", f"{names[0]!r} was called, though no call was allowed")
    elif asked == "named" and (others := [name for name in names if name != scenario.named_tool]):
        yield Finding("tool_choice", f"{others[0]!r} was called in place of {scenario.named_tool!r}")
    elif asked != "none" and not names and not reply.cut:
        if asked == "auto":
            yield Finding("tool_choice", "the model chose not to call, so no call was checked", "warn")
        else:
            yield Finding("tool_choice", "the forced call never came")


def _calls(scenario: Scenario, reply: Reply) -> Iterator[Finding]:
    ids = [call.id for call in reply.calls.values()]
    if "" in ids or len(set(ids)) < len(ids):
        yield Finding("calls", "each call needs an id of its own")
    if sorted(reply.calls) != list(range(len(ids))):
        yield Finding("calls", "the calls' indexes do not count from 0")
    for call in reply.calls.values():
        if all(call.name != tool.name for tool in scenario.tools):
            yield Finding("calls", f"{call.name!r} is not an offered tool")


def _arguments(scenario: Scenario, reply: Reply) -> Iterator[Finding]:
    schemas = {tool.name: tool.parameters for tool in scenario.tools}
    for call in () if reply.cut else reply.calls.values():
        try:
            if place := schema_breach(json.loads(call.arguments), schemas.get(call.name) or {}, Allowance(1)):
                problem = f"those of {call.name!r} break its schema: {place}, in {call.arguments[:200]!r}"
                excused = _is_models_slip(scenario, call.name, place, call.arguments)
                yield Finding("arguments", problem, "warn" if excused else "fail")
        except (ValueError, RecursionError):
            yield Finding("arguments", f"those of {call.name!r} are not JSON: {call.arguments!r}")
        except TooCostly:
            yield Finding("arguments", f"those of {call.name!r} take too long to check", "warn")


def _is_models_slip(scenario: Scenario, name: str, place: str, arguments: str) -> bool:
    """No grammar held the model, and there is no lost type or broken character, as a parser would leave."""
    strict = any(tool.strict for tool in scenario.tools if tool.name == name)
    garbled = place.startswith("`type`") or "\ufffd" in str(json.loads(arguments))
    return scenario.tool_choice == "auto" and not (strict or garbled)


def _call_as_text(scenario: Scenario, reply: Reply) -> Iterator[Finding]:
    if scenario.tool_choice == "none" or ANY_MARKER.search(reply.content):  # `_markers` tells of markup.
        return
    with contextlib.suppress(TooCostly):
        if call_as_text(reply.content, scenario.tools, Allowance(1)) is not None:
            yield Finding("call_as_text", "the content holds what looks like a call")


def _markers(scenario: Scenario, reply: Reply) -> Iterator[Finding]:
    if found := ANY_MARKER.findall(reply.content):
        # Where no call is allowed, a call that the model writes anyway can only be text.
        excused = scenario.tool_choice == "none" and _is_call_markup(found)
        problem = (
            f"{found[0]!r} is in the content" + ": the model wrote a call though none was allowed" * excused
        )
        yield Finding("markers", problem, "warn" if excused else "fail")
    # A thought may speak of markers, but it neither begins nor ends with one.
    thought = reply.reasoning.strip()
    for match in ANY_MARKER.finditer(thought):
        if match.start() == 0 or match.end() == len(thought):
            yield Finding("markers", f"{match[0]!r} is in the reasoning")
            break
    for call in reply.calls.values():
        if leaked := ANY_MARKER.search(call.arguments):
            yield Finding("markers", f"{leaked[0]!r} is in a call's arguments")


def _is_call_markup(markers: list[str]) -> bool:
    calls = repr([format.calls for format in FORMATS.values()])
    return markers[0] in calls and _THOUGHT_MARKERS.isdisjoint(markers)


def _thinking(scenario: Scenario, reply: Reply) -> Iterator[Finding]:
    thought = bool(reply.reasoning.strip())
    if scenario.thinking and not thought:
        yield Finding("thinking", "no reasoning came (--thinking off suits a model that never thinks)")
    if scenario.thinking is False and thought:
        yield Finding("thinking", "reasoning came (--thinking on suits a model that always thinks)")


def _answer(scenario: Scenario, reply: Reply) -> Iterator[Finding]:
    if not (reply.content.strip() or reply.calls or reply.cut):
        yield Finding("answer", "there is neither content nor a call")


_CHECKS: list[Callable[[Scenario, Reply], Iterator[Finding]]] = [
    *(_stream_ending, _finish_reason, _tool_choice, _calls),
    *(_arguments, _call_as_text, _markers, _thinking, _answer),
]


def findings(scenario: Scenario, reply: Reply) -> list[Finding]:
    return [finding for check in _CHECKS for finding in check(scenario, reply)]
