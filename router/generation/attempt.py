"""One try at a choice on one pair of workers: prefill, hand-off, decode."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.handoff import outcome_name
from thinkrelay.relay.link import Leg
from thinkrelay.router.fleet.fleet import Fleet, Pair
from thinkrelay.router.fleet.worker import Worker
from thinkrelay.router.limits import Limits
from thinkrelay.telemetry.context import NO_TRACE, TraceContext

LEASE_MARGIN, LONGEST_LEASE_MARGIN_SECONDS = 0.1, 2.0
# SGLang's prefill leg, which knows the cached tokens, can end just after a very short answer.
PREFILL_REPORT_SECONDS = 0.25
_STALL_CHECKS = 4  # in each timeout

Interruption = Literal["stop_string", "budget", "slow_reader"]


@dataclass(slots=True)
class AttemptRecord:
    """What happened, for the next attempt and telemetry. Times are `time.time()`, or zero for never."""

    pair: Pair
    first_position: int  # tokens of the choice that came before
    queued: float
    started: float
    hand_off: wire.HandOff | None = None
    handed_off: float = 0.0
    prefill_ended: float = 0.0
    first_token: float = 0.0
    ended: float = 0.0
    cached_tokens: int = 0
    # A wire outcome by name, an `Interruption`, "lease", "stall", or "cancelled" if the request ended.
    outcome: str = "cancelled"
    message: str = ""
    culprit: Worker | None = None
    # The spans that the shims' own go below.
    prefill_trace: TraceContext = NO_TRACE
    decode_trace: TraceContext = NO_TRACE


class Receiver(Protocol):
    def begin(self) -> None: ...
    def take(self, ids: list[int]) -> None: ...
    def take_logprobs(self, entries: Sequence[wire.TokenLogprob]) -> None: ...
    def received(self) -> int: ...


class Attempt:
    def __init__(
        self, fleet: Fleet, record: AttemptRecord, job: wire.Job, receiver: Receiver, limits: Limits
    ) -> None:
        self._fleet, self._record, self._job, self._receiver, self._limits = (
            fleet,
            record,
            job,
            receiver,
            limits,
        )
        self._loop = asyncio.get_running_loop()
        self._settled: asyncio.Future[None] = self._loop.create_future()
        self._prefill_over = asyncio.Event()
        self._prefill, self._decode = self._leg(self._prefill_ended), self._leg(self._decode_ended)
        self._prefill.on_hand_off = self._handed_off
        self._decode.on_tokens, self._decode.on_logprobs = self._first_tokens, receiver.take_logprobs
        self._lease: asyncio.TimerHandle | None = None
        self._lease_ends = float("inf")
        self._watch: asyncio.TimerHandle | None = None

    async def run(self, origin: wire.Origin, trace: TraceContext) -> None:
        """Fill in the record. However this ends, both workers are freed."""
        record, pair = self._record, self._record.pair
        record.prefill_trace, record.decode_trace = trace.child(), trace.child()
        traceparent = (record.prefill_trace if pair.prefill else record.decode_trace).traceparent
        try:
            self._watch_progress(self._receiver.received(), 0.0)
            start = wire.Start(job=self._job, origin=origin, traceparent=traceparent, adopt=pair.adopt)
            if pair.prefill:
                pair.prefill.link.start(start, self._prefill)
            else:
                pair.decode.link.start(start, self._decode)
            del start
            await self._settled
            if pair.prefill and record.outcome in ("stop", "length", "stop_string"):
                await self._hear_from_prefill()
        finally:
            self._free()

    def interrupt(self, why: Interruption) -> None:
        self._settle(why)
        if why == "budget" and self._record.outcome in ("stop", "length"):
            self._record.outcome = why  # the engine ran on to its end while a slow client caught up

    def _leg(self, on_end: Callable[[wire.End], None]) -> Leg:
        return Leg(_ignore, _ignore, _ignore, on_end, self._fault)

    def _handed_off(self, hand_off: wire.HandOff) -> None:
        record = self._record
        record.hand_off, record.handed_off = wire.HandOff(), time.time()
        record.hand_off.CopyFrom(hand_off)  # a reference would keep the whole frame alive
        if self._settled.done():
            return
        if lease := hand_off.lease_seconds:  # an engine may read freed blocks and report success
            usable = lease - min(lease * LEASE_MARGIN, LONGEST_LEASE_MARGIN_SECONDS)
            self._lease_ends = time.monotonic() + usable
            self._lease = self._loop.call_later(usable, self._expire)
        start = wire.Start(job=self._job, hand_off=hand_off, traceparent=record.decode_trace.traceparent)
        record.pair.decode.link.start(start, self._decode)

    def _expire(self) -> None:
        self._settle("lease", "the hand-off's lease ran out before decode began", self._record.pair.decode)

    def _first_tokens(self, ids: list[int]) -> None:
        if time.monotonic() > self._lease_ends:
            return self._expire()
        if self._lease:
            self._lease.cancel()
        self._record.first_token = time.time()
        self._report_taken()
        self._decode.on_tokens = self._receiver.take  # from here on, frames go straight to the choice
        self._receiver.begin()
        return self._receiver.take(ids)

    def _report_taken(self) -> None:
        prefill = self._record.pair.prefill
        if prefill and self._lease and self._record.first_token and self._prefill_over.is_set():
            prefill.link.taken(self._prefill)

    def _prefill_ended(self, end: wire.End) -> None:
        record = self._record
        self._free_prefill()
        self._report_taken()
        if end.outcome in (wire.OUTCOME_STOP, wire.OUTCOME_LENGTH):
            record.cached_tokens = end.cached_tokens
            if record.hand_off is None:
                self._settle("failed", "prefill ended without a hand-off", record.pair.prefill)
        elif not record.first_token:  # after that, decode has the blocks and needs prefill no more
            self._settle(outcome_name(end.outcome), end.message, record.pair.prefill)

    def _decode_ended(self, end: wire.End) -> None:
        if not self._record.pair.prefill:
            self._record.cached_tokens = end.cached_tokens
        answered = end.outcome in (wire.OUTCOME_STOP, wire.OUTCOME_LENGTH)
        self._settle(outcome_name(end.outcome), end.message, None if answered else self._record.pair.decode)

    def _watch_progress(self, received_before: int, quiet: float) -> None:
        """A few timers a timeout instead of one a token."""
        record, received = self._record, self._receiver.received()
        quiet = quiet if received == received_before else 0.0
        timeout = self._limits.token_timeout if record.first_token else self._limits.first_token_timeout
        if quiet >= timeout:
            waiting_on = record.pair.decode if record.hand_off else record.pair.workers[0]
            return self._settle("stall", f"no token came for {timeout:g} s", waiting_on)
        step = min(self._limits.token_timeout, timeout) / _STALL_CHECKS
        self._watch = self._loop.call_later(step, self._watch_progress, received, quiet + step)
        return None

    def _settle(self, outcome: str, message: str = "", culprit: Worker | None = None) -> None:
        if not self._settled.done():
            self._record.outcome, self._record.message, self._record.culprit = outcome, message, culprit
            self._settled.set_result(None)
        self._record.pair.decode.link.cancel(self._decode)

    def _fault(self, error: Exception) -> None:
        if not self._settled.done():
            self._settled.set_exception(error)
        self._record.pair.decode.link.cancel(self._decode)

    async def _hear_from_prefill(self) -> None:
        if not self._prefill_over.is_set():
            timer = self._loop.call_later(PREFILL_REPORT_SECONDS, self._free_prefill)
            await self._prefill_over.wait()
            timer.cancel()

    def _free_prefill(self) -> None:
        if (prefill := self._record.pair.prefill) and not self._prefill_over.is_set():
            self._prefill_over.set()
            self._record.prefill_ended = time.time()
            prefill.link.cancel(self._prefill)
            self._fleet.release(prefill)

    def _free(self) -> None:
        record = self._record
        record.ended = time.time()
        for timer in (self._lease, self._watch):
            if timer:
                timer.cancel()
        self._free_prefill()
        record.pair.decode.link.cancel(self._decode)
        self._fleet.release(record.pair.decode)
        if record.hand_off is not None and not record.first_token:
            for worker in record.pair.workers:
                worker.link.release(record.hand_off)
        # The legs point back at this attempt. Without them it is freed at once, with no collection.
        self._prefill = self._decode = _NO_LEG


def _ignore(_: object) -> None:
    pass


_NO_LEG = Leg(_ignore, _ignore, _ignore, _ignore, _ignore)
