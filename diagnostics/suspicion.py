"""What is suspicious about a finished choice. Counters, spans and captures all go by this."""

from collections.abc import Iterator, Sequence

from thinkrelay.diagnostics.calls_as_text import call_as_text
from thinkrelay.diagnostics.markers import leftover_marker
from thinkrelay.parsers import RULES, SUSPICIOUS, Collected, Decision, Format, OutputSpec
from thinkrelay.parsers.demands import UNCHECKED, breaches
from thinkrelay.schema.allowance import Allowance, TooCostly

REASONS: dict[str, str] = {rule: why for rule, why in RULES.items() if rule in SUSPICIOUS} | {
    "schema_violation": "A call's arguments or the answer are JSON, but they break their schema.",
    "call_as_text": "The content holds what looks like a call of an offered tool.",
    "leftover_marker": "The content holds a marker that no sentence or code block quotes.",
    "empty_answer": "The turn ended with neither content nor a call.",
    "thought_cut": "The token limit cut the thought, so no answer came.",
    "forced_call_cut": "The token limit came before the forced call.",
}
_LEFT_AS_TEXT = {"quoted_call", "tool_ruled_out"}  # These already say why the content holds a call's markup.
# A search of the content cannot be interrupted, so its cost is declared first.
_CHARACTER_SECONDS, _TAG_SECONDS = 4e-8, 5e-7


def suspicions(
    decisions: Sequence[Decision],
    answer: Collected,
    spec: OutputSpec,
    allowance: Allowance | None = None,
    format: Format | None = None,
) -> tuple[str, ...]:
    """Keys of `REASONS`, each once. Choices that end together should share one `allowance`.

    A raw prompt's answer has no `format`: it is whatever text comes next, so it cannot have lost a call.
    """
    allowance = allowance or Allowance()
    found = [decision.rule for decision in decisions if decision.rule in SUSPICIOUS]
    if format:
        found += _missing(decisions, answer, spec)
        if not _LEFT_AS_TEXT.intersection(found):
            found += _misplaced(answer.content, spec, format, allowance)
    found += [breach.reason for breach in breaches(answer, spec, allowance)]
    return tuple(reason for reason in dict.fromkeys(found) if reason != UNCHECKED)


def _missing(decisions: Sequence[Decision], answer: Collected, spec: OutputSpec) -> Iterator[str]:
    if answer.calls:
        return
    empty = not answer.content.strip()
    if answer.finish_reason == "length" and spec.tool_choice == "required":
        yield "forced_call_cut"
    elif answer.finish_reason == "length" and empty:
        thought = answer.reasoning or any(decision.after == "reasoning" for decision in decisions)
        yield "thought_cut" if thought else "empty_answer"
    elif answer.finish_reason == "stop" and empty and not spec.demands_text:
        explained = any(decision.rule == "thought_never_closed" for decision in decisions)
        yield from () if explained else ["empty_answer"]


def _misplaced(content: str, spec: OutputSpec, format: Format, allowance: Allowance) -> Iterator[str]:
    if not content or spec.response_schema is not None or spec.demands_text:  # It was asked for as it is.
        return
    try:
        allowance.require(len(content) * _CHARACTER_SECONDS + content.count("<") * _TAG_SECONDS)
        if call_as_text(content, spec.tools, allowance) is not None:
            yield "call_as_text"
        elif leftover_marker(content, format):
            yield "leftover_marker"
    except TooCostly:
        allowance.gave_up = True
