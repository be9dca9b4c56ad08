"""Logprobs of the prompt. Only the worker that computes the prompt sees its logits, and it reports them when
its leg ends. So a choice that wants them begins with an attempt of one token, and goes on with another.
"""

from thinkrelay.router.generation.attempt import AttemptRecord
from thinkrelay.router.generation.failure_policy import ANSWERED, Outcome
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.transcript import Transcript


def take_scores(plan: Plan, transcript: Transcript, attempt: AttemptRecord) -> None:
    scores = attempt.prompt_logprobs
    highest = max((token for entry in scores for token in entry.top_tokens), default=0)
    sound = len(scores) == len(plan.prompt.ids) - 1 and highest < plan.model.embedding_size
    if attempt.outcome in ANSWERED and sound:
        attempt.outcome = Outcome.SCORED
        transcript.prompt_logprobs, transcript.awaits_scores = scores, False
    elif attempt.outcome in ANSWERED:
        attempt.outcome, attempt.message = Outcome.FAILED, "the prompt's logprobs are missing or wrong"
        attempt.culprit = attempt.pair.workers[0]
    # A longer answer starts afresh, so that a seed gives the same answer with and without the scores.
    is_the_answer = attempt.outcome is Outcome.SCORED and plan.max_tokens == 1
    transcript.log.truncate(int(is_the_answer))
    transcript.parse_to(len(transcript.log.ids))
