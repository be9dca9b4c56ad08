"""A grammar that waits for the end of the thought cannot keep the model from ending its turn before that."""

from thinkrelay.diagnostics.allowance import Allowance
from thinkrelay.diagnostics.demands import breaches
from thinkrelay.parsers import Thinking
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.transcript import Transcript


def owes_answer(plan: Plan, transcript: Transcript) -> bool:
    """Whether the turn has ended inside its thought, and should be given the closer and go on, once."""
    log, closer = transcript.log, plan.model.thought_closer_ids
    waiting = plan.prompt.constraint is not None and transcript.state.thinking is Thinking.OPEN
    if not (waiting and closer and transcript.ended and log.ids[-1] in plan.model.end_ids):
        return False
    if log.overruled_end is not None or len(log.ids) + len(closer) >= plan.max_tokens:
        return False
    # A thought that ends on calls has made them, unless they are not what the grammar demands.
    answer = transcript.as_finished()
    return not answer.calls or any(one.constrained for one in breaches(answer, plan.prompt.spec, Allowance()))
