"""Decides where a job runs: on the event loop if it turns out to be cheap, and otherwise in a helper.

A job is a `partial` of a module's function. It may run again, so it must change nothing that matters.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable

from thinkrelay.model.allowance import AllowanceSpent, run_within
from thinkrelay.router.admission.fair_queue import FairQueue
from thinkrelay.router.errors import ApiError
from thinkrelay.router.limits import JOB_SECONDS, Limits
from thinkrelay.router.prepare.child import Bounds
from thinkrelay.router.prepare.helpers import Helpers, OutOfBounds, Result
from thinkrelay.router.request import Caller

INLINE_SECONDS = 0.015  # Nearly every request is done by then, with the serving process's warm caches.
INLINE_SECONDS_ALONE = 0.1  # With no other request open, a helper would spare no one.
QUICK_SECONDS = 1.0
QUICK_BYTES = 2 * 2**20
_TURN_SECONDS = 0.005  # After so much inline work, the loop reads its sockets before it does more.


class CostlyWork:
    def __init__(self, helpers: Helpers, limits: Limits, open_requests: Callable[[], int]) -> None:
        self._helpers, self._limits, self._open_requests = helpers, limits, open_requests
        # Only the slow lane lets a job run for long, so no job can keep the quick ones.
        self._slow, self._quick = FairQueue(1), FairQueue(2)
        self._inline = FairQueue(1)
        self._spent_this_turn = 0.0
        self.warming_up = False

    def warm_up(self) -> "asyncio.Task[None]":
        """Have a helper ready for the first request. `warming_up` is true until then."""

        async def start_one() -> None:
            with contextlib.suppress(ApiError):  # The log has the cause, and the next job tries again.
                await self.run_in_helper("", int, 0, JOB_SECONDS)
            self.warming_up = False

        self.warming_up = True
        return asyncio.create_task(start_one())

    async def run(self, caller: Caller, job: Callable[[], Result]) -> Result:
        """Raises the job's `ApiError`, a 413 if it is too costly even for a helper, or a 503."""
        with contextlib.suppress(AllowanceSpent):
            if self._spent_this_turn < _TURN_SECONDS and self._inline.free:
                return self._run_inline(job)
            async with self._inline.take(caller.party, self._limits.queue_timeout):
                while self._spent_this_turn >= _TURN_SECONDS:
                    await asyncio.sleep(0)
                return self._run_inline(job)
        try:
            return await self.run_in_helper(caller.party, job, caller.size, JOB_SECONDS)
        except OutOfBounds as error:
            memory = f"{self._limits.helper_bytes} bytes of memory (the router's --max-helper-bytes)"
            need = f"{JOB_SECONDS} s" if error.timed_out else memory
        raise ApiError(413, "request_too_large", f"Preparing this request takes more than {need}.")

    async def run_in_helper(
        self, tenant: str, job: Callable[[], Result], size: int, seconds: float, more_bytes: int = 0
    ) -> Result:
        """`size` is that of the job's input, and `seconds` its CPU time. Raises `OutOfBounds` too.

        `more_bytes` is memory that the job may take beyond the usual, because another limit bounds it.
        """
        timeout, memory = self._limits.queue_timeout, self._limits.helper_bytes
        if size <= QUICK_BYTES and not self._slow.free:
            with contextlib.suppress(OutOfBounds):
                async with self._quick.take(tenant, timeout):
                    return await self._helpers.run(
                        job, Bounds(min(seconds, QUICK_SECONDS), memory // 2 + more_bytes)
                    )
        async with self._slow.take(tenant, timeout):
            return await self._helpers.run(job, Bounds(seconds, memory + more_bytes))

    def _run_inline(self, job: Callable[[], Result]) -> Result:
        if not self._spent_this_turn:
            asyncio.get_running_loop().call_soon(self._end_turn)
        began = time.perf_counter()
        try:
            return run_within(INLINE_SECONDS if self._open_requests() > 1 else INLINE_SECONDS_ALONE, job)
        finally:
            self._spent_this_turn += time.perf_counter() - began

    def _end_turn(self) -> None:
        self._spent_this_turn = 0.0
