"""What runs in the router's child processes: the fork server, and the helpers that it forks.

The fork server is a copy of the router from when the models had loaded. It has one thread and does nothing
but fork, so a helper is there in milliseconds and shares the models' memory.
"""

import contextlib
import faulthandler
import gc
import os
import pickle
import resource
import selectors
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NoReturn

import psutil

from thinkrelay.router.errors import ApiError

_MOST_GROWTH_BYTES = 96 * 2**20  # A helper that keeps more than its caches need is replaced.
LENGTH_BYTES = 8  # A reply begins with its length.
_inherited: Sequence[object] = ()
_router: tuple[socket.socket, BinaryIO]  # A helper writes to the first, and reads from the second.


@dataclass(frozen=True, slots=True)
class Bounds:
    cpu_seconds: float
    memory_bytes: int


@dataclass(slots=True)
class Reply:
    result: Any = None
    refusal: ApiError | None = None
    fault: tuple[str, str] | None = None  # A bug has a place, and words that may quote the request.
    worn_out: bool = False
    question: Any = None  # The job has not ended, and waits for the answer to this.


class Pieces(list[bytes]):
    """A file to pickle into, which copies no large value."""

    write = list.append


def inherited(index: int) -> object:
    """A job names in this way what is too large to send, since the helper has it already."""
    return _inherited[index]


def ask_router(question: object) -> Any:
    """Wait for what only the serving process knows, where running the job again would double its cost."""
    channel, answers = _router
    _send(channel, Reply(question=question))
    return pickle.load(answers)


def run_fork_server(
    orders: socket.socket, shared: Sequence[object], preload: Callable[[], object]
) -> NoReturn:
    """Fork a helper for each order, which is two sockets: the helper's channel, and one that controls it.

    When the router closes the second, the helper is killed, and that socket carries back how it had ended.
    An order with no sockets asks for a sign of life.
    """
    global _inherited
    try:
        _inherited = shared
        _leave_the_router(keep=orders.fileno())
        with contextlib.suppress(Exception):  # The job that needs this will fail, and say why.
            preload()
        gc.freeze()
        waiting = selectors.DefaultSelector()
        waiting.register(orders, selectors.EVENT_READ)
        while True:
            for key, _ in waiting.select():
                if key.fileobj is not orders:
                    waiting.unregister(key.fd)
                    _kill_helper(key.data, control=key.fd)
                elif sockets := socket.recv_fds(orders, 1, 2)[1]:
                    channel, control = sockets
                    if not (pid := os.fork()):
                        _run_helper(channel)
                    os.close(channel)
                    waiting.register(control, selectors.EVENT_READ, pid)
                else:
                    orders.send(b"!")  # This fails once the router is gone.
    finally:
        with contextlib.suppress(OSError):
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)


def _leave_the_router(keep: int) -> None:
    os.setpgid(0, 0)
    gc.freeze()  # Collecting the router's objects would copy their pages, and close their files again.
    faulthandler.disable()
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # These are meant for the router.
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in {0, 1, 2} - {keep}:  # Libraries print warnings that quote the request.
        os.dup2(nowhere, descriptor)
    _close_files(keep)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _close_files(keep: int) -> None:
    os.closerange(3, keep)
    os.closerange(keep + 1, os.sysconf("SC_OPEN_MAX"))


def _kill_helper(pid: int, control: int) -> None:
    os.kill(pid, signal.SIGKILL)
    status = os.waitpid(pid, 0)[1]
    with contextlib.suppress(OSError):
        os.write(control, bytes([os.WTERMSIG(status)]))
    os.close(control)


def _run_helper(descriptor: int) -> NoReturn:
    global _router
    try:
        _close_files(keep=descriptor)
        os.nice(5)  # Streams come first.
        channel, process = socket.socket(fileno=descriptor), psutil.Process()
        jobs, most_size = channel.makefile("rb"), process.memory_info().vms + _MOST_GROWTH_BYTES
        _router = channel, jobs
        while True:
            bounds, job = pickle.load(jobs)
            _limit_memory(process.memory_info().vms + bounds.memory_bytes)
            signal.setitimer(signal.ITIMER_PROF, bounds.cpu_seconds)  # Its signal ends even native code.
            reply = _attempt(job)
            signal.setitimer(signal.ITIMER_PROF, 0)
            _limit_memory(None)
            del job
            reply.worn_out = process.memory_info().vms > most_size
            _send(channel, reply)
            del reply
    finally:
        os.abort()  # This is also how native code ends when it runs out of memory.


def _send(channel: socket.socket, reply: Reply) -> None:
    pickle.dump(reply, pieces := Pieces(), pickle.HIGHEST_PROTOCOL)
    pieces[0] = sum(map(len, pieces)).to_bytes(LENGTH_BYTES) + pieces[0]
    for piece in pieces:
        channel.sendall(piece)


@contextlib.contextmanager
def more_memory(size: int) -> Iterator[None]:
    """Let a helper's job take `size` more bytes, for a step that another limit bounds."""
    bound = resource.getrlimit(resource.RLIMIT_AS)[0]
    if bound == resource.RLIM_INFINITY:
        yield
        return
    _limit_memory(bound + size)
    try:
        yield
    finally:
        _limit_memory(bound)


def _limit_memory(size: int | None) -> None:
    if sys.platform == "linux":
        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        allowed = size is not None and (hard == resource.RLIM_INFINITY or size < hard)
        resource.setrlimit(resource.RLIMIT_AS, (size if size and allowed else hard, hard))


def _attempt(job: Callable[[], object]) -> Reply:
    try:
        return Reply(job())
    except ApiError as error:
        return Reply(refusal=error.detached())
    except MemoryError:
        raise
    except Exception as error:
        place = "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__
        return Reply(fault=(place, str(error)))
