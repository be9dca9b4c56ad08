"""What each part of an output became, with every decision at its place."""

import codecs
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

from thinkrelay.diagnostics.annotation_parts import Part, Parts
from thinkrelay.diagnostics.cache_misses import CacheNote, cache_note
from thinkrelay.diagnostics.capture import Capture, piece_bytes
from thinkrelay.diagnostics.remedies import remedy
from thinkrelay.diagnostics.suspicion import REASONS
from thinkrelay.parsers import RULES, SUSPICIOUS, Collected, Decision, Event, collect

VERSION = 1


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    spans: list[tuple[Part, str]]  # A character of several tokens shows only in its last one.


@dataclass(frozen=True, slots=True, kw_only=True)
class PlacedDecision(Decision):
    why: str
    suspicious: bool
    tokens_read: int  # It stands after this many tokens.


@dataclass(frozen=True, slots=True)
class Annotation:
    capture: Capture
    tokens: list[Token]
    decisions: list[PlacedDecision]
    answer: Collected
    suspicious: dict[str, str]  # Each reason maps to its sentence.
    remedies: dict[str, str]  # Each reason maps to whose fault it was and what to do.
    cache: CacheNote | None

    def to_json(self) -> dict[str, Any]:
        # pydantic's JSON mode fails on a lone surrogate in a key and on deep nesting, as in a schema.
        given = {
            "model",
            "checkpoint",
            "format",
            "prompt_tail",
            "prefill",
            "spec",
            "returned",
            "body",
            "prompt",
        }
        return {
            "version": VERSION,
            **self.capture.model_dump(mode="json", include={"request"}),
            **finite(self.capture.model_dump(include=given)),
            "answer": asdict(self.answer),
            "suspicious": self.suspicious,
            "remedies": self.remedies,
            "cache": self.cache and asdict(self.cache),
            "decisions": [asdict(decision) for decision in self.decisions],
            "tokens": [{"id": token.id, "spans": token.spans} for token in self.tokens],
        }


def finite(value: object) -> Any:
    """Python's JSON has NaN and Infinity, and a browser's or jq's has not."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def annotate(capture: Capture) -> Annotation:
    """Runs today's parser over the capture, one token at a time."""
    state, ids = capture.new_parser()
    texts = list(_texts(capture))
    ends = {id: text for id, text in capture.tokens if id in capture.end_ids}  # The parser skips these.
    parts = Parts("".join(texts), capture.load_format().markers)
    from_the_prompt = len(state.decisions)
    events: list[Event] = []
    for id, text in zip(ids, texts, strict=True):
        known = len(state.decisions)
        events += (caused := state.feed_with([id], capture.closings))
        if caused or not state.finished:
            parts.read(len(text), caused, any(one.before != one.after for one in state.decisions[known:]))
    if capture.cut is not None:
        events += (released := state.finish(capture.cut))
        parts.read(0, released, moved=False)
    answer = collect(events)

    labels = iter(parts.finish(answer))
    tokens = [
        Token(id, [("framing", str(ends[id]))] if id in ends else _spans(text, labels))
        for (id, _), text in zip(capture.tokens, texts, strict=True)
    ]
    decisions = [
        PlacedDecision(
            *(one.rule, one.position, one.before, one.after, one.detail),
            why=RULES[one.rule],
            suspicious=one.rule in SUSPICIOUS,
            tokens_read=0 if index < from_the_prompt else min(one.position + 1, len(tokens)),
        )
        for index, one in enumerate(state.decisions)
    ]
    reasons = capture.suspicions(state.decisions, answer)
    suspicious = {reason: REASONS[reason] for reason in reasons}
    remedies = {reason: remedy(reason, capture, answer) for reason in reasons}
    return Annotation(capture, tokens, decisions, answer, suspicious, remedies, cache_note(capture.request))


def _texts(capture: Capture) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    last = max((at for at, (id, _) in enumerate(capture.tokens) if id not in capture.end_ids), default=-1)
    for at, (id, piece) in enumerate(capture.tokens):
        yield "" if id in capture.end_ids else decoder.decode(piece_bytes(piece), at == last)


def _spans(text: str, labels: Iterator[Part]) -> list[tuple[Part, str]]:
    runs = groupby(zip(text, labels, strict=False), key=lambda pair: pair[1])
    return [(part, "".join(character for character, _ in run)) for part, run in runs]
