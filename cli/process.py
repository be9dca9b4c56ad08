"""What a long-running command does before and around its server."""

import asyncio
import ctypes
import gc
import platform
import resource
import signal
import socket
import sys
import time
from collections.abc import Callable, Coroutine
from typing import Any

import click

from thinkrelay.telemetry import logs

_LOAD_SECONDS = 3
_BURST_CPU_SECONDS = 0.1


def require_free_port(host: str, port: int) -> None:
    """Fail before a model has taken its time to load."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise click.ClickException(
            f"cannot listen on {host} port {port}: {str(error.strerror).split(' (')[0]}"
        ) from None


def set_up_logging(flags: dict[str, Any]) -> None:
    logs.configure(flags["log_level"], flags["log_format"], flags["log_message_text"])


def run_until_signalled(serve: Callable[[asyncio.Event], Coroutine[None, None, None]]) -> None:
    """The first SIGTERM or Ctrl-C sets the event, to drain. A second one ends the process at once."""
    import grpc
    import uvloop

    async def run() -> None:
        stop, task = asyncio.Event(), asyncio.current_task()
        assert task is not None
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(
                number, lambda: task.cancel() if stop.is_set() else stop.set()
            )
        # Never undone: when its last user goes, grpcio waits for a thread that it has stopped reading from.
        grpc.aio.init_grpc_aio()
        tidying = asyncio.create_task(_give_back_memory_after_bursts())
        await serve(stop)
        tidying.cancel()

    logs.write_in_background()
    _tune_for_many_streams()
    try:
        uvloop.run(run())
    except asyncio.CancelledError:
        raise click.Abort from None
    except OSError as error:
        raise click.ClickException(str(error)) from None


async def _give_back_memory_after_bursts() -> None:
    """Unless it is asked, glibc keeps all that was freed below its heap's top."""
    peak = 0.0
    while platform.libc_ver()[0] == "glibc":
        before = time.thread_time()
        await asyncio.sleep(_LOAD_SECONDS)
        peak = max(peak, spent := time.thread_time() - before)
        if peak > _BURST_CPU_SECONDS and spent < peak / 4:
            peak = 0.0
            await asyncio.to_thread(ctypes.CDLL(None).malloc_trim, 0)


def _tune_for_many_streams() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most_files != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    sys.setswitchinterval(0.001)  # how long a busy thread may keep a token waiting
    gc.collect()
    gc.freeze()  # what start-up built lives for good, and walking it would pause every stream
    gc.set_threshold(10_000, 2, 3)  # an ended parser is a cycle, and has often grown old
