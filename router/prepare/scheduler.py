"""Decides where and when a job runs: in which helper, or on the event loop if it is sure to be cheap.

A job is a `partial` of a module's function. It may run again, so it must change nothing that matters.
"""

import asyncio
import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from thinkrelay.router.errors import ApiError, behind
from thinkrelay.router.fair_queue import FairQueue, too_busy
from thinkrelay.router.limits import JOB_SECONDS, Limits
from thinkrelay.router.prepare.child import Bounds
from thinkrelay.router.prepare.helpers import Answerer, Helpers, OutOfBounds, Result
from thinkrelay.router.request import Caller

SHORT_BYTES = 4096  # A job with no more input, whose cost follows from its size, may run on the event loop.
LARGE_BYTES = 2**20
MOST_HELPERS = 3
MOST_FOR_A_QUEUE = 2
MOMENT_SECONDS = 0.02  # A job waits so long for the first helper, whose caches are warm.
SLOW_SECONDS = 1.0  # A job that has run so long gives way to one that has no other helper to go to.
BACKLOG_SHARE = 1 / 6  # No new request joins a queue whose first has waited this share of --queue-timeout.
_ABANDONED_SECONDS = 0.2  # A job whose client has left may finish in this time, which saves its helper.
_LOOP_SECONDS = 0.005  # After so much work, the event loop reads its sockets before it does more.
_INPUT_COPIES = 4  # A job may hold its input in so many forms, besides the memory that any job may take.


class _Queue(NamedTuple):
    """Jobs wait in order only behind their like, so a tenant's slow schemas do not stop its prompts."""

    tenant: str
    kind: str  # This is a kind of check, or the model whose prompt is made.
    large: bool

    @classmethod
    def of(cls, tenant: str, kind: str, size: int) -> "_Queue":
        return cls(tenant, kind, size > LARGE_BYTES)


@dataclass(eq=False)
class _Run:
    queue: _Queue
    job: Callable[[], Any]
    bounds: Bounds
    answerer: Answerer
    gives_way: bool
    queued: float = field(default_factory=time.monotonic)
    began: float = 0
    started: "asyncio.Future[asyncio.Task[Any]]" = field(default_factory=asyncio.Future)


class _GaveWay(Exception):
    pass


class Scheduler:
    def __init__(self, helpers: Helpers, limits: Limits) -> None:
        self.helpers, self._limits = helpers, limits
        self._waiting: dict[_Queue, deque[_Run]] = {}  # The queue that was served last comes last.
        self._running: dict[_Run, asyncio.Task[Any]] = {}  # The oldest comes first.
        self._timer: asyncio.TimerHandle | None = None
        self._slow_jobs = FairQueue(1)
        self._loop_work = _LoopWork()

    async def run_for(
        self,
        caller: Caller,
        job: Callable[[], Result],
        on_loop: bool,
        kind: str = "",
        answerer: Answerer = None,
    ) -> Result:
        """Like `run`, for a job that notes on its `caller` what a body says of it.

        Its request has cost no worker anything yet, so it gets a 429 if the job's queue has fallen behind.
        """
        self._require_room(caller, on_loop, kind)
        result, noted = await self.run(caller, partial(_with_caller, job, caller), on_loop, kind, answerer)
        caller.take_notes(noted)
        return result

    def _require_room(self, caller: Caller, on_loop: bool, kind: str) -> None:
        queue = _Queue.of(caller.tenant, kind, caller.size)
        others = self._loop_work.waiting.get(caller.tenant) if on_loop else self._waiting.get(queue)
        most = self._limits.queue_timeout * BACKLOG_SHARE
        if others and time.monotonic() - others[0].queued > most:
            raise behind(f"earlier requests have waited {most:g} s to be prepared (see its --queue-timeout)")

    async def run(
        self,
        caller: Caller,
        job: Callable[[], Result],
        on_loop: bool = False,
        kind: str = "",
        answerer: Answerer = None,
    ) -> Result:
        """Raises the job's `ApiError`, a 413 if it is too costly, or a 503."""
        if on_loop:
            return await self._loop_work.run(caller.tenant, job)
        try:
            return await self.run_in_helper(caller.tenant, kind, job, caller.size, JOB_SECONDS, answerer)
        except OutOfBounds as error:
            memory = f"{self._limits.helper_bytes} bytes of memory (the router's --max-helper-bytes)"
            need = f"{JOB_SECONDS} s" if error.timed_out else memory
        raise ApiError(413, "request_too_large", f"Preparing this request takes more than {need}.")

    async def run_in_helper(
        self,
        tenant: str,
        kind: str,
        job: Callable[[], Result],
        size: int,
        seconds: float,
        answerer: Answerer = None,
    ) -> Result:
        """`size` is that of the job's input, and `seconds` its CPU time. Raises `OutOfBounds` too."""
        queue = _Queue.of(tenant, kind, size)
        bounds = Bounds(seconds, self._limits.helper_bytes + _INPUT_COPIES * size)
        result: Result
        try:
            result = await self._result(_Run(queue, job, bounds, answerer, gives_way=True))
        except _GaveWay:
            async with self._slow_jobs.take(tenant, self._limits.queue_timeout):
                result = await self._result(_Run(queue, job, bounds, answerer, gives_way=False))
        return result

    async def _result(self, run: _Run) -> Any:
        self._waiting.setdefault(run.queue, deque()).append(run)
        self._advance()
        try:
            if not run.started.done():
                await asyncio.wait([run.started], timeout=self._limits.queue_timeout)
            if not run.started.done():
                raise too_busy()
            return await asyncio.shield(run.started.result())
        except asyncio.CancelledError:
            if (caller := asyncio.current_task()) and caller.cancelling():
                raise
            raise _GaveWay from None
        finally:
            if not run.started.done():
                self._stop_waiting(run)
            elif run in self._running:
                asyncio.get_running_loop().call_later(_ABANDONED_SECONDS, self._running[run].cancel)
            del run.started  # Through an error's traceback it would keep the job's input in memory.

    def _advance(self) -> None:
        """Start each job that may start, and look again in a moment if any is left."""
        while run := next(filter(self._find_room, self._first_in_queues()), None):
            self._stop_waiting(run)
            run.began = time.monotonic()
            task = self._running[run] = asyncio.create_task(
                self.helpers.run(run.job, run.bounds, run.answerer)
            )
            task.add_done_callback(partial(self._ended, run))
            run.started.set_result(task)
        if self._timer:
            self._timer.cancel()
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(MOMENT_SECONDS / 2, self._advance) if self._waiting else None

    def _first_in_queues(self) -> list[_Run]:
        """Each queue's next job. Those whose tenant and queue hold the fewest helpers come first."""
        held = Counter(key for run in self._running for key in (run.queue.tenant, run.queue))
        queues = sorted(self._waiting, key=lambda queue: (held[queue.tenant], held[queue]))
        return [self._waiting[queue][0] for queue in queues]

    def _find_room(self, run: _Run) -> bool:
        """Whether the job may start now. If only slow jobs keep it out, one of them is ended."""
        now, rivals = time.monotonic(), [one for one in self._running if one.queue == run.queue]
        if len(rivals) < MOST_FOR_A_QUEUE:
            rivals = list(self._running)
            if len(rivals) < MOST_HELPERS:
                return not rivals or now - rivals[-1].began > MOMENT_SECONDS
        # One is always left to finish: the one that has given way before, or else the oldest.
        _, oldest_other, *_ = sorted(rivals, key=lambda one: one.gives_way)
        if now - oldest_other.began > SLOW_SECONDS:
            self._running[oldest_other].cancel()
        return False

    def _stop_waiting(self, run: _Run) -> None:
        others = self._waiting.pop(run.queue)
        others.remove(run)
        if others:
            self._waiting[run.queue] = others

    def _ended(self, run: _Run, task: "asyncio.Task[Any]") -> None:
        del self._running[run]
        with contextlib.suppress(asyncio.CancelledError):
            task.exception()  # Its client may have left, and asyncio logs an error that nobody has read.
        self._advance()


def _with_caller(job: Callable[[], Result], caller: Caller) -> tuple[Result, Caller]:
    return job(), caller


class _LoopJob(NamedTuple):
    job: Callable[[], Any]
    result: "asyncio.Future[Any]"
    queued: float


class _LoopWork:
    """Spreads a burst of cheap jobs over turns of the event loop. Tenants alternate."""

    def __init__(self) -> None:
        self.waiting: dict[str, deque[_LoopJob]] = {}
        self._spent = 0.0

    async def run(self, tenant: str, job: Callable[[], Result]) -> Result:
        if self._spent < _LOOP_SECONDS:
            return self._timed(job)
        result: asyncio.Future[Result] = asyncio.Future()
        self.waiting.setdefault(tenant, deque()).append(_LoopJob(job, result, time.monotonic()))
        return await result

    def _timed(self, job: Callable[[], Result]) -> Result:
        if not self._spent:
            asyncio.get_running_loop().call_soon(self._next_turn)
        began = time.perf_counter()
        try:
            return job()
        finally:
            self._spent += time.perf_counter() - began

    def _next_turn(self) -> None:
        self._spent = 0.0
        while self.waiting and self._spent < _LOOP_SECONDS:
            jobs = self.waiting.pop(tenant := next(iter(self.waiting)))
            job, result, _ = jobs.popleft()
            if jobs:
                self.waiting[tenant] = jobs
            if not result.cancelled():
                try:
                    result.set_result(self._timed(job))
                except Exception as error:
                    result.set_exception(error)
