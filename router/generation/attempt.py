"""One try at a choice on one pair of workers. Its two legs, prefill and decode, are joined by a hand-off."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.handoff import outcome_name
from thinkrelay.relay.link import Leg
from thinkrelay.router.errors import ContextOverflow
from thinkrelay.router.fleet.reservations import Pair
from thinkrelay.router.fleet.worker import Worker
from thinkrelay.router.generation.failure_policy import ANSWERED, Outcome
from thinkrelay.router.generation.intake import Intake, UnknownToken
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.transcript import Transcript
from thinkrelay.router.generation.versions import VersionLog
from thinkrelay.router.limits import Limits
from thinkrelay.telemetry.context import NO_TRACE, TraceContext

LEASE_MARGIN, LONGEST_LEASE_MARGIN_SECONDS = 0.1, 2.0
# SGLang's prefill leg, which knows the cached tokens, can end just after a very short answer.
PREFILL_REPORT_SECONDS = 0.25
_STALL_CHECKS_PER_TIMEOUT = 4
_LEAST_TIMEOUT_TO_GATHER = 30  # With a shorter --token-timeout, gathered tokens could pass for a stall.


@dataclass(slots=True)
class AttemptRecord:
    """What happened in an attempt. Times are `time.time()`, or zero for never."""

    pair: Pair
    first_position: int  # The choice had this many tokens before.
    queued: float
    started: float
    hand_off: wire.HandOff | None = None
    handed_off: float = 0.0
    prefill_ended: float = 0.0
    first_token: float = 0.0
    ended: float = 0.0
    cached_tokens: int | None = None  # The leg that computes the prompt tells this as it ends.
    prompt_logprobs: Sequence[wire.TokenLogprob] = ()
    outcome: Outcome = Outcome.CANCELLED
    message: str = ""
    culprit: Worker | None = None
    pair_in_doubt: bool = False  # Its hand-off failed, and the two workers may not fit together.
    # The shims' spans become children of these.
    prefill_trace: TraceContext = NO_TRACE
    decode_trace: TraceContext = NO_TRACE
    versions: VersionLog = field(init=False)

    def __post_init__(self) -> None:
        self.versions = VersionLog(self.first_position)

    @property
    def costs_a_retry(self) -> bool:
        """A dead worker's streams must all move at once, and so must those of a pair that does not fit."""
        return bool(self.culprit and self.culprit.usable) and not self.pair_in_doubt


class Phase(Enum):
    """How far the attempt has come. It only moves down this list, and may end in any phase."""

    AWAITING_HAND_OFF = auto()  # A worker that serves alone starts past this.
    AWAITING_TOKENS = auto()  # The hand-off's lease is running, and decode still needs prefill's blocks.
    WRITING = auto()  # Tokens have come, so nothing that befalls prefill matters any more.


class PrefillLeg(Enum):
    """It has a state of its own, since some engines end it before decode begins, and others after."""

    ABSENT = auto()  # One worker serves alone.
    RUNNING = auto()
    SUCCEEDED = auto()
    ABANDONED = auto()  # It failed, or the attempt ended first.


def _awaits_only_the_end(plan: Plan) -> bool:
    """Whether no client streams the answer, and the router has been given no place at which to stop it."""
    request, sampling = plan.request, plan.request.sampling
    stops_itself = plan.prompt.spec.stop or (sampling.ignore_eos and sampling.stop_token_ids)
    return not (request.stream or stops_itself) and request.thinking_budget is None


class Attempt:
    def __init__(
        self,
        plan: Plan,
        transcript: Transcript,
        record: AttemptRecord,
        job: wire.Job,
        intake: Intake,
        limits: Limits,
        on_writing: Callable[[], None],
    ) -> None:
        self._on_writing = on_writing
        self._fleet, self._context, self._limits = plan.served.fleet, plan.context, limits
        self._transcript, self._record, self._job, self._pair = transcript, record, job, record.pair
        self._intake, self._outcome = intake, intake.outcome
        self._phase = Phase.AWAITING_HAND_OFF if self._pair.prefill else Phase.AWAITING_TOKENS
        self._prefill_state = PrefillLeg.RUNNING if self._pair.prefill else PrefillLeg.ABSENT
        self._prefill = Leg(self._on_prefill_end, self._on_fault, on_hand_off=self._on_hand_off)
        self._decode = Leg(self._on_decode_end, self._on_fault, self._on_first_tokens, intake.take_logprobs)
        job.gathered = _awaits_only_the_end(plan) and limits.token_timeout >= _LEAST_TIMEOUT_TO_GATHER
        if job.images:
            self._prefill.on_expansion = self._decode.on_expansion = self._on_expansion
        self._loop = asyncio.get_running_loop()
        self._prefill_freed = asyncio.Event()
        self._lease_ends = float("inf")
        self._lease_timer: asyncio.TimerHandle | None = None
        self._stall_timer: asyncio.TimerHandle | None = None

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
        """Start the first leg and wait for the outcome. However this ends, it frees both workers."""
        record, pair = self._record, self._pair
        record.prefill_trace, record.decode_trace = trace.child(), trace.child()
        traceparent = (record.prefill_trace if pair.prefill else record.decode_trace).traceparent
        if all(worker.capabilities.renews_lease for worker in pair.workers):
            origin.lease_extension = self._limits.first_token_timeout  # We wait no longer than that anyway.
        try:
            self._watch_for_stall(self._intake.received, 0.0)
            start = wire.Start(job=self._job, origin=origin, traceparent=traceparent)
            pair.reservations[0].start(start, self._prefill if pair.prefill else self._decode)
            del start
            record.outcome = await self._outcome
            pair.decode.link.cancel(self._decode)
            if self._prefill_state is PrefillLeg.RUNNING and record.outcome in ANSWERED:
                await self._hear_from_prefill()
        finally:
            self._free()

    def _on_hand_off(self, hand_off: wire.HandOff) -> None:
        """Start the decode leg, and time the lease, since an engine may read freed blocks and not notice."""
        record, self._phase = self._record, Phase.AWAITING_TOKENS
        record.hand_off, record.handed_off = wire.HandOff(), time.time()
        record.hand_off.CopyFrom(hand_off)  # A reference would keep the whole frame alive.
        if self._outcome.done():
            return
        if lease := hand_off.lease_seconds:
            usable = lease - min(lease * LEASE_MARGIN, LONGEST_LEASE_MARGIN_SECONDS)
            self._lease_ends = time.monotonic() + usable
            self._lease_timer = self._loop.call_later(usable, self._on_lease_end)
            self._pair.decode.on_training.add(self._on_training)
            if self._pair.decode.paused:
                self._on_training()
                return
        start = wire.Start(job=self._job, hand_off=hand_off, traceparent=record.decode_trace.traceparent)
        self._pair.reservations[-1].start(start, self._decode)

    def _on_first_tokens(self, ids: list[int]) -> None:
        if time.monotonic() > self._lease_ends:  # The loop was too busy to run the timer.
            return self._on_lease_end()
        if self._lease_timer:
            self._lease_timer.cancel()
        self._phase, self._record.first_token = Phase.WRITING, time.time()
        self._on_writing()
        self._pair.reservations[0].prompt_computed()
        self._pair.workers[0].unread.discard(self)
        self._report_hand_off_read()
        self._on_training()
        self._pair.decode.on_training.add(self._on_training)
        self._decode.on_tokens = self._intake.take  # Later frames skip this method.
        self._intake.begin()
        return self._intake.take(ids)

    def _on_training(self) -> None:
        """A hand-off must not wait out a pause: vLLM's prefill cannot pause while it holds the blocks."""
        decode = self._pair.decode
        if self._phase is not Phase.WRITING:
            if decode.paused:
                self._end(Outcome.OUTDATED, "decode was paused before it read the hand-off", decode)
        elif not self._outcome.done():
            self._record.versions.observe(decode, self._intake.received)

    def _on_expansion(self, expansion: wire.LegExpansion) -> None:
        """Count the images' tokens, which may leave less room for the answer, or none."""
        transcript, sampling = self._transcript, self._job.sampling
        transcript.count_images(expansion.added_tokens)
        if expansion.HasField("prompt"):
            transcript.expanded_prompt.CopyFrom(expansion.prompt)
        if transcript.prompt_tokens >= self._context and self._phase is not Phase.WRITING:
            self._on_fault(ContextOverflow(transcript.prompt_tokens, self._context))
        room = max(transcript.max_tokens - self._record.first_position, 1)
        sampling.max_tokens = min(sampling.max_tokens, room)
        sampling.min_tokens = min(sampling.min_tokens, sampling.max_tokens)

    def _on_prefill_end(self, end: wire.End) -> None:
        outcome, prefill = Outcome(outcome_name(end.outcome)), self._pair.workers[0]
        succeeded = outcome in ANSWERED
        self._free_prefill(
            PrefillLeg.SUCCEEDED if succeeded else PrefillLeg.ABANDONED, outcome is Outcome.REFUSED
        )
        if succeeded:
            self._record_prompt(end)
        match self._phase:
            case Phase.WRITING:
                self._report_hand_off_read()
            case Phase.AWAITING_TOKENS if succeeded:
                prefill.unread.add(self)
            case Phase.AWAITING_HAND_OFF if succeeded:
                self._end(Outcome.FAILED, "prefill ended without a hand-off", prefill)
            case _:
                self._end(outcome, end.message, prefill)

    def _on_decode_end(self, end: wire.End) -> None:
        if self._prefill_state is PrefillLeg.ABSENT:
            self._record_prompt(end)
            if not self._outcome.done():  # Otherwise the engine wrote on past the answer's end.
                self._transcript.routed_experts = end.routed_experts
        self._record.versions.settle(end.weight_versions)
        outcome = Outcome(outcome_name(end.outcome))
        self._end(outcome, end.message, None if outcome in ANSWERED else self._pair.decode)

    def _on_lease_end(self) -> None:
        self._end(Outcome.LEASE, "the hand-off's lease ran out before decode began", self._pair.decode)

    def _on_fault(self, error: Exception) -> None:
        pair, hand_off = self._pair, self._record.hand_off
        if isinstance(error, UnknownToken):
            from_prefill = hand_off is not None and error.token in hand_off.tokens
            self._end(Outcome.FAILED, str(error), pair.prefill if from_prefill else pair.decode)
        elif not self._outcome.done():
            self._outcome.set_exception(error)
        pair.decode.link.cancel(self._decode)

    def _watch_for_stall(self, received_before: int, quiet: float) -> None:
        """Look for new tokens a few times in each timeout, which spares a timer for each token."""
        limits, received = self._limits, self._intake.received
        paused = self._pair.decode.paused or (
            self._phase is not Phase.WRITING and self._pair.workers[0].paused
        )
        quiet = quiet if received == received_before and not paused else 0.0
        timeout = limits.token_timeout if self._phase is Phase.WRITING else limits.first_token_timeout
        if quiet >= timeout:
            waiting_on = self._pair.prefill if self._phase is Phase.AWAITING_HAND_OFF else self._pair.decode
            self._end(Outcome.STALL, f"no token came for {timeout:g} s", waiting_on)
        else:
            step = min(limits.token_timeout, timeout) / _STALL_CHECKS_PER_TIMEOUT
            self._stall_timer = self._loop.call_later(step, self._watch_for_stall, received, quiet + step)

    def _record_prompt(self, end: wire.End) -> None:
        self._record.cached_tokens = end.cached_tokens
        self._record.prompt_logprobs = end.prompt_logprobs or ()  # An empty one would keep its frame alive.

    def _report_hand_off_read(self) -> None:
        """Tell prefill's shim, if it is holding blocks for an ended leg, that decode has them now."""
        hand_off = self._record.hand_off
        if hand_off and hand_off.lease_seconds and self._prefill_state is not PrefillLeg.RUNNING:
            self._pair.workers[0].link.taken(self._prefill)

    def _end(self, outcome: Outcome, message: str, culprit: Worker | None) -> None:
        """Stop decode, and set the outcome unless there already is one."""
        if not self._outcome.done():
            self._record.outcome, self._record.message, self._record.culprit = outcome, message, culprit
            self._outcome.set_result(outcome)
        self._pair.decode.link.cancel(self._decode)

    async def _hear_from_prefill(self) -> None:
        """Wait for the prefill leg's report: briefly for the cached tokens, and longer for logprobs."""
        wait = self._limits.token_timeout if self._job.HasField("prompt_logprobs") else PREFILL_REPORT_SECONDS
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait):
                await self._prefill_freed.wait()

    def _free_prefill(self, state: PrefillLeg, refused: bool = False) -> None:
        if self._prefill_state is PrefillLeg.RUNNING:
            self._prefill_state, self._record.prefill_ended = state, time.time()
            self._prefill_freed.set()
            self._pair.workers[0].link.cancel(self._prefill)
            self._fleet.release(self._pair.reservations[0], refused)

    def _free(self) -> None:
        """Give back the timers, both reservations, and a hand-off that was never read."""
        record, pair = self._record, self._pair
        record.ended = time.time()
        for timer in (self._lease_timer, self._stall_timer):
            if timer:
                timer.cancel()
        pair.decode.on_training.discard(self._on_training)
        self._free_prefill(PrefillLeg.ABANDONED)
        pair.decode.link.cancel(self._decode)
        refused = record.outcome is Outcome.REFUSED and record.culprit is pair.decode
        self._fleet.release(pair.reservations[-1], refused)
        pair.workers[0].unread.discard(self)
        if self._phase is not Phase.WRITING:
            for reservation in pair.reservations[1 if self._prefill_state is PrefillLeg.SUCCEEDED else 0 :]:
                reservation.prompt_given_up()
            if record.hand_off is not None:
                for worker in pair.workers:
                    worker.link.release(record.hand_off)
        # The legs point back at this attempt. Without them it is freed at once, with no collection.
        del self._prefill, self._decode
