"""What is suspicious about a request's choices, once they have ended."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from thinkrelay.parsers import Call, ChoiceState, Vocabulary, collect
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.transcript import Transcript
from thinkrelay.telemetry.schema_check import Allowance
from thinkrelay.telemetry.suspicion import suspicions

_THOUGHT_EDGE = 32  # tokens that hold a thought's header or closer
_STEP = 512  # tokens read between two looks at the allowance
_NO_TOKENS = Vocabulary({})


@dataclass(frozen=True, slots=True)
class Review:
    suspicions: list[tuple[str, ...]]  # by choice; keys of telemetry.suspicion.REASONS
    thorough: bool  # False if some arguments would have taken too long to check


def review(plan: Plan, transcripts: Sequence[Transcript]) -> Review:
    allowance, tools = Allowance(), plan.prompt.spec.tools
    found = [
        suspicions(transcript.state.decisions, _calls(plan, transcript, allowance), tools, allowance)
        for transcript in transcripts
    ]
    return Review(found, not allowance.gave_up)


def _calls(plan: Plan, transcript: Transcript, allowance: Allowance) -> list[Call]:
    """A stream keeps no text, so its calls are parsed again: from text, which is quicker than from ids."""
    ended = transcript.state
    if not any(decision.rule == "call_ended" for decision in ended.decisions):
        return []
    ids = transcript.ids[: ended.tokens]
    del ids[_THOUGHT_EDGE : max((ended.thought_end or 0) - _THOUGHT_EDGE, 0)]
    state, events = ChoiceState(plan.format, _NO_TOKENS, plan.prompt.prefill, plan.prompt.spec), []
    for text in codecs.iterdecode(_pieces(plan.model.vocabulary, ids), "utf-8", "replace"):
        if allowance.spent:
            allowance.gave_up = True
            return []
        events += state.feed_text(text)
    events += state.finish(cut=transcript.finish_reason in ("length", None))
    if _names(state) != _names(ended):  # a marker that was spelled in pieces reads differently as text
        allowance.gave_up = True
        return []
    return collect(events).calls


def _pieces(vocabulary: Vocabulary, ids: Sequence[int]) -> Iterator[bytes]:
    known = vocabulary.texts.get
    for start in range(0, len(ids), _STEP):
        step = [id for id in ids[start : start + _STEP] if id not in vocabulary.end_ids]
        yield b"".join([text.encode() if (text := known(id)) else vocabulary.token_bytes(id) for id in step])


def _names(state: ChoiceState) -> list[str]:
    return [decision.detail for decision in state.decisions if decision.rule == "call_started"]
