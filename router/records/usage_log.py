"""`--usage-log`: a line of JSON for each request that went to the workers, for billing."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import threading
from collections import deque
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from pathlib import Path

import orjson
from prometheus_client import CollectorRegistry, Counter

from thinkrelay.router.records.record import RequestRecord
from thinkrelay.router.records.recorder import Recorder

log = logging.getLogger(__name__)

VERSION = 1
MOST_WAITING_LINES = 100_000
WRITE_SECONDS = 0.2
_CLOSING_SECONDS = 5


def open_for_appending(file: Path) -> int:
    return os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)


class UsageLog:
    """Lines wait in memory for a thread, which keeps trying while the file cannot be written."""

    def __init__(self, file: Path, registry: CollectorRegistry) -> None:
        self._file = file
        self._lines: deque[bytes] = deque()
        self._closing, self._failing = threading.Event(), False
        self._lost = Counter(
            "thinkrelay_unlogged_requests", "Requests that the usage log had no room for.", registry=registry
        )

    @contextlib.asynccontextmanager
    async def observing(self, recorder: Recorder) -> AsyncIterator[None]:
        # It is a daemon, so that a disk that hangs cannot keep the process from ending.
        thread = threading.Thread(target=self._run, name="usage log", daemon=True)
        thread.start()
        recorder.subscribe(self._add)
        try:
            yield
        finally:
            self._closing.set()
            await asyncio.to_thread(thread.join, _CLOSING_SECONDS)
            if self._lines:
                log.error("the usage log lacks its last %d lines", len(self._lines))

    def _add(self, record: RequestRecord) -> None:
        if not (answer := record.answer):
            return
        if len(self._lines) >= MOST_WAITING_LINES:
            self._lost.inc()
            return
        line = {
            "version": VERSION,
            "time": datetime.fromtimestamp(record.ended, UTC).isoformat(timespec="milliseconds"),
            "request_id": record.caller.id,
            "tenant": record.caller.tenant,
            "model": record.caller.model,
            "adapter": answer.plan.served.adapter,
            "api": record.caller.api,
            "ending": record.ending,
            "seconds": round(record.ended - record.began, 3),
            **dataclasses.asdict(answer.usage),
        }
        self._lines.append(orjson.dumps(line) + b"\n")

    def _run(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(WRITE_SECONDS)
            try:
                if self._lines:
                    self._write()
                self._failing = False
            except OSError as error:
                if not self._failing:
                    log.error("the usage log cannot be written, and its lines wait in memory: %s", error)
                self._failing = True

    def _write(self) -> None:
        """Open the file anew, so that it can be rotated by renaming. A full disk may take half a line."""
        with open(open_for_appending(self._file), "wb", buffering=0) as file:
            while self._lines:
                line = self._lines[0]
                if rest := line[os.write(file.fileno(), line) :]:
                    self._lines[0] = rest
                else:
                    self._lines.popleft()
