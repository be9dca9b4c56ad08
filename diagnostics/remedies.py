"""For each suspicious reason, one sentence that says whose fault it was and what to do."""

from collections.abc import Iterator

from thinkrelay.diagnostics.calls_as_text import call_as_text
from thinkrelay.diagnostics.capture import Capture
from thinkrelay.diagnostics.markers import CALL_MARKER, leftover_marker
from thinkrelay.parsers import (
    FORMATS,
    SUSPICIOUS,
    ChoiceState,
    Collected,
    Format,
    OutputSpec,
    Vocabulary,
    collect,
    reasoning_prefill,
)
from thinkrelay.schema.allowance import Allowance, TooCostly

_FORCE = 'force the call with tool_choice "required"'
_STRICT = 'set "strict": true on the tool'
_RAISE = "raise max_tokens (max_output_tokens in Responses)"
_BUDGET = "set a thinking budget"
_NO_THINKING = 'turn thinking off with "enable_thinking": false'
_AGAIN = "send the request again, and run `thinkrelay probe` if it recurs"
_RECOVERED = (
    "The model strayed from its format and the parser made up for it, so act only if the result is wrong",
    _FORCE,
)
# Each reason has its cause, and then the steps, any of which may mend it.
_REMEDIES: dict[str, tuple[str, ...]] = {
    "thought_never_closed": ("The model stopped while it was thinking", _FORCE, _NO_THINKING),
    "unknown_tool": ("The model called a tool that it was not given", "offer that tool", _FORCE),
    "quoted_call": (
        "The model showed a call in Markdown, which is a fault only if it should have made it",
        _FORCE,
    ),
    "tool_ruled_out": (
        "The model called a tool that the request had ruled out",
        "allow that tool",
        "run `thinkrelay probe` to see whether the engine keeps to grammars",
    ),
    "call_cut": ("The model stopped in the middle of its call, which a grammar makes it finish", _STRICT),
    "broken_arguments": ("The model wrote arguments that are not JSON", _STRICT),
    "value_mismatch": ("The model wrote a value of the wrong type", _STRICT, "widen the tool's schema"),
    "schema_violation": ("The model broke the schema", "make the schema strict", "state its limits in words"),
    "constraint_unmet": ("The model or its engine did not keep to the request's constraint", _AGAIN),
    "empty_answer": ("The model ended its turn without answering", "send the request again", _FORCE),
    "thought_cut": ("The request left too few tokens for the thought", _RAISE, _BUDGET),
    "forced_call_cut": ("The request left too few tokens for the call", _RAISE, _BUDGET),
}
_AROUND_CALL = 4096  # Other formats are tried on so many characters on each side of a call's name.


def remedy(reason: str, capture: Capture, answer: Collected) -> str:
    """`answer` is today's parse of the capture. No step is one that the request has already taken."""
    cause, *steps = _cause_and_steps(reason, capture, answer)
    open_steps = [fitted for step in steps if (fitted := _fitted(step, capture, answer))]
    return f"{cause}: {', or '.join(open_steps) or (_RAISE if capture.cut else _AGAIN)}."


def _cause_and_steps(reason: str, capture: Capture, answer: Collected) -> tuple[str, ...]:
    if reason == "call_as_text":
        return _for_call_as_text(capture, answer.content)
    if reason == "leftover_marker":
        return _for_marker(capture, answer.content)
    if reason in ("call_cut", "broken_arguments", "empty_answer") and capture.cut:
        return "The request left too few tokens for the answer", _RAISE
    if reason == "empty_answer" and answer.stop_string is not None:
        return "One of the request's stop strings matched before any answer", "remove it"
    return _REMEDIES.get(reason, _RECOVERED)


def _fitted(step: str, capture: Capture, answer: Collected) -> str | None:
    """The step as it applies to this request, or None if it does not."""
    spec = capture.spec
    if step == _FORCE:
        return step if spec.callable_tools and spec.tool_choice != "required" else None
    if step == _STRICT:
        called = {call.name for call in answer.calls}
        return step if any(tool.name in called and not tool.strict for tool in spec.tools) else None
    if step == _BUDGET:
        budget = capture.request and capture.request.thinking_budget
        if (budget := capture.thinking_budget if budget is None else budget) is not None:
            return f"lower the thinking budget from {budget} tokens" if budget and answer.reasoning else None
        return step if answer.reasoning else None
    return step


def _for_call_as_text(capture: Capture, content: str) -> tuple[str, ...]:
    if capture.spec.tool_choice == "none":
        return "The request forbade calls, and the model wrote one anyway", 'set tool_choice to "auto"'
    best = min(_readings(content, capture.spec), default=None, key=lambda reading: reading[0])
    if best and best[1].calls != capture.load_format().calls:
        name = best[1].name
        if not CALL_MARKER.search(content):  # Any model may slip into plain JSON or Python.
            return (
                f"The model left out the markup of format {capture.format}, so this reads as format {name}",
                _FORCE,
                f"try --format {name} only if it never writes that markup",
            )
        return (
            f"This reads as format {name}, not {capture.format}",
            f"serve the model with --format {name} if it always writes so",
            _FORCE,
        )
    if capture.cut:
        return "The request left too few tokens for the call", _RAISE
    return f"The model wrote its call as text that format {capture.format} does not take for one", _FORCE


def _readings(content: str, spec: OutputSpec) -> Iterator[tuple[tuple[int, int], Format]]:
    """The built-in formats that find an offered call, ranked by their recoveries and the text left."""
    try:
        at = call_as_text(content, spec.tools, Allowance(1)) or 0
    except TooCostly:
        return
    start, end = max(at - _AROUND_CALL, 0), at + _AROUND_CALL
    line = max(content.rfind("\n", start, at) + 1, start)
    names, whole = {tool.name for tool in spec.tools}, end >= len(content)
    for format in FORMATS.values():
        text = content[line if format.messages else start : end]  # No text may precede a message's header.
        prefill = reasoning_prefill(format, "", thinks=False)
        state = ChoiceState(format, Vocabulary({}), prefill, OutputSpec(spec.tools))
        read = collect([*state.feed_text(text), *state.finish(cut=not whole)])
        if any(call.name in names and (call.complete or not whole) for call in read.calls):
            yield (sum(one.rule in SUSPICIOUS for one in state.decisions), len(read.content)), format


def _for_marker(capture: Capture, content: str) -> tuple[str, ...]:
    format = capture.load_format()
    marker = leftover_marker(content, format) or ""
    if any(marker in own for own in format.markers):
        if marker in format.thought_opener + format.thought_closer:
            return f"The model wrote {marker} outside a thought", "turn thinking on", "check the template"
        if not capture.spec.callable_tools:
            return (
                f"The model wrote {marker}, but the request allows no call",
                "offer the tools that it needs",
            )
        return f"The model wrote {marker} outside any call", _FORCE
    return (
        f"The model wrote {marker}, which format {format.name} does not have",
        "check the format and the chat template with `thinkrelay check`",
    )
