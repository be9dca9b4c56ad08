"""Work on ended generations that no request may wait for or fail by."""

import asyncio
import contextlib
import logging
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable

from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.pipeline import Pipeline

log = logging.getLogger(__name__)

MOST_WAITING_BYTES = 32 * 2**20
_WARNING_SECONDS = 60
_CLOSING_SECONDS = 5


class Backlog:
    """One thread and a bounded queue. What does not fit is dropped, and the log says so."""

    def __init__(self, name: str, work: Callable[[Generation], None]) -> None:
        self._name, self._work = name, work
        self._queue: queue.SimpleQueue[tuple[Generation, int] | None] = queue.SimpleQueue()
        self._bytes_added = self._bytes_done = 0  # each has one writer, so neither needs a lock
        self._lost, self._quiet_until = 0, 0.0
        # A daemon, so that a disk that hangs cannot keep the process from ending.
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    @contextlib.asynccontextmanager
    async def observing(self, pipeline: Pipeline) -> AsyncIterator[None]:
        self._thread.start()
        pipeline.observers.append(self._add)
        try:
            yield
        finally:
            pipeline.observers.remove(self._add)
            self._queue.put(None)
            await asyncio.to_thread(self._thread.join, _CLOSING_SECONDS)

    def _add(self, generation: Generation) -> None:
        if self._bytes_added - self._bytes_done > MOST_WAITING_BYTES:
            self._lose("too many are waiting")
            return
        size = _rough_size(generation)
        self._bytes_added += size
        self._queue.put((generation, size))

    def _run(self) -> None:
        while waiting := self._queue.get():
            try:
                self._work(waiting[0])
            except OSError as error:
                self._lose(str(error))
            except Exception as error:
                self._lose(type(error).__name__)  # its words may quote the answer
            self._bytes_done += waiting[1]
            del waiting

    def _lose(self, why: str) -> None:
        self._lost += 1
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _WARNING_SECONDS
            log.warning("%s: an answer was not kept (%d so far): %s", self._name, self._lost, why)


def _rough_size(generation: Generation) -> int:
    choices = sum(16_384 + 24 * len(choice.transcript.ids) for choice in generation.choices)
    return generation.request.caller.size + choices
