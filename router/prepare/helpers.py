"""The router's end of its helpers: processes that run one job at a time, within bounds, and can be killed."""

import asyncio
import contextlib
import copyreg
import logging
import os
import pickle
import signal
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

from thinkrelay.router.errors import internal, unavailable
from thinkrelay.router.prepare.child import Bounds, Reply, inherited, run_nursery

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
# A job's deadline is in CPU time. A helper that has not reached it after this long is stopped or starved.
_PATIENCE_SECONDS, _PATIENCE_FACTOR = 30, 4


class OutOfBounds(Exception):
    """The job itself is to blame: it passed its CPU time, or else it ran out of memory or crashed, twice."""

    def __init__(self, timed_out: bool) -> None:
        super().__init__()
        self.timed_out = timed_out


class Helpers:
    def __init__(self, shared: Sequence[object], preload: Callable[[], object]) -> None:
        """Jobs may refer to the `shared` objects at no cost. `preload` runs once for all helpers."""
        self._shared, self._preload = shared, preload
        self._nursery: _Nursery | None = None
        self._idle: list[_Helper] = []
        # Pickling lets go of the interpreter after each 64 KiB, so in a thread it runs in slices.
        self._threads = ThreadPoolExecutor(8, "helper")

    @property
    def started(self) -> bool:
        return self._nursery is not None

    def start(self) -> None:
        """Call this before gRPC has started its threads. Otherwise the first job does."""
        if self._nursery and not self._nursery.alive:
            log.warning("the process that starts helpers has ended, and is replaced")
            self._stop()
        self._nursery = self._nursery or _Nursery(self._shared, self._preload)

    async def run(self, job: Callable[[], Result], bounds: Bounds) -> Result:
        """Raises the job's `ApiError`, `OutOfBounds`, or a 503. Cancelling this kills the helper."""
        crashes = 0
        for _ in range(2):
            ending = await self._ask(job, bounds)
            if isinstance(ending, Reply):
                return cast(Result, _result(ending))
            if ending == signal.SIGPROF:
                raise OutOfBounds(timed_out=True)
            crashes += ending in _CRASHES
            if ending not in _CRASHES:
                log.warning("a helper was lost", extra={"fields": {"signal": ending}})
            self._dismiss_idle()  # Whatever ended this one may have ended them too.
        if crashes == 2:
            raise OutOfBounds(timed_out=False)
        raise unavailable("helper_lost", "The router lost the process that was working on this request.")

    def close(self) -> None:
        self._stop()
        self._threads.shutdown(wait=False)

    async def _ask(self, job: Callable[[], object], bounds: Bounds) -> Reply | int:
        """The reply, or the signal that ended the helper, which is 0 if that is not known."""
        try:
            self.start()
            assert self._nursery
            helper = self._idle.pop() if self._idle else _Helper(self._nursery, self._shared)
        except OSError as error:
            log.warning("a helper could not be started: %s", error)
            return 0
        ending: Reply | int = 0
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS + _PATIENCE_FACTOR * bounds.cpu_seconds):
                    loop = asyncio.get_running_loop()
                    ending = await loop.run_in_executor(self._threads, helper.ask, job, bounds)
        finally:
            if isinstance(ending, Reply) and not ending.worn_out:
                self._idle.append(helper)
            else:
                helper.kill()
        return ending

    def _dismiss_idle(self) -> None:
        while self._idle:
            self._idle.pop().kill()

    def _stop(self) -> None:
        self._dismiss_idle()
        if self._nursery:
            self._nursery.kill()
            self._nursery = None


def _result(reply: Reply) -> object:
    if reply.fault:
        place, words = reply.fault
        log.error("a job failed in a helper", extra={"fields": {"exception": place}, "quote": words})
        raise internal()
    if reply.refusal:
        try:
            raise reply.refusal
        finally:
            reply.refusal = None  # A cycle through the traceback would keep the job's body in memory.
    return reply.result


class _Nursery:
    def __init__(self, shared: Sequence[object], preload: Callable[[], object]) -> None:
        self.orders, theirs = socket.socketpair()
        with theirs:
            self._pid = os.fork()
            if not self._pid:
                run_nursery(theirs, shared, preload)
        self.orders.setblocking(False)

    @property
    def alive(self) -> bool:
        try:
            return bool(self.orders.recv(1))  # It never writes, so only its end can be read.
        except OSError as error:
            return isinstance(error, BlockingIOError)

    def kill(self) -> None:
        """Its helpers are in its process group, which it may not have made yet."""
        for kill in (os.kill, os.killpg):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(self._pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._pid, 0)
        self.orders.close()


class _Helper:
    def __init__(self, nursery: _Nursery, shared: Sequence[object]) -> None:
        (self._channel, channel), (self._leash, leash) = socket.socketpair(), socket.socketpair()
        with channel, leash:
            socket.send_fds(nursery.orders, [b"+"], [channel.fileno(), leash.fileno()])
        self._shared = shared

    def ask(self, job: Callable[[], object], bounds: Bounds) -> Reply | int:
        """This blocks. The channel is the router's own, so what comes through it is trusted."""
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            with self._channel.makefile("wb") as jobs:
                pickler = pickle.Pickler(jobs, pickle.HIGHEST_PROTOCOL)
                by_name = dict.fromkeys(map(type, self._shared), self._name)
                pickler.dispatch_table = copyreg.dispatch_table | by_name
                pickler.dump((bounds, job))
            with self._channel.makefile("rb") as replies:
                return cast(Reply, pickle.load(replies))
        with contextlib.suppress(OSError):
            self._leash.shutdown(socket.SHUT_WR)
            return int.from_bytes(self._leash.recv(1))
        return 0

    def kill(self) -> None:
        for end in (self._leash, self._channel):
            with end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)  # This wakes a thread that is still in `ask`.

    def _name(self, one: object) -> tuple[Any, ...]:
        return inherited, (self._shared.index(one),)
