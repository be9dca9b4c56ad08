"""The record step: each request of every front end goes to the observers once, when it has ended."""

import asyncio
import contextlib
import logging
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator

from thinkrelay.router.records.log_lines import IgnoredFieldLog, RefusalLog, log_ending
from thinkrelay.router.records.progress import Progress
from thinkrelay.router.records.record import RequestRecord
from thinkrelay.telemetry import logs
from thinkrelay.telemetry.tracing import Tracer

log = logging.getLogger(__name__)

MOST_WAITING_BYTES = 32 * 2**20
_WARNING_SECONDS = 60
_CLOSING_SECONDS = 5

# An observer runs on the event loop. One that may be slow goes behind a `BackgroundObserver`.
Observer = Callable[[RequestRecord], None]


class Recorder:
    def __init__(self, tracer: Tracer, keeps_requests: bool = False) -> None:
        self._tracer, self._keeps_requests = tracer, keeps_requests
        self._observers: list[Observer] = [RefusalLog().observe, log_ending, IgnoredFieldLog().observe]

    def subscribe(self, observer: Observer) -> None:
        self._observers.append(observer)

    @contextlib.contextmanager
    def watch(self, progress: Progress, traced: bool = True) -> Iterator[None]:
        """Front ends hold this around a whole request, the key's check included, and let errors through."""
        progress.keeps_body = self._keeps_requests
        if traced:
            progress.caller.trace = self._tracer.enter(progress.parent)
            logs.bind(progress.caller.id, progress.caller.trace, progress.caller_id)
        try:
            yield
        except BaseException as error:
            self._publish(progress, error)
            raise
        self._publish(progress, None)

    def _publish(self, progress: Progress, raised: BaseException | None) -> None:
        try:
            record = progress.record(raised)
        except Exception:
            log.exception("a request could not be reported")
            return
        for observer in self._observers:
            try:
                observer(record)
            except Exception:
                log.exception("an observer failed")


class BackgroundObserver:
    """Observes answers on its own thread. What does not fit its queue is dropped, and the log says so."""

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
