"""Lets work run on the main thread for a little CPU time, and abandons it if it needs more.

A timer's signal interrupts Python anywhere, so such work must be safe to drop half done and to run again.
Nothing interrupts native code, so a call that may be long says beforehand what it expects to take.
"""

import gc
import signal
import time
from collections.abc import Callable
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")

_RECHECK_SECONDS = 0.004
_deadline: float | None = None  # This is on the thread's CPU clock.


class AllowanceSpent(BaseException):
    """It is no `Exception`, so that no template or library takes it for a fault of its own."""


def run_within(seconds: float, work: Callable[[], Result]) -> Result:
    global _deadline
    _listen()
    collecting = gc.isenabled()
    gc.disable()  # A collection is not this work's cost, and the signal must not interrupt a finalizer.
    try:
        _deadline = time.thread_time() + seconds
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds, _RECHECK_SECONDS)
        return work()
    finally:
        _deadline = None  # Python runs no signal handler between the work's end and this line.
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if collecting:
            gc.enable()


def is_limited() -> bool:
    return _deadline is not None


def expect(seconds: float) -> None:
    """Give up now if a step of about this length would not fit. Outside `run_within` this does nothing."""
    if _deadline is not None and time.thread_time() + seconds > _deadline:
        raise AllowanceSpent


@cache
def _listen() -> None:
    # The timer counts every thread's time, so the handler looks at the clock again.
    signal.signal(signal.SIGVTALRM, lambda *_: expect(0))
