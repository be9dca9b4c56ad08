"""What is suspicious about a request's choices, once they have ended."""

from collections.abc import Sequence
from dataclasses import dataclass

from thinkrelay.parsers import Call, collect
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.transcript import Transcript
from thinkrelay.telemetry.schema_check import Allowance
from thinkrelay.telemetry.suspicion import suspicions

REREAD_TOKENS = 8192  # of one request, thoughts aside
_THOUGHT_EDGE = 32  # tokens that hold a thought's header or closer


@dataclass(frozen=True, slots=True)
class Review:
    suspicions: list[tuple[str, ...]]  # by choice; keys of telemetry.suspicion.REASONS
    thorough: bool  # False if some arguments would have taken too long to check


def review(plan: Plan, transcripts: Sequence[Transcript]) -> Review:
    allowance, tokens_left, found = Allowance(), REREAD_TOKENS, []
    for transcript in transcripts:
        decisions, calls = transcript.state.decisions, []
        if any(decision.rule == "call_ended" for decision in decisions):
            ids = _without_thought(transcript)
            if len(ids) <= tokens_left:
                tokens_left -= len(ids)
                calls = _calls(plan, ids, cut=transcript.finish_reason in ("length", None))
            else:
                allowance.gave_up = True
        found.append(suspicions(decisions, calls, plan.prompt.spec.tools, allowance))
    return Review(found, not allowance.gave_up)


def _without_thought(transcript: Transcript) -> list[int]:
    ids, state = transcript.ids, transcript.state
    resume = max((state.thought_end or 0) - _THOUGHT_EDGE, _THOUGHT_EDGE)
    return (ids[: min(_THOUGHT_EDGE, state.tokens)] + ids[resume : state.tokens]).tolist()


def _calls(plan: Plan, ids: list[int], cut: bool) -> list[Call]:
    """A stream keeps no text, which would cost at every token. Its ids are read again in one go."""
    state = plan.new_state()
    return collect([*state.feed(ids), *state.finish(cut)]).calls
