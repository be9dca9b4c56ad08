"""One choice from its first attempt to its end, across as many workers as that takes."""

import asyncio
import logging
import time

from thinkrelay.parsers import Thinking
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.handoff import THINKING
from thinkrelay.router.answer import Sink
from thinkrelay.router.errors import ApiError
from thinkrelay.router.fleet.fleet import Fleet, Pair, Placement
from thinkrelay.router.generation.attempt import Attempt, AttemptRecord
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.resume import standing
from thinkrelay.router.generation.retries import CRASH_PAUSE_SECONDS, Retries
from thinkrelay.router.generation.transcript import Transcript
from thinkrelay.router.limits import Limits

log = logging.getLogger(__name__)


class Choice:
    def __init__(
        self,
        index: int,
        plan: Plan,
        sink: Sink,
        fleet: Fleet,
        placement: Placement,
        retries: Retries,
        limits: Limits,
    ) -> None:
        self.index, self._plan, self._limits = index, plan, limits
        self._fleet, self._placement, self._retries = fleet, placement, retries
        self.transcript = Transcript(index, plan.new_state, plan.request, sink, plan.model.thought_closer_ids)
        self.attempts: list[AttemptRecord] = []
        self._catching_up: asyncio.Task[None] | None = None

    async def run(self) -> None:
        transcript = self.transcript
        try:
            while (cut := self._ending()) is None:
                record = await self._attempt()
                if self._catching_up:  # what follows needs the parser to have seen every token
                    await self._catching_up
                if record.outcome in ("stop", "length", "stop_string"):
                    cut = record.outcome == "length"
                    for worker in record.pair.workers:
                        worker.succeeded()
                    break
                if record.outcome != "budget" and self._ending() is None:
                    self._recover(record)
                    await asyncio.sleep(CRASH_PAUSE_SECONDS if record.outcome == "crashed" else 0)
        finally:
            transcript.detach()
            if self._catching_up and not self._catching_up.cancel() and not self._catching_up.cancelled():
                self._catching_up.exception()
        transcript.finish(bool(cut))
        if transcript.finish_reason == "unmet":
            message = "The model ended its turn before the forced call or response format that was asked for."
            raise ApiError(502, "constraint_unmet", message)

    def _ending(self) -> bool | None:
        """Whether the tokens so far are a cut answer or a whole one; None if they are neither."""
        ids, plan = self.transcript.ids, self._plan
        if self.transcript.state.finished:
            return False
        if ids and ids[-1] in plan.model.end_ids and not plan.request.sampling.ignore_eos:
            return False
        return True if len(ids) >= plan.max_tokens else None

    async def _attempt(self) -> AttemptRecord:
        transcript, queued = self.transcript, time.time()
        moving = any(record.first_token for record in self.attempts)  # even if it has to start over
        pair = await self._fleet.reserve(self._placement, self._limits.queue_timeout, moving)
        try:
            job, origin = self._brief(pair)
        except BaseException:
            for worker in pair.workers:
                self._fleet.release(worker)
            raise
        record = AttemptRecord(pair, len(transcript.ids), queued, time.time())
        self.attempts.append(record)
        attempt = Attempt(self._fleet, record, job, transcript, self._limits)
        transcript.attach(attempt.interrupt, lambda: self._wait_for_reader(attempt))
        await attempt.run(origin, self._plan.request.caller.trace)
        return record

    def _brief(self, pair: Pair) -> tuple[wire.Job, wire.Origin]:
        plan, transcript = self._plan, self.transcript
        engines = [worker.capabilities for worker in pair.workers]
        budget = plan.request.thinking_budget if plan.model.thought_closer_ids else None
        enforced = all(engine.enforces_budget for engine in engines)
        transcript.detach()
        transcript.enforce_budget(None if enforced else budget, plan.max_tokens)
        now = standing(plan, transcript, all(engine.advances_grammar for engine in engines))
        if now.constraint and now.require_reasoning:
            transcript.state.engine_defers = all(engine.defers_grammar for engine in engines)

        most = plan.max_tokens
        for engine in engines:  # the fleet may have been unknown when the plan was made
            most = min(most, engine.context_length - len(plan.prompt.ids)) if engine.context_length else most
        job = plan.job(self.index, len(self.attempts), transcript.ids, max(most - len(transcript.ids), 1))
        if now.constraint:
            job.constraint, job.constraint_after_thought = now.constraint.whole, now.constraint.after_thought
            job.constraint_consumed = now.constraint_consumed
        if budget is not None and now.thinking is not Thinking.CLOSED:
            job.thinking_budget = max(budget - transcript.state.reasoning_tokens, 0)
            # Engines do not report that they forced a closer, so the parser counts along with them.
            transcript.state.limit_thought(job.thinking_budget if enforced else None)
        origin = wire.Origin(
            thinking=THINKING[now.thinking],
            require_reasoning=now.require_reasoning,
            peer_defers_grammar=pair.decode.capabilities.defers_grammar,
        )
        return job, origin

    def _wait_for_reader(self, attempt: Attempt) -> None:
        def stop_engine_if_reader_stalled(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and task.exception():
                attempt.interrupt("slow_reader")

        self._catching_up = asyncio.create_task(self.transcript.catch_up(self._limits.reader_timeout))
        self._catching_up.add_done_callback(stop_engine_if_reader_stalled)

    def _recover(self, record: AttemptRecord) -> None:
        assert record.culprit is not None
        if record.outcome != "rejected":  # the client's fault, and the client is told
            _log_failure(self.index, record, record.culprit.address, len(self.transcript.ids))
        self._retries.allow(self.attempts, len(self.transcript.ids))
        self._placement.avoid.add(record.culprit)
        if not self.transcript.written_through:  # the client has nothing yet, so the choice starts over
            self.transcript.rewind(0)
        self.transcript.drop_unmatched_logprobs()


def _log_failure(choice: int, record: AttemptRecord, worker: str, tokens: int) -> None:
    fields = {"choice": choice, "cause": record.outcome, "worker": worker, "tokens": tokens}
    if record.outcome == "failed":  # an engine's words about one request may quote it
        log.warning("an attempt failed", extra={"fields": fields, "quote": record.message})
    else:
        log.warning("an attempt failed: %s", record.message, extra={"fields": fields})
