"""What the next attempt at a choice is told, given the tokens that it has already."""

from dataclasses import dataclass, replace

from thinkrelay.parsers import Constraint, Thinking, build_constraint
from thinkrelay.router.errors import ApiError
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.transcript import Transcript


@dataclass(frozen=True, slots=True)
class Standing:
    thinking: Thinking
    require_reasoning: bool
    constraint: Constraint | None
    constraint_consumed: int = 0


def standing(plan: Plan, transcript: Transcript, advances_grammar: bool) -> Standing:
    """May rewind the transcript, to a point from which these engines can go on."""
    prefill, constraint = plan.prompt.prefill, plan.prompt.constraint
    state = transcript.state
    if not transcript.ids or (state.thinking is Thinking.UNDECIDED and transcript.rewind(0)):
        return Standing(prefill.tail, prefill.expects_reasoning, constraint)
    if constraint is None:
        return Standing(state.thinking, state.thinking is Thinking.OPEN, None)
    if state.thinking is Thinking.OPEN and prefill.expects_reasoning:
        inside = replace(prefill, tail=Thinking.OPEN, expects_reasoning=True)
        return Standing(Thinking.OPEN, True, build_constraint(plan.format, inside, plan.prompt.spec))

    after_thought = prefill.expects_reasoning and state.thought_end is not None
    bound_from = (state.thought_end or 0) if after_thought else 0
    rest = Constraint(constraint.after_thought if after_thought else constraint.whole, "")
    consumed = len(transcript.ids) - bound_from
    if not consumed or advances_grammar:
        return Standing(Thinking.CLOSED, False, rest, consumed)
    if transcript.rewind(bound_from):
        return standing(plan, transcript, advances_grammar)
    raise ApiError(
        502,
        "constrained_answer_lost",
        "A worker failed inside a constrained answer, which this engine cannot resume. Send it again.",
    )
