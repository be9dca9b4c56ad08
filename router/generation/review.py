"""What is suspicious about a request's choices, once they have ended."""

from collections.abc import Sequence
from dataclasses import dataclass

from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.transcript import Transcript
from thinkrelay.telemetry.schema_check import Allowance
from thinkrelay.telemetry.suspicion import suspicions


@dataclass(frozen=True, slots=True)
class Review:
    suspicions: list[tuple[str, ...]]  # by choice; keys of telemetry.suspicion.REASONS
    thorough: bool  # False if some arguments would have taken too long to check


def review(plan: Plan, transcripts: Sequence[Transcript]) -> Review:
    allowance, tools = Allowance(), plan.prompt.spec.tools
    found = [
        suspicions(transcript.state.decisions, transcript.calls.complete, tools, allowance)
        for transcript in transcripts
    ]
    return Review(found, not allowance.gave_up)
