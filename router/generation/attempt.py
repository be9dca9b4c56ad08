"""One try at a choice on one pair of workers. Its two legs, prefill and decode, are joined by a hand-off."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.handoff import outcome_name
from thinkrelay.relay.link import Leg
from thinkrelay.router.errors import ContextOverflow
from thinkrelay.router.fleet.reservations import Pair
from thinkrelay.router.fleet.worker import Worker
from thinkrelay.router.generation.failure_policy import ANSWERED, Outcome
from thinkrelay.router.generation.intake import Intake, UnknownToken
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.limits import Limits
from thinkrelay.telemetry.context import NO_TRACE, TraceContext

LEASE_MARGIN, LONGEST_LEASE_MARGIN_SECONDS = 0.1, 2.0
# SGLang's prefill leg, which knows the cached tokens, can end just after a very short answer.
PREFILL_REPORT_SECONDS = 0.25
_STALL_CHECKS_PER_TIMEOUT = 4


@dataclass(slots=True)
class AttemptRecord:
    """Only the attempt writes this, while it runs. Times are `time.time()`, or zero for never."""

    pair: Pair
    first_position: int  # The choice had this many tokens before.
    queued: float
    started: float
    hand_off: wire.HandOff | None = None
    handed_off: float = 0.0
    prefill_ended: float = 0.0
    first_token: float = 0.0
    ended: float = 0.0
    cached_tokens: int = 0
    prompt_logprobs: Sequence[wire.TokenLogprob] = ()
    outcome: Outcome = Outcome.CANCELLED
    message: str = ""
    culprit: Worker | None = None
    # The shims' spans become children of these.
    prefill_trace: TraceContext = NO_TRACE
    decode_trace: TraceContext = NO_TRACE


class Attempt:
    def __init__(
        self, plan: Plan, record: AttemptRecord, job: wire.Job, intake: Intake, limits: Limits
    ) -> None:
        self._plan, self._fleet = plan, plan.served.fleet
        self._record, self._job, self._limits = record, job, limits
        self._intake, self._settled = intake, intake.outcome
        self._loop = asyncio.get_running_loop()
        self._prefill_over = asyncio.Event()
        self._prefill_succeeded = False
        self._prefill = Leg(self._prefill_ended, self._fault, on_hand_off=self._handed_off)
        self._decode = Leg(self._decode_ended, self._fault, self._first_tokens, intake.take_logprobs)
        if job.images:
            self._prefill.on_expansion = self._decode.on_expansion = self._expanded
        self._lease: asyncio.TimerHandle | None = None
        self._lease_ends = float("inf")
        self._watch: asyncio.TimerHandle | None = None

    async def run(self, origin: wire.Origin, trace: TraceContext) -> None:
        """Fill in the record, and return once the parser has read every token."""
        record, intake = self._record, self._intake
        with contextlib.closing(intake):
            await self._run_legs(origin, trace)
            await intake.caught_up()
        if intake.met_stop_token and record.outcome is Outcome.LENGTH:
            record.outcome = Outcome.STOP  # Under `ignore_eos`, most engines ignore stop tokens too.
        if intake.stopped_for in (Outcome.BUDGET, Outcome.LOOP) and record.outcome in ANSWERED:
            record.outcome = intake.stopped_for  # The engine ran on to its end while a slow client caught up.

    async def _run_legs(self, origin: wire.Origin, trace: TraceContext) -> None:
        """However this ends, both workers are freed."""
        record, pair = self._record, self._record.pair
        record.prefill_trace, record.decode_trace = trace.child(), trace.child()
        traceparent = (record.prefill_trace if pair.prefill else record.decode_trace).traceparent
        if all(worker.capabilities.renews_lease for worker in pair.workers):
            origin.lease_extension = self._limits.first_token_timeout  # We wait no longer than that anyway.
        try:
            self._watch_progress(self._intake.received, 0.0)
            start = wire.Start(job=self._job, origin=origin, traceparent=traceparent)
            pair.reservations[0].start(start, self._prefill if pair.prefill else self._decode)
            del start
            record.outcome = await self._settled
            pair.decode.link.cancel(self._decode)
            if pair.prefill and record.outcome in ANSWERED:
                await self._hear_from_prefill()
        finally:
            self._free()

    def _expanded(self, added_tokens: int) -> None:
        """An engine has said how long the images are, which may leave less room for the answer, or none."""
        plan, sampling = self._plan, self._job.sampling
        plan.images.added_tokens = added_tokens
        if plan.prompt_tokens >= plan.context and not self._record.first_token:
            self._fault(ContextOverflow(plan.prompt_tokens, plan.context))
        sampling.max_tokens = min(sampling.max_tokens, max(plan.max_tokens - self._record.first_position, 1))
        sampling.min_tokens = min(sampling.min_tokens, sampling.max_tokens)

    def _handed_off(self, hand_off: wire.HandOff) -> None:
        record = self._record
        record.hand_off, record.handed_off = wire.HandOff(), time.time()
        record.hand_off.CopyFrom(hand_off)  # A reference would keep the whole frame alive.
        if self._settled.done():
            return
        if lease := hand_off.lease_seconds:  # An engine may read freed blocks and report success.
            usable = lease - min(lease * LEASE_MARGIN, LONGEST_LEASE_MARGIN_SECONDS)
            self._lease_ends = time.monotonic() + usable
            self._lease = self._loop.call_later(usable, self._expire)
        start = wire.Start(job=self._job, hand_off=hand_off, traceparent=record.decode_trace.traceparent)
        record.pair.reservations[-1].start(start, self._decode)

    def _expire(self) -> None:
        message = "the hand-off's lease ran out before decode began"
        self._settle(Outcome.LEASE, message, self._record.pair.decode)

    def _first_tokens(self, ids: list[int]) -> None:
        if time.monotonic() > self._lease_ends:
            return self._expire()
        if self._lease:
            self._lease.cancel()
        self._record.first_token = time.time()
        self._record.pair.reservations[0].prompt_computed()
        self._record.pair.workers[0].unread.discard(self)
        self._report_taken()
        self._decode.on_tokens = self._intake.take  # Later frames skip this method.
        self._intake.begin()
        return self._intake.take(ids)

    def _report_taken(self) -> None:
        prefill = self._record.pair.prefill
        if prefill and self._lease and self._record.first_token and self._prefill_over.is_set():
            prefill.link.taken(self._prefill)

    def _prefill_ended(self, end: wire.End) -> None:
        record = self._record
        self._free_prefill(refused=end.outcome == wire.OUTCOME_REFUSED)
        self._report_taken()
        if end.outcome in (wire.OUTCOME_STOP, wire.OUTCOME_LENGTH):
            self._prefill_succeeded = True
            self._prompt_computed(end)
            if record.hand_off is None:
                self._settle(Outcome.FAILED, "prefill ended without a hand-off", record.pair.prefill)
            elif not record.first_token:
                record.pair.workers[0].unread.add(self)
        elif not record.first_token:  # After that, decode has the blocks and needs prefill no more.
            self._settle(Outcome(outcome_name(end.outcome)), end.message, record.pair.prefill)

    def _decode_ended(self, end: wire.End) -> None:
        if not self._record.pair.prefill:
            self._prompt_computed(end)
        outcome = Outcome(outcome_name(end.outcome))
        self._settle(outcome, end.message, None if outcome in ANSWERED else self._record.pair.decode)

    def _prompt_computed(self, end: wire.End) -> None:
        self._record.cached_tokens = end.cached_tokens
        self._record.prompt_logprobs = end.prompt_logprobs or ()  # An empty one would keep its frame alive.

    def _watch_progress(self, received_before: int, quiet: float) -> None:
        """Notice a stall by looking a few times in each timeout, which spares a timer for each token."""
        record, received = self._record, self._intake.received
        quiet = quiet if received == received_before else 0.0
        timeout = self._limits.token_timeout if record.first_token else self._limits.first_token_timeout
        if quiet >= timeout:
            waiting_on = record.pair.decode if record.hand_off else record.pair.workers[0]
            return self._settle(Outcome.STALL, f"no token came for {timeout:g} s", waiting_on)
        step = min(self._limits.token_timeout, timeout) / _STALL_CHECKS_PER_TIMEOUT
        self._watch = self._loop.call_later(step, self._watch_progress, received, quiet + step)
        return None

    def _settle(self, outcome: Outcome, message: str, culprit: Worker | None) -> None:
        if not self._settled.done():
            self._record.outcome, self._record.message, self._record.culprit = outcome, message, culprit
            self._settled.set_result(outcome)
        self._record.pair.decode.link.cancel(self._decode)

    def _fault(self, error: Exception) -> None:
        if isinstance(error, UnknownToken):
            pair, hand_off = self._record.pair, self._record.hand_off
            from_prefill = hand_off is not None and error.token in hand_off.tokens
            self._settle(Outcome.FAILED, str(error), pair.prefill if from_prefill else pair.decode)
        elif not self._settled.done():
            self._settled.set_exception(error)
        self._record.pair.decode.link.cancel(self._decode)

    async def _hear_from_prefill(self) -> None:
        if not self._prefill_over.is_set():
            needed = self._job.HasField("prompt_logprobs")
            wait = self._limits.token_timeout if needed else PREFILL_REPORT_SECONDS
            timer = self._loop.call_later(wait, self._free_prefill)
            await self._prefill_over.wait()
            timer.cancel()

    def _free_prefill(self, refused: bool = False) -> None:
        if (prefill := self._record.pair.prefill) and not self._prefill_over.is_set():
            self._prefill_over.set()
            self._record.prefill_ended = time.time()
            prefill.link.cancel(self._prefill)
            self._fleet.release(self._record.pair.reservations[0], refused)

    def _free(self) -> None:
        record = self._record
        record.ended = time.time()
        for timer in (self._lease, self._watch):
            if timer:
                timer.cancel()
        self._free_prefill()
        record.pair.decode.link.cancel(self._decode)
        refused = record.outcome is Outcome.REFUSED and record.culprit is record.pair.decode
        self._fleet.release(record.pair.reservations[-1], refused)
        record.pair.workers[0].unread.discard(self)
        if not record.first_token:
            for reservation in record.pair.reservations[1 if self._prefill_succeeded else 0 :]:
                reservation.prompt_given_up()
        if record.hand_off is not None and not record.first_token:
            for worker in record.pair.workers:
                worker.link.release(record.hand_off)
        # The legs point back at this attempt. Without them it is freed at once, with no collection.
        del self._prefill, self._decode
