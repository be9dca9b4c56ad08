"""Runs a capture through today's parser, and says what came out differently."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from thinkrelay.diagnostics.capture import Capture
from thinkrelay.parsers import Call, Collected, Decision, Event, collect

_CONTEXT, _EXCERPT = 24, 88  # An excerpt shows so many characters before a difference, and in all.


@dataclass(frozen=True, slots=True)
class Change:
    field: str
    then: object
    now: object

    def excerpts(self) -> tuple[str, str]:
        """Both values as JSON, around the place where they first differ."""
        then, now = (json.dumps(value, ensure_ascii=False) for value in (self.then, self.now))
        differences = (at for at, (old, new) in enumerate(zip_longest(then, now)) if old != new)
        start = max(next(differences, 0) - _CONTEXT, 0)

        def excerpt(text: str) -> str:
            return "…" * (start > 0) + text[start : start + _EXCERPT] + "…" * (len(text) > start + _EXCERPT)

        return excerpt(then), excerpt(now)


@dataclass(frozen=True, slots=True)
class Replay:
    today: Capture  # It has today's answer and decisions.
    changes: list[Change]  # A client would see these.
    decision_change: Change | None  # This is the first that differs.

    def regression_case(self) -> Capture:
        """It expects today's result, and holds nothing of the request that parsing does not need."""
        dropped: dict[str, object] = dict.fromkeys(["model", "checkpoint", "prompt_tail"], "")
        dropped |= dict.fromkeys(["request", "body", "prompt"])
        return self.today.model_copy(update=dropped)


def replay(capture: Capture) -> Replay:
    answer, decisions = parse_again(capture)
    # An id that differs between two runs is drawn at random, so it cannot have changed.
    second = parse_again(capture)[0].calls if answer.calls else []
    for call, again, returned in zip(answer.calls, second, capture.returned.calls, strict=False):
        if call.id != again.id:
            call.id = returned.id
    suspicious = capture.suspicions(decisions, answer)
    today = capture.model_copy(update={"returned": answer, "decisions": decisions, "suspicious": suspicious})
    changes = list(answer_changes(capture.returned, answer))
    return Replay(today, changes, next(_decision_changes(capture.decisions, decisions), None))


def parse_again(capture: Capture) -> tuple[Collected, list[Decision]]:
    """Parse in the chunks in which the tokens first came."""
    state, ids = capture.new_parser()
    events: list[Event] = []
    for start, end in pairwise([0, *capture.chunk_ends, len(ids)]):
        events += state.feed_with(ids[start:end], capture.closings)
    if capture.cut is not None:
        events += state.finish(capture.cut)
    answer = collect(events)
    if not capture.include_reasoning:
        answer.reasoning = ""
    return answer, state.decisions


def answer_changes(then: Collected, now: Collected) -> Iterator[Change]:
    yield from _differing(then, now, "reasoning", "content")
    for index, (old, new) in enumerate(zip_longest(then.calls, now.calls)):
        if old and new:
            yield from _differing(old, new, "id", "name", "arguments", "complete", within=f"calls[{index}].")
        else:
            yield Change(f"calls[{index}]", _call_text(old), _call_text(new))
    yield from _differing(then, now, "finish_reason", "stop_string")


def _differing(then: object, now: object, *fields: str, within: str = "") -> Iterator[Change]:
    for field in fields:
        if getattr(then, field) != getattr(now, field):
            yield Change(within + field, getattr(then, field), getattr(now, field))


def _call_text(call: Call | None) -> str | None:
    return None if call is None else f"{call.name}({call.arguments})"


def _decision_changes(then: list[Decision], now: list[Decision]) -> Iterator[Change]:
    def described(decisions: list[Decision]) -> Iterator[str]:
        return (f"{one.rule} at token {one.position}" for one in decisions)

    for index, (old, new) in enumerate(zip_longest(described(then), described(now))):
        if old != new:
            yield Change(f"decisions[{index}]", old, new)
