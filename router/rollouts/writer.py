"""Writes turns to a router's rollout file on a thread, so that no stream waits for the disk."""

import io
import logging
import os
import secrets
import threading
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import orjson

from thinkrelay.router.rollouts.lines import BEAT, BEAT_SECONDS, SUFFIX, End, Header, Lost, Turn

log = logging.getLogger(__name__)

MOST_WAITING_BYTES = 256 * 2**20
MOST_LOST_SESSIONS = 10_000
_CLOSING_SECONDS = 5


class Waiting(NamedTuple):
    """A turn whose line is yet to be made, which is the thread's work too."""

    make: Callable[[], Turn]
    size: int
    session: str
    time: float


class RolloutFile:
    """A new file that only its owner can read. If a write fails, the next one completes its line."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(6)}"
        self._path = folder / f"{name}{SUFFIX}"
        self._file = io.FileIO(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w")
        self._unwritten, self._lines = _encoded(Header(file=name)), 0
        self.ending = False  # Its last line is all that it may still be given.

    @property
    def moved(self) -> bool:
        return not self._path.exists()

    @property
    def deleted(self) -> bool:
        return not os.fstat(self._file.fileno()).st_nlink

    def add(self, line: Turn | Lost) -> None:
        """Take a line for the next `flush`."""
        self._unwritten += _encoded(line)
        self._lines += 1

    def beat(self) -> None:
        self._file.write(BEAT)

    def flush(self) -> None:
        while self._unwritten:
            self._unwritten = self._unwritten[self._file.write(self._unwritten) :]

    def end(self) -> None:
        if not self.ending:
            self._unwritten += _encoded(End(lines=self._lines))
            self.ending = True
        self.flush()
        self.close()

    def close(self) -> None:
        self._file.close()


class TurnWriter:
    """Turns wait in memory while the disk is slow or full. Any that finds no room is noted as lost."""

    def __init__(self, folder: Path, on_loss: Callable[[], None]) -> None:
        """Raises `OSError` if no file can be made."""
        self._folder, self._on_loss = folder, on_loss
        self._file: RolloutFile | None = RolloutFile(folder)
        self._waiting: deque[Waiting] = deque()
        self._bytes_added = self._bytes_done = 0  # Each has one writer, so neither needs a lock.
        self._lost: dict[str | None, float] = {}
        self._closing = threading.Event()
        # It is a daemon, so that a disk that hangs cannot keep the process from ending.
        self._thread = threading.Thread(target=self._run, name="rollouts", daemon=True)
        self._thread.start()

    def add(self, turn: Waiting) -> None:
        if self._bytes_added - self._bytes_done > MOST_WAITING_BYTES:
            self._lose(turn)
        else:
            self._bytes_added += turn.size
            self._waiting.append(turn)

    def close(self) -> None:
        """Wait a few seconds for the rest to be written."""
        self._closing.set()
        self._thread.join(_CLOSING_SECONDS)
        if self._file or self._waiting:
            log.error("the rollouts could not be closed, and lack at least %d turns", len(self._waiting))

    def _lose(self, turn: Waiting) -> None:
        self._lost[turn.session if len(self._lost) < MOST_LOST_SESSIONS else None] = turn.time
        self._on_loss()

    def _run(self) -> None:
        closing = failing = False
        while not closing:
            try:
                self._catch_up(closing := self._closing.wait(BEAT_SECONDS))
                failing = False
            except OSError as error:
                if not failing:
                    log.error("the rollouts cannot be written, and their turns wait in memory: %s", error)
                failing = True

    def _catch_up(self, closing: bool) -> None:
        """Write all that waits now. A file that has been moved away is ended, and a new one begun."""
        if self._file and self._file.deleted:  # It would keep its disk full.
            self._file.close()
            self._file = None
        if self._file and self._file.ending:
            self._end_file(self._file)
        file = self._file = self._file or RolloutFile(self._folder)
        ends = closing or file.moved  # What ended before a move belongs in the file, so this is asked first.
        self._write_waiting(file)
        if ends:
            self._end_file(file)
            self._file = None if closing else RolloutFile(self._folder)
        else:
            file.beat()

    def _end_file(self, file: RolloutFile) -> None:
        file.end()
        self._file = None

    def _write_waiting(self, file: RolloutFile) -> None:
        file.flush()
        for _ in range(len(self._waiting)):
            turn = self._waiting.popleft()
            try:
                file.add(turn.make())
            except Exception as error:  # Its words may be a user's, so only its type is logged.
                log.error("a turn could not be recorded: %s", type(error).__name__)
                self._lose(turn)
            self._bytes_done += turn.size
            file.flush()
        for session in list(self._lost):
            file.add(Lost(session=session, time=self._lost.pop(session)))
        file.flush()


def _encoded(line: Header | Turn | Lost | End) -> bytes:
    return orjson.dumps(line, default=list, option=orjson.OPT_APPEND_NEWLINE)
