"""One of a request's `n` answers, from its first attempt to its end, across as many workers as that takes.

An attempt runs on one pair of workers: prefill computes the prompt, and decode writes tokens. The
transcript outlives the attempts. It holds the tokens so far and the parser that turns them into events
for the client. An `ApiError` from here ends the whole request, as a status or as a stream's last event.
"""

import asyncio
import time
from dataclasses import replace
from functools import partial

from thinkrelay.parsers import Collected
from thinkrelay.parsers.demands import UNCHECKED
from thinkrelay.router.errors import ApiError
from thinkrelay.router.event_stream import Sink
from thinkrelay.router.fleet.fleet import Placement
from thinkrelay.router.generation.attempt import Attempt, AttemptRecord
from thinkrelay.router.generation.failure_log import FailureLog
from thinkrelay.router.generation.failure_policy import ANSWERED, BLAMELESS, Outcome, Step, decide
from thinkrelay.router.generation.intake import HoldingIntake, Intake
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.resume import next_job
from thinkrelay.router.generation.thought_closer import ThoughtCloser
from thinkrelay.router.generation.transcript import Transcript
from thinkrelay.router.generation.versions import VersionSpan, spans_of
from thinkrelay.router.limits import Limits

# A node may take several workers down. This pause lets the fleet notice them all before the retry.
CRASH_PAUSE_SECONDS = 0.05


class Choice:
    def __init__(
        self, index: int, plan: Plan, sink: Sink, placement: Placement, failures: FailureLog, limits: Limits
    ) -> None:
        self.index, self._plan, self._limits = index, plan, limits
        self._fleet, self._placement, self._failures = plan.served.fleet, placement, failures
        self.transcript = Transcript(index, plan, sink)
        self._closer = ThoughtCloser(plan, self.transcript)
        self.attempts: list[AttemptRecord] = []

    @property
    def weight_versions(self) -> tuple[VersionSpan, ...]:
        """The weights that wrote the tokens that the parser has read."""
        return spans_of((attempt.versions for attempt in self.attempts), self.transcript.state.tokens)

    @property
    def finish_reason(self) -> str | None:
        """The parser's reason, unless an abort is what cut the answer."""
        transcript = self.transcript
        early = transcript.awaits_scores or len(transcript.log.ids) < transcript.max_tokens
        aborted = early and self.attempts and self.attempts[-1].outcome is Outcome.ABORTED
        return "abort" if aborted and transcript.finish_reason == "length" else transcript.finish_reason

    @property
    def stop_token(self) -> int | None:
        """The token that ended the answer, if one did."""
        read = self.transcript.state.tokens
        last = self.transcript.log.ids[read - 1] if read else None
        return last if last in self._plan.stop_ids else None

    @property
    def routed_experts(self) -> str | None:
        """They fit only an answer that has all of its engine's tokens, which a stop string may prevent."""
        transcript = self.transcript
        return (transcript.state.tokens == len(transcript.log.ids) and transcript.routed_experts) or None

    async def run(self) -> None:
        transcript = self.transcript
        if not (transcript.max_tokens or transcript.awaits_scores):  # A bare echo needs no worker.
            return await self._finish(Outcome.LENGTH)
        while True:
            attempt = await self._attempt()
            if transcript.awaits_scores:
                self._take_prompt_logprobs(attempt)
            tokens = len(transcript.log.ids)
            at_limit = tokens >= transcript.max_tokens and not transcript.awaits_scores
            has_last_token = transcript.ended or at_limit
            history = self._failures.note(self.index, self.attempts, tokens, has_last_token)
            history.end_overruled = self._closer.close_if_turn_ended()
            history.ends_on_abort = self._plan.request.ends_on_abort
            match decide(attempt.outcome, history):
                case Step.FINISH:
                    return await self._finish(attempt.outcome)
                case Step.CONTINUE:
                    continue
                case Step.RETRY:
                    await self._prepare_retry(attempt)
                case ApiError() as error:
                    raise error

    async def _attempt(self) -> AttemptRecord:
        """Wait for a pair of workers, and take their tokens into the transcript until the attempt ends."""
        transcript, queued = self.transcript, time.time()
        jumps_queue = any(record.first_token for record in self.attempts)  # Its answer has begun.
        timeout = self._failures.queue_seconds_left(self.attempts)
        prompt, written = self.index // self._plan.request.n, len(transcript.log.ids)
        pair = await self._fleet.reserve(self._placement, timeout, jumps_queue, prompt, written)
        try:
            if not transcript.awaits_scores:  # The prompt is scored as it is.
                self._closer.close_if_due()  # A budget of zero is spent before the first token.
            job, thinking = next_job(self._plan, transcript, pair, self.index, len(self.attempts))
        except BaseException:
            for reservation in pair.reservations:
                self._fleet.release(reservation)
            raise
        record = AttemptRecord(pair, len(transcript.log.ids), queued, time.time())
        self.attempts.append(record)
        kind = HoldingIntake if transcript.awaits_scores else Intake
        intake = kind(self._plan, transcript, self._closer, self._limits.reader_timeout)
        on_writing = partial(self._fleet.began_writing, pair, self._placement)
        attempt = Attempt(self._plan, transcript, record, job, intake, self._limits, on_writing)
        await attempt.run(thinking, self._plan.request.caller.trace)
        return record

    def _take_prompt_logprobs(self, attempt: AttemptRecord) -> None:
        """Keep the logprobs that an attempt of one token was made for. They come only when its leg ends."""
        plan, transcript, scores = self._plan, self.transcript, attempt.prompt_logprobs
        highest = max((token for entry in scores for token in entry.top_tokens), default=0)
        sound = len(scores) == len(plan.prompt.ids) - 1 and highest < plan.model.embedding_size
        if attempt.outcome in ANSWERED and sound:
            attempt.outcome = Outcome.SCORED
            transcript.prompt_logprobs, transcript.awaits_scores = scores, False
        elif attempt.outcome in ANSWERED:
            attempt.outcome, attempt.message = Outcome.FAILED, "the prompt's logprobs are missing or wrong"
            attempt.culprit = attempt.pair.workers[0]
        # A longer answer starts afresh, so that a seed gives the same answer with and without the scores.
        alike = plan.request.sampling.top_logprobs in (None, plan.request.sampling.prompt_logprobs)
        is_the_answer = attempt.outcome is Outcome.SCORED and transcript.max_tokens == 1 and alike
        transcript.routed_experts = transcript.routed_experts if is_the_answer else ""
        transcript.log.truncate(int(is_the_answer))
        transcript.parse_to(len(transcript.log.ids))

    async def _prepare_retry(self, failed: AttemptRecord) -> None:
        assert failed.culprit is not None  # This is the worker whose part of the attempt failed.
        either_may_be_odd = failed.outcome is Outcome.MISMATCH or failed.pair_in_doubt
        if either_may_be_odd:
            self._placement.doubted.add(failed.pair.workers)
        self._placement.avoid.update(failed.pair.workers if either_may_be_odd else [failed.culprit])
        if failed.costs_a_retry and failed.outcome not in BLAMELESS:
            self._fleet.retry_budget.spend()
        # If the client has seen nothing, the choice starts over.
        if not self.transcript.delivery.token_count:
            self.transcript.rewind(0)
        log = self.transcript.log
        log.truncate(len(log.ids))  # Logprobs arrive first, and the last ones may have no tokens.
        await asyncio.sleep(CRASH_PAUSE_SECONDS if failed.outcome is Outcome.CRASHED else 0)

    async def _finish(self, outcome: Outcome) -> None:
        failed_at_limit = outcome not in ANSWERED and not self.transcript.ended
        self.transcript.finish(cut=outcome is Outcome.LENGTH or failed_at_limit)
        if self.transcript.left_grammar:  # A worker failed, and the next could not take up its grammar.
            await _require_grammar_kept(self._plan, self.transcript)
        if self.transcript.finish_reason == "unmet":
            message = "The model ended its turn before the forced call or response format that was asked for."
            raise ApiError(502, "constraint_unmet", message)
        if self._plan.prompt.spec.strict:
            await self._plan.check.require_strict_schemas(self.transcript.delivery.answer())
        self.transcript.delivery.release_finish()  # The last event has waited for these checks.


async def _require_grammar_kept(plan: Plan, transcript: Transcript) -> None:
    """Raise `ApiError` if an answer that lost its grammar breaks its schemas, strict or not."""
    answer = replace(transcript.delivery.answer(), finish_reason=transcript.finish_reason)
    found = [breach for breach in await plan.check.breaches(answer) if breach.constrained]
    problem = next((breach.message for breach in found if breach.reason != UNCHECKED), None)
    if problem := problem or _stray_text(plan, answer):
        message = f"A worker failed inside a constrained answer, and the rest had no grammar. {problem}"
        raise ApiError(502, "constrained_answer_lost", f"{message} Send the request again.")


def _stray_text(plan: Plan, answer: Collected) -> str | None:
    spec, format = plan.prompt.spec, plan.format
    if answer.finish_reason == "length":  # A marker that the token limit cut is left as text.
        return None
    if spec.response_tag is not None:
        return "Only a grammar can tell whether it follows its structural tag."
    if not spec.allows_prose:
        return "The model wrote text beside its calls." if answer.calls and answer.content.strip() else None
    # Where calls are messages of their own, the grammar admits their markup in a text message.
    openers = format.calls.openers if format.calls and not format.messages else ()
    return "The model began a call that is none." if any(o in answer.content for o in openers) else None
