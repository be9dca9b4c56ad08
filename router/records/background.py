"""Runs an observer of answers on its own thread, so that no request waits for it or fails by it."""

import asyncio
import contextlib
import logging
import queue
import threading
import time
from collections.abc import AsyncIterator

from thinkrelay.router.records.record import RequestRecord
from thinkrelay.router.records.recorder import Observer, Recorder

log = logging.getLogger(__name__)

MOST_WAITING_BYTES = 32 * 2**20
_WARNING_SECONDS = 60
_CLOSING_SECONDS = 5


class BackgroundObserver:
    """Its queue is bounded. What does not fit is dropped, and the log says so."""

    def __init__(self, name: str, work: Observer) -> None:
        self._name, self._work = name, work
        self._queue: queue.SimpleQueue[tuple[RequestRecord, int] | None] = queue.SimpleQueue()
        self._bytes_added = self._bytes_done = 0  # Each has one writer, so neither needs a lock.
        self._lost, self._quiet_until = 0, 0.0
        # It is a daemon, so that a disk that hangs cannot keep the process from ending.
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    @contextlib.asynccontextmanager
    async def observing(self, recorder: Recorder) -> AsyncIterator[None]:
        self._thread.start()
        recorder.subscribe(self._add)
        try:
            yield
        finally:
            self._queue.put(None)
            await asyncio.to_thread(self._thread.join, _CLOSING_SECONDS)

    def _add(self, record: RequestRecord) -> None:
        if record.answer is None:
            return
        if self._bytes_added - self._bytes_done > MOST_WAITING_BYTES:
            self._lose("too many are waiting")
            return
        size = record.caller.size + sum(16_384 + 24 * len(choice.ids) for choice in record.answer.choices)
        self._bytes_added += size
        self._queue.put((record, size))

    def _run(self) -> None:
        while waiting := self._queue.get():
            try:
                self._work(waiting[0])
            except OSError as error:
                self._lose(str(error))
            except Exception as error:
                self._lose(type(error).__name__)  # The error's words may quote the answer.
            self._bytes_done += waiting[1]
            del waiting

    def _lose(self, why: str) -> None:
        self._lost += 1
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _WARNING_SECONDS
            log.warning("%s: an answer was not kept (%d so far): %s", self._name, self._lost, why)
