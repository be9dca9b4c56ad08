"""The router's end of its helpers: processes that run one job at a time, within bounds, and can be killed."""

import asyncio
import contextlib
import copyreg
import itertools
import logging
import os
import pickle
import signal
import socket
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar, cast

from thinkrelay.router.errors import internal, unavailable
from thinkrelay.router.prepare.child import LENGTH_BYTES, Bounds, Pieces, Reply, inherited, run_fork_server

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Answerer = Callable[[Any], Awaitable[object]] | None  # It answers a job that calls `ask_router`.

_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
# A job's deadline is in CPU time. A helper that has not reached it after this long is stopped or starved.
_PATIENCE_SECONDS, _PATIENCE_FACTOR = 30, 4
FROZEN_SECONDS = 5.0  # A fork server that gives no sign of life for this long is replaced.
_LOADING_SECONDS, _CHECK_SECONDS, _POLL_SECONDS = 120, 1, 0.05
_SMALL_REPLY_BYTES = 256 * 1024


class OutOfBounds(Exception):
    """The job itself is to blame: it passed its CPU time, or else it ran out of memory or crashed, twice."""

    def __init__(self, timed_out: bool) -> None:
        super().__init__()
        self.timed_out = timed_out


class Helpers:
    def __init__(self, shared: Sequence[object], preload: Callable[[], object]) -> None:
        """Jobs may refer to the `shared` objects at no cost. `preload` runs once for all helpers."""
        self._shared, self._preload = shared, preload
        self._fork_server: _ForkServer | None = None
        self._idle: list[_Helper] = []
        self._busy: set[_Helper] = set()
        self._numbers = itertools.count()
        self.starting = False  # A watched fork server cannot fork yet.

    @property
    def started(self) -> bool:
        return self._fork_server is not None

    def start(self) -> "_ForkServer":
        """Call this before the process has threads. Otherwise the first job does."""
        if self._fork_server and not self._fork_server.alive:
            log.warning("the process that starts helpers has ended, and is replaced")
            self.close()
        self._fork_server = self._fork_server or _ForkServer(self._shared, self._preload)
        return self._fork_server

    async def share(self, shared: Sequence[object]) -> None:
        """Change to helpers that have these objects, once those can start. Running jobs finish first."""
        new = _ForkServer(shared, self._preload)
        try:
            if not await new.answers(_LOADING_SECONDS):
                raise OSError("the process that starts helpers does not answer")
        except BaseException:
            new.kill()
            raise
        old, running = self._fork_server, set(self._busy)
        self._fork_server, self._shared = new, shared
        self._dismiss_idle()
        try:
            while running & self._busy:
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            if old:
                old.kill()

    def watch(self) -> "asyncio.Task[None]":
        """Replace the fork server whenever it has ended or is frozen."""
        self.starting = True
        return asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while True:
            with contextlib.suppress(OSError):  # The next job says why no process can be started.
                server = self.start()
                self.starting = not server.loaded
                if await server.answers(FROZEN_SECONDS if server.loaded else _LOADING_SECONDS):
                    self.starting = False
                elif server is self._fork_server:
                    log.warning("the process that starts helpers does not answer, and is replaced")
                    self.starting = True
                    self.close()
            await asyncio.sleep(_CHECK_SECONDS)

    async def run(self, job: Callable[[], Result], bounds: Bounds, answerer: Answerer = None) -> Result:
        """Raises the job's `ApiError`, `OutOfBounds`, or a 503. Cancelling this kills the helper."""
        crashes = 0
        for _ in range(2):
            ending = await self._ask(job, bounds, answerer)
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
        """End the fork server and all helpers."""
        self._dismiss_idle()
        if self._fork_server:
            self._fork_server.kill()
            self._fork_server = None

    async def _ask(self, job: Callable[[], object], bounds: Bounds, answerer: Answerer) -> Reply | int:
        """The reply, or the signal that ended the helper, which is 0 if that is not known."""
        try:
            helper = (
                self._idle.pop() if self._idle else _Helper(self.start(), self._shared, next(self._numbers))
            )
        except OSError as error:
            log.warning("a helper could not be started: %s", error)
            return 0
        ending: Reply | int = 0
        self._busy.add(helper)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS + _PATIENCE_FACTOR * bounds.cpu_seconds):
                    ending = await helper.ask(job, bounds, answerer)
        finally:
            self._busy.remove(helper)
            if isinstance(ending, Reply) and not ending.worn_out and helper.server is self._fork_server:
                self._idle.append(helper)
                self._idle.sort(key=lambda one: -one.number)  # The oldest goes first: its caches are warm.
            else:
                helper.kill()
        return ending

    def _dismiss_idle(self) -> None:
        while self._idle:
            self._idle.pop().kill()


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


class _ForkServer:
    def __init__(self, shared: Sequence[object], preload: Callable[[], object]) -> None:
        self.orders, theirs = socket.socketpair()
        with theirs:
            self._pid = os.fork()
            if not self._pid:
                run_fork_server(theirs, shared, preload)
        self.orders.setblocking(False)
        self.loaded = False  # It has answered once.

    @property
    def alive(self) -> bool:
        try:
            return bool(self.orders.recv(1, socket.MSG_PEEK))
        except OSError as error:
            return isinstance(error, BlockingIOError)

    async def answers(self, seconds: float) -> bool:
        """Ask for a sign of life. Polls are counted, so that a pause of the router itself blames no one."""
        with contextlib.suppress(OSError):
            self.orders.send(b"?")
            for _ in range(round(seconds / _POLL_SECONDS)):
                await asyncio.sleep(_POLL_SECONDS)
                with contextlib.suppress(BlockingIOError):
                    self.loaded = bool(self.orders.recv(1))
                    return self.loaded
        return False

    def kill(self) -> None:
        """Its helpers are in its process group, which it may not have made yet."""
        for kill in (os.kill, os.killpg):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(self._pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._pid, 0)
        self.orders.close()


class _Helper:
    def __init__(self, server: _ForkServer, shared: Sequence[object], number: int) -> None:
        (self._channel, channel), (self._control, control) = socket.socketpair(), socket.socketpair()
        with channel, control:
            socket.send_fds(server.orders, [b"+"], [channel.fileno(), control.fileno()])
        self._channel.setblocking(False)
        self._control.setblocking(False)
        self.server, self.number = server, number
        by_name = dict.fromkeys(map(type, shared), lambda one: (inherited, (shared.index(one),)))
        self._reducers: dict[type, Any] = copyreg.dispatch_table | by_name

    async def ask(self, job: Callable[[], object], bounds: Bounds, answerer: Answerer) -> Reply | int:
        """The reply, or the signal that ended the helper."""
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            await self._send((bounds, job))
            while (reply := await self._reply()).question is not None:
                assert answerer
                await self._send(await answerer(reply.question))
            return reply
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
            return int.from_bytes(await loop.sock_recv(self._control, 1))
        return 0

    def kill(self) -> None:
        for end in (self._control, self._channel):
            with end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)  # This wakes a thread that is still reading.

    async def _send(self, message: object) -> None:
        pickler = pickle.Pickler(pieces := Pieces(), pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = self._reducers
        pickler.dump(message)
        for piece in pieces:
            await asyncio.get_running_loop().sock_sendall(self._channel, piece)

    async def _reply(self) -> Reply:
        """The channel is the router's own, so what comes through it is trusted."""
        size = int.from_bytes(await self._receive(LENGTH_BYTES))
        if size > _SMALL_REPLY_BYTES:
            return await asyncio.to_thread(self._large_reply)
        return cast(Reply, pickle.loads(await self._receive(size)))

    async def _receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                more = self._channel.recv(size - len(data))
            except BlockingIOError:
                more = await asyncio.get_running_loop().sock_recv(self._channel, size - len(data))
            if not more:
                raise EOFError
            data += more
        return data

    def _large_reply(self) -> Reply:
        """Reading from a socket lets go of the interpreter after each 64 KiB, so streams go on meanwhile."""
        self._channel.setblocking(True)
        with self._channel.makefile("rb") as replies:
            reply = cast(Reply, pickle.load(replies))
        self._channel.setblocking(False)
        return reply
