"""Logprobs of the prompt. Only the worker that computes the prompt sees its logits, and it reports them when
its leg ends. So a choice that wants them begins with an attempt of one token, and goes on with another.
"""

from thinkrelay.router.generation.attempt import AttemptRecord
from thinkrelay.router.generation.failure_policy import ANSWERED, Outcome
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.transcript import Transcript


def take_scores(plan: Plan, transcript: Transcript, attempt: AttemptRecord) -> None:
    if attempt.outcome in ANSWERED and len(attempt.prompt_logprobs) == len(plan.prompt.ids) - 1:
        attempt.outcome = Outcome.SCORED
        transcript.prompt_logprobs, transcript.awaits_scores = attempt.prompt_logprobs, False
    elif attempt.outcome in ANSWERED:
        attempt.outcome, attempt.message = Outcome.FAILED, "the prompt's logprobs did not come"
        attempt.culprit = attempt.pair.workers[0]
    # A longer answer starts afresh, so that a seed gives the same answer with and without the scores.
    is_the_answer = attempt.outcome is Outcome.SCORED and plan.max_tokens == 1
    transcript.log.truncate(int(is_the_answer))
    transcript.parse_to(len(transcript.log.ids))
