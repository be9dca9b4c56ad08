"""Writes log lines on a thread of their own, so that a pipe which nobody reads holds up nothing else."""

import contextlib
import logging
import os
import queue
import select
import threading

MOST_WAITING_BYTES = 4 * 2**20
_FLUSH_SECONDS = 1


class LogWriter(logging.Handler):
    """Lines that do not fit its queue are dropped, and their number is logged once there is room."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._queue: queue.SimpleQueue[bytes | threading.Event] = queue.SimpleQueue()
        self._bytes_added = self._bytes_done = 0  # Each has one writer at a time, so neither needs a lock.
        self._dropped = 0
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)

    def start(self) -> None:
        """Until this is called, lines are written at once, so that the process can still fork safely."""
        if not self._thread.is_alive():
            self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._bytes_added - self._bytes_done > MOST_WAITING_BYTES:
            self._dropped += 1
            return
        try:
            if self._dropped:
                words = f"{self._dropped} lines were dropped, because the log was not being read"
                self._add(logging.LogRecord(__name__, logging.WARNING, __file__, 0, words, None, None))
                self._dropped = 0
            self._add(record)
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        """`logging` calls this as the process ends."""
        if self._thread.is_alive():
            self._queue.put(reached := threading.Event())
            reached.wait(_FLUSH_SECONDS)

    def _add(self, record: logging.LogRecord) -> None:
        line = f"{self.format(record)}\n".encode(errors="backslashreplace")
        if self._thread.is_alive():
            self._bytes_added += len(line)
            self._queue.put(line)
        else:
            self._write(line)

    def _run(self) -> None:
        while True:
            line = self._queue.get()
            if isinstance(line, threading.Event):
                line.set()
                continue
            self._write(line)
            self._bytes_done += len(line)

    def _write(self, data: bytes) -> None:
        """`sys.stderr` is not used, since the interpreter would wait for its lock at exit."""
        with contextlib.suppress(OSError):  # The reader has gone, or the disk is full.
            while data:
                try:
                    data = data[os.write(self._descriptor, data) :]
                except BlockingIOError:
                    select.select([], [self._descriptor], [])
