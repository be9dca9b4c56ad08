"""What the next attempt's workers are told: the prompt and the tokens so far, and how to go on from there."""

from dataclasses import dataclass, replace

from thinkrelay.parsers import Constraint, Thinking, build_constraint
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.handoff import THINKING
from thinkrelay.router.fleet.reservations import Pair
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.transcript import Transcript


@dataclass(frozen=True, slots=True)
class ResumePoint:
    thinking: Thinking
    require_reasoning: bool  # The grammar waits for the end of the thought.
    constraint: Constraint | None  # This is the grammar that forces a call or a response format.
    constraint_consumed: int = 0  # So many of the latest tokens were already written under the grammar.


def _in_answer(grammar: str, consumed: int = 0) -> ResumePoint:
    return ResumePoint(Thinking.CLOSED, False, Constraint(whole=grammar, after_thought=""), consumed)


def resume_point(plan: Plan, transcript: Transcript, advances_grammar: bool) -> ResumePoint:
    """Find where these engines can go on, and rewind the transcript to there if need be.

    `transcript.rewind` does nothing, and returns False, if the client has been sent what it would take back.
    `advances_grammar` says that they can start a grammar in its middle, as only the embedded engine can.
    """
    start, spec, constraint = plan.prompt.prefill, plan.prompt.spec, plan.prompt.constraint
    state = transcript.state  # This is the parser now, and `start` is how the prompt left the thought.
    if not transcript.log.ids or (state.thinking is Thinking.UNDECIDED and transcript.rewind(0)):
        return ResumePoint(start.tail, start.expects_reasoning, constraint)
    if constraint is None:
        return ResumePoint(state.thinking, state.thinking is Thinking.OPEN, None)
    if state.thinking is Thinking.OPEN and start.expects_reasoning:
        # The grammar binds only after the thought, so a new one can wait for the rest of that.
        return ResumePoint(Thinking.OPEN, True, _grammar_from(plan, Thinking.OPEN))

    # The grammar has governed the tokens from this position on, such as those of a forced call.
    if transcript.log.closings:
        bound_from = transcript.log.closings[-1].end
        grammar = (
            _grammar_from(plan, Thinking.OPEN).resumed_answer or _grammar_from(plan, Thinking.CLOSED).whole
        )
    elif start.expects_reasoning and state.thought_end is not None:
        bound_from, grammar = state.thought_end, constraint.resumed_answer
    else:
        bound_from, grammar = 0, constraint.whole
    consumed = len(transcript.log.ids) - bound_from
    if not consumed or (advances_grammar and not transcript.left_grammar):
        return _in_answer(grammar, consumed)
    if state.in_prose and spec.allows_prose:
        # There the grammar is still as it began: it admits more prose, and holds any call to its tool.
        return ResumePoint(Thinking.CLOSED, False, _grammar_from(plan, Thinking.CLOSED))
    # The constrained part is written again from its beginning, unless some of it has been streamed.
    if transcript.rewind(bound_from):
        return resume_point(plan, transcript, advances_grammar)
    # A new grammar would force a second call or a second JSON value, so the rest is checked instead.
    # The parser goes on reading as under the grammar: a value means the same, wherever its worker died.
    transcript.leave_grammar()
    return ResumePoint(state.thinking, require_reasoning=False, constraint=None)


def _grammar_from(plan: Plan, tail: Thinking) -> Constraint:
    """Build the request's grammar, as if its prompt had ended inside the thought or inside the answer."""
    inside, thought = tail is Thinking.OPEN, plan.format.thought
    newlines = len(thought.after) if thought and not inside else 0
    start = replace(plan.prompt.prefill, tail=tail, expects_reasoning=inside, newlines=newlines)
    constraint = build_constraint(plan.format, start, plan.prompt.spec)
    assert constraint
    return constraint


def next_job(
    plan: Plan, transcript: Transcript, pair: Pair, choice: int, attempt: int
) -> tuple[wire.Job, wire.Origin]:
    """Move the transcript to where the job begins. Return the job and its thinking state."""
    engines = [worker.capabilities for worker in pair.workers]
    point = resume_point(plan, transcript, all(engine.advances_grammar for engine in engines))
    if point.constraint and not point.constraint.resumed_answer:  # It spells the thought, so nothing waits.
        point = replace(point, require_reasoning=False)
    if point.constraint and point.require_reasoning:
        can_defer = all(engine.defers_grammar for engine in engines)
        transcript.state.engine_defers = can_defer and bool(point.constraint.after_thought)

    most, written = 1 if transcript.awaits_scores else transcript.max_tokens, transcript.log.for_prompt()
    for engine in engines:  # These engines may have been unknown when the plan was made.
        most = min(most, engine.context_length - transcript.prompt_tokens) if engine.context_length else most
    job = plan.job(choice, attempt, written, max(most - len(transcript.log.ids), 1))
    if transcript.awaits_scores:
        # Some engines have one count of alternatives for the prompt and the answer.
        job.prompt_logprobs = job.sampling.top_logprobs = plan.request.sampling.prompt_logprobs or 0
    if point.constraint:
        job.constraint = point.constraint.open_ended or point.constraint.whole
        job.constraint_after_thought = point.constraint.resumed_answer
        job.constraint_consumed = point.constraint_consumed
    origin = wire.Origin(
        thinking=THINKING[point.thinking],
        require_reasoning=point.require_reasoning,
        peer_defers_grammar=pair.decode.capabilities.defers_grammar,
    )
    return job, origin
